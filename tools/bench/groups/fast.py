"""What a marker costs with --fast, recording to a capture."""

import platform
from collections.abc import Iterator

from ..child import Word
from ..peers import lttng, uftrace
from ..rounds import each_round, medians
from ..settings import Settings
from ..table import Row, at_least, at_most, none_of, note, under
from ..tracer import Recording, record
from ..workload import run, started

# The last is timed. Those before it let every tracer fault its buffers in.
BURSTS = 6


def trace(settings: Settings, program: str, *arguments: Word, bursts: int = 1) -> Recording:
    with started(settings.program(program), *arguments) as workload:
        return record(settings, workload, "--fast", "-p", workload.pid, suffix="tbpf", bursts=bursts)


def costs(settings: Settings) -> list[dict[str, float]]:
    pairs = settings.pick(250_000, quick=10_000)

    def ours(kind: str, bursts: int) -> float:
        return trace(settings, "loop", pairs, kind, bursts=bursts).whole().fired.cost

    return each_round(
        settings.pick(9, quick=1),
        {
            "literal": lambda: ours("literal", BURSTS),
            "counter": lambda: run(settings.program("loop"), pairs, "counter", bursts=BURSTS).cost,
            "lttng": lambda: lttng.cost(settings, pairs, BURSTS),
            "long": lambda: ours("long", BURSTS),
            "uftrace": lambda: uftrace.cost(settings, pairs, BURSTS),
            "first": lambda: ours("literal", 1),
        },
    )


def markers(settings: Settings, rounds: list[dict[str, float]]) -> Iterator[Row]:
    cost = medians(rounds)
    best = {name: min(result[name] for result in rounds) for name in cost}
    yield note("--fast marker, literal name", cost["literal"], "ns")
    yield at_most("  against LTTng-UST", cost["literal"] / cost["lttng"], 0.25, "x")
    yield at_most("  against uftrace", cost["literal"] / cost["uftrace"], 0.6, "x")
    yield at_most("  against a bare rdtsc", cost["literal"] / cost["counter"], 1.25, "x")
    yield at_most("    the best round of each", best["literal"] / best["counter"], 1.1, "x")
    if platform.machine() == "x86_64":
        yield at_most("  instructions", trace(settings, "steps", 100, bursts=3).fired.cost, 40, "")
    yield note("  in the first burst after attach", cost["first"], "ns")
    yield note("--fast marker, 32-byte run-time name", cost["long"], "ns")
    yield at_most("  against LTTng-UST", cost["long"] / cost["lttng"], 0.5, "x")
    yield note("LTTng-UST, in such bursts", cost["lttng"], "ns")
    yield note("uftrace, in such bursts", cost["uftrace"], "ns")
    yield note("bare rdtsc, in such bursts", cost["counter"], "ns")


def measure(settings: Settings) -> Iterator[Row]:
    rounds = costs(settings)
    yield from markers(settings, rounds)
    milliseconds = settings.pick(10_000, quick=500)
    flood = trace(settings, "flood", milliseconds, 1)
    what = f"--fast, one thread flat out for {milliseconds / 1000:g} s"
    yield at_least(what, flood.fired.rate / 1e6, 10, "million/s")
    yield none_of("  events lost", flood.lost)
    spent = flood.cpu_ms * 1e6 / flood.events
    yield note("  tracer CPU time an event", spent, "ns")
    yield under("    against a bare rdtsc", spent / medians(rounds)["counter"], 2, "x")
    worker = trace(settings, "worker", settings.pick(500, quick=10)).whole()
    yield under("--fast, a span every 10 us: slower by", worker.fired.nanoseconds / 1e7 - 100, 1, "%")
