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


def cost(settings: Settings, command: list[Word], *options: Word) -> dict[str, float]:
    """For each of the program's markers."""
    return added_at_one_speed(
        settings.pick(11, quick=1),
        lambda: run(*command),
        {"added": lambda: trace(settings, command, *options).fired},
    )


def server(settings: Settings, seconds: float, connections: int = CONNECTIONS) -> list[Word]:
    requests = int(seconds * REQUESTS_A_SECOND) // connections * connections
    return [settings.program("server"), requests, connections]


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

    busy = cost(settings, server(settings, 2 * seconds), "--why", "--fast")
    yield note("a server's CPU time a request", 2 * busy[""] * MARKERS_A_REQUEST, "ns")
    yield under("  --why --fast adds", 100 * busy["added"] / busy[""], 5, "%")
    alone = cost(settings, server(settings, 2 * seconds, 1), "--why", "--fast")
    yield note("  if it blocks after each request", 100 * alone["added"] / alone[""], "%")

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
