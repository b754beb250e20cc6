"""What --sched and --stacks add to a marker and to a context switch."""

import json
from collections.abc import Iterator

from ..child import Child, Word, check_count
from ..rounds import added_at_one_speed, interleaved
from ..settings import Settings, scratch
from ..table import Row, at_most, note
from ..tracer import record
from ..workload import Firing, fire, started


def marker_cost(settings: Settings, *options: Word) -> float:
    pairs = settings.pick(500_000, quick=10_000)
    with started(settings.program("loop"), pairs, "literal") as workload:
        return record(settings, workload, "-p", workload.pid, *options).whole().fired.cost


def switches(settings: Settings, traced: bool, *options: Word) -> Firing:
    """Each has a wake-up. If not `traced`, the tracer is attached to another process."""
    command: list[Word] = [settings.program("switches"), settings.pick(15_000, quick=5_000)]
    with started(*command) as workload, started(*command) as other, scratch() as folder:
        outputs: list[Word] = ["-o", folder / "trace.tbpf", "-o", f"stats:{folder}/stats"]
        pid = workload.pid if traced else other.pid
        with Child(settings.build / "tracebpf", "-p", pid, *outputs, *options) as tracer:
            tracer.expect("Tracing ")
            fired = fire(workload)
            tracer.interrupt()
            tracer.finish()
        fire(other)
        stats = json.loads((folder / "stats").read_text())
    check_count("threads traced", stats["threads"], 2 if traced else 0)
    if traced and options:
        check_count("scheduler records lost", stats["sched"]["records_lost"], 0)
    return fired


def measure(settings: Settings) -> Iterator[Row]:
    cost = interleaved(
        settings.pick(9, quick=1),
        {
            "marker": lambda: marker_cost(settings),
            "marker, sched": lambda: marker_cost(settings, "--sched"),
        },
    )
    switch = added_at_one_speed(
        settings.pick(15, quick=1),
        lambda: switches(settings, True),
        {
            "traced": lambda: switches(settings, True, "--sched"),
            "untraced": lambda: switches(settings, False, "--sched"),
            "stacks": lambda: switches(settings, True, "--stacks"),
        },
    )
    yield at_most("marker, --sched against none", cost["marker, sched"] / cost["marker"], 1.15, "x")
    yield note("context switch through a pipe", switch[""], "ns")
    for kind in ("traced", "untraced"):
        yield at_most(f"  --sched adds, {kind} threads", switch[kind], 500, "ns")
    yield note("  --stacks adds, traced threads", switch["stacks"], "ns")
