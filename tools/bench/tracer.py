"""One run of tracebpf over a workload, with every marker accounted for."""

import json
import time
from dataclasses import dataclass

from .child import Child, Word, check_count
from .resident import Gauge
from .settings import Settings, scratch
from .workload import Firing, fire, started


@dataclass(frozen=True)
class Recording:
    fired: Firing
    events: int
    lost: int
    processes: int
    threads: int
    start_ms: float
    stop_ms: float
    cpu_ms: float
    mebibytes: float

    def whole(self) -> "Recording":
        """For figures that would be flattered by dropping events."""
        check_count("events lost", self.lost, 0)
        return self


def milliseconds() -> float:
    return time.monotonic() * 1000


def record(
    settings: Settings, workload: Child, *target: Word, suffix: str = "json", bursts: int = 1
) -> Recording:
    """Attaches with default settings, has the workload fire, and interrupts the tracer."""
    with scratch() as folder:
        outputs: list[Word] = ["-o", folder / f"trace.{suffix}", "-o", f"stats:{folder}/stats"]
        launched = milliseconds()
        with Child(settings.build / "tracebpf", *target, *outputs) as tracer:
            tracer.expect("Tracing ")
            start_ms = milliseconds() - launched
            fired = fire(workload, bursts)
            gauge = Gauge(tracer.pid)
            interrupted = milliseconds()
            tracer.interrupt()
            tracer.finish(gauge.update)
            stop_ms = milliseconds() - interrupted
        stats = json.loads((folder / "stats").read_text())
    check_count("events recorded or lost", stats["events"] + stats["lost"], bursts * fired.markers)
    check_count("events filtered or capped", stats["filtered"] + stats["capped"], 0)
    return Recording(
        fired=fired,
        events=stats["events"],
        lost=stats["lost"],
        processes=stats["processes"],
        threads=stats["threads"],
        start_ms=start_ms,
        stop_ms=stop_ms,
        cpu_ms=tracer.cpu_seconds * 1000,
        mebibytes=gauge.mebibytes,
    )


def trace(settings: Settings, program: str, *arguments: Word) -> Recording:
    """Starts a workload and records it with -p."""
    with started(settings.program(program), *arguments) as workload:
        return record(settings, workload, "-p", workload.pid)
