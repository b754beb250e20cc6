"""What `top` and an armed flight recorder cost at 100,000 events a second."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ..child import Child, Word, check_count
from ..resident import Gauge
from ..settings import Settings, scratch
from ..table import Row, at_most, under
from ..workload import SPAN_NAME, fire, started


@dataclass(frozen=True)
class Use:
    percent: float
    mebibytes: float


def cpu_nanoseconds(pid: int) -> int:
    """From the clock that clock_getcpuclockid(3) names, which keeps exited threads' time."""
    return time.clock_gettime_ns(~pid << 3 | 2)


def watch(settings: Settings, milliseconds: int, arguments: list[Word]) -> Use:
    """Leaves out the start, which a run of days would not notice."""
    with started(settings.program("paced"), milliseconds) as workload:
        with Child(settings.build / "tracebpf", *arguments, "-p", workload.pid) as tracer:
            tracer.expect("Tracing ")
            before = cpu_nanoseconds(tracer.pid)
            fired = fire(workload)
            used = cpu_nanoseconds(tracer.pid) - before
            gauge = Gauge(tracer.pid)
            tracer.interrupt()
            events = re.search(r"from ([\d,]+) events", tracer.finish())
    check_count("events recorded", int(events[1].replace(",", "")) if events else 0, fired.markers)
    return Use(100 * used / fired.nanoseconds, gauge.mebibytes)


def rows(settings: Settings, what: str, arguments: list[Word]) -> Iterator[Row]:
    milliseconds = settings.pick(3000, quick=300)
    short = watch(settings, milliseconds, arguments)
    long = watch(settings, 10 * milliseconds, arguments)
    yield under(f"{what} at 100,000 events a second, share of a core", long.percent, 5, "%")
    yield under(f"  memory beside the ring, {milliseconds / 100:g} s", long.mebibytes, 64, "MiB")
    growth = abs(long.mebibytes - short.mebibytes)
    yield at_most("  difference from a tenth of that time", growth, 2, "MiB")


def measure_flight(settings: Settings) -> Iterator[Row]:
    window = f"{settings.pick(2000, quick=200)}ms"
    with scratch() as folder:
        arguments: list[Word] = ["--flight", window, "--trigger", f"{SPAN_NAME}>1m"]
        yield from rows(settings, "an armed flight recorder", [*arguments, "-o", folder / "t.json"])


def measure_top(settings: Settings) -> Iterator[Row]:
    yield from rows(settings, "top", ["top"])
