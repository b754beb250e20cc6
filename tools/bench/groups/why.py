"""What --profile and --why cost a target and other processes, and whether their memory grows."""

from collections.abc import Iterator

from ..child import Child, Word
from ..rounds import added, added_at_one_speed
from ..settings import Settings
from ..table import Row, at_most, note, under
from ..tracer import Recording, record
from ..workload import Firing, run, started
from .sched import switches

REQUESTS_A_SECOND = 50_000
CONNECTIONS = 16
MARKERS_A_REQUEST = 6


def trace(settings: Settings, command: list[Word], *options: Word) -> Recording:
    with started(*command) as workload:
        return record(settings, workload, "-p", workload.pid, *options, suffix="tbpf").whole()


def server(settings: Settings, seconds: float) -> list[Word]:
    requests = int(seconds * REQUESTS_A_SECOND) // CONNECTIONS * CONNECTIONS
    return [settings.program("server"), requests, CONNECTIONS]


def switch_under_empty_programs(settings: Settings) -> Firing:
    """What the kernel charges for the two tracepoints before we do anything."""
    with Child(settings.program("empty_hooks")) as hooks:
        hooks.expect("attached ")
        return switches(settings, False)


def measure(settings: Settings) -> Iterator[Row]:
    milliseconds = settings.pick(500, quick=50)
    seconds = milliseconds / 1000
    spinner: list[Word] = [settings.program("spinner"), milliseconds]
    lost = added(
        settings.pick(7, quick=1),
        lambda: run(*spinner).nanoseconds,
        {"added": lambda: trace(settings, spinner, "--profile").fired.nanoseconds},
    )["added"]
    yield under("--profile, of a busy thread's time", 100 * lost / (1e9 * seconds), 2, "%")

    serving = server(settings, 2 * seconds)
    busy = added_at_one_speed(
        settings.pick(11, quick=1),
        lambda: run(*serving),
        {
            "why": lambda: trace(settings, serving, "--why", "--fast").fired,
            "fast": lambda: trace(settings, serving, "--fast").fired,
        },
    )
    # It counts the markers of all its requests, but times only half of those.
    yield note("a server's CPU time a request", 2 * busy[""] * MARKERS_A_REQUEST, "ns")
    yield under("  --why --fast adds", 100 * busy["why"] / busy[""], 5, "%")
    yield note("  --fast alone adds", 100 * busy["fast"] / busy[""], "%")

    switch = added_at_one_speed(
        settings.pick(15, quick=1),
        lambda: switches(settings, False),
        {
            "why": lambda: switches(settings, False, "--why"),
            "sched": lambda: switches(settings, False, "--sched"),
            "empty": lambda: switch_under_empty_programs(settings),
        },
    )
    yield note("another process's context switch", switch[""], "ns")
    yield under("  --why adds", switch["why"], 100, "ns")
    yield note("  --sched alone adds", switch["sched"], "ns")
    yield note("  two empty BPF programs add", switch["empty"], "ns")

    short, long = (
        trace(settings, server(settings, times * seconds), "--why", "--fast").mebibytes
        for times in (4, 40)
    )
    yield note(f"tracer memory with --why --fast, {4 * seconds:g} s", short, "MiB")
    yield at_most("  more at ten times the length", long - short, max(short / 10, 2), "MiB")
