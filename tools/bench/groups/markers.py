"""What a marker costs the thread that fires it."""

from collections.abc import Iterator

from ..child import output_of
from ..peers import bpftrace, empty_probe, lttng, uftrace
from ..rounds import interleaved
from ..settings import Settings
from ..table import Row, at_most, note
from ..tracer import trace
from ..workload import run


def hot_bytes(settings: Settings) -> float:
    """For the largest kind of marker. gcc moves the traced path to a symbol of its own."""
    symbols = output_of("nm", "--print-size", "--defined-only", settings.program("sizes.o"))
    fields = (line.split() for line in symbols.splitlines())
    sizes = {words[3]: int(words[1], 16) for words in fields if len(words) == 4}
    pairs = [sizes[name] for name in sizes if name.startswith("pair_") and ".cold" not in name]
    return (max(pairs) - sizes["plain"]) / 2


def untraced(settings: Settings) -> Iterator[Row]:
    loop = settings.program("loop")
    pairs = settings.pick(200_000_000, quick=5_000_000)
    cost = interleaved(
        settings.pick(9, quick=1),
        {
            "empty": lambda: run(loop, pairs, "empty").cost,
            "marker": lambda: run(loop, pairs, "literal").cost,
        },
    )
    yield at_most("untraced marker, over an empty loop", cost["marker"] - cost["empty"], 0.5, "ns")
    yield at_most("untraced marker, hot code", hot_bytes(settings), 32, "bytes")


def traced_costs(settings: Settings) -> dict[str, float]:
    pairs = settings.pick(500_000, quick=10_000)
    return interleaved(
        settings.pick(9, quick=1),
        {
            "literal": lambda: trace(settings, "loop", pairs, "literal").whole().fired.cost,
            "empty": lambda: empty_probe.cost(settings, pairs),
            "runtime": lambda: trace(settings, "loop", pairs, "runtime").whole().fired.cost,
            # Few enough to fit its buffer, since it prints more slowly than the loop fires.
            "bpftrace": lambda: bpftrace.cost(settings, pairs // 5),
            "lttng": lambda: lttng.cost(settings, pairs),
            "uftrace": lambda: uftrace.cost(settings, pairs),
            "counter": lambda: run(settings.program("loop"), pairs, "counter").cost,
        },
    )


def traced(settings: Settings) -> Iterator[Row]:
    link = empty_probe.check_sites(settings)
    cost = traced_costs(settings)
    for kind, label, limit in (("literal", "literal", 1.15), ("runtime", "run-time", 1.55)):
        yield note(f"traced marker, {label} name", cost[kind], "ns")
        yield at_most("  against the empty BPF program", cost[kind] / cost["empty"], limit, "x")
        yield at_most("  against bpftrace", cost[kind] / cost["bpftrace"], 1 / 3, "x")
    yield note(f"empty BPF program ({link})", cost["empty"], "ns")
    yield note("bpftrace, printing to a file", cost["bpftrace"], "ns")
    yield note("LTTng-UST, recording", cost["lttng"], "ns")
    yield note("uftrace, recording", cost["uftrace"], "ns")
    yield note("bare rdtsc (cntvct on arm64)", cost["counter"], "ns")


def measure(settings: Settings) -> Iterator[Row]:
    yield from untraced(settings)
    yield from traced(settings)
