"""`tracebpf report` on ten million events: speed, file sizes and memory."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..child import Child, Word, check_count, output_of
from ..files import occurrences, write_shuffled
from ..peers import uftrace
from ..resident import peak_mebibytes
from ..rounds import interleaved
from ..settings import Settings, scratch
from ..table import Row, at_least, at_most, note, under
from ..workload import fire, started

EVENTS_A_REQUEST = 80


@dataclass(frozen=True)
class Trace:
    settings: Settings
    path: Path
    spans: int

    def command(self, folder: Path, *outputs: str) -> list[Word]:
        options = [word for name in outputs for word in ("-o", f"{name}:{folder / name}")]
        return [self.settings.build / "tracebpf", "report", self.path, *options]

    def check(self, folder: Path) -> None:
        stats = json.loads((folder / "stats").read_text())
        check_count("spans reported", stats["spans"], self.spans)
        check_count("spans incomplete", stats["incomplete"], 0)
        check_count("events left out", stats["lost"] + stats["filtered"] + stats["capped"], 0)
        if (folder / "chrome").exists():
            check_count("spans in the JSON", occurrences(folder / "chrome", b'"span_'), self.spans)

    def seconds(self, output: str) -> float:
        with scratch() as folder:
            begin = time.monotonic()
            output_of(*self.command(folder, output, "stats"))
            elapsed = time.monotonic() - begin
            self.check(folder)
        return elapsed

    def convert(self, *outputs: str) -> tuple[float, dict[str, int]]:
        """Gives the peak resident MiB, and the size of each output."""
        with scratch() as folder:
            with Child(*self.command(folder, *outputs, "stats")) as report:
                peak = peak_mebibytes(report)
            self.check(folder)
            return peak, {name: (folder / name).stat().st_size for name in outputs}


def record(settings: Settings, path: Path, requests: int) -> Trace:
    with started(settings.program("service"), requests) as workload:
        with Child(settings.build / "tracebpf", "-p", workload.pid, "-o", path) as tracer:
            tracer.expect("Tracing ")
            check_count("markers fired", fire(workload).markers, EVENTS_A_REQUEST * requests)
            tracer.interrupt()
            tracer.finish()
    return Trace(settings, path, EVENTS_A_REQUEST * requests // 2)


def speed(capture: Trace) -> Iterator[Row]:
    settings, events = capture.settings, 2 * capture.spans
    with uftrace.recorded_service(settings, events // EVENTS_A_REQUEST) as data:
        seconds = interleaved(
            settings.pick(3, quick=1),
            {
                "chrome": lambda: capture.seconds("chrome"),
                "uftrace": lambda: uftrace.dump_seconds(data, events),
                "summary": lambda: capture.seconds("summary"),
            },
        )
    rate = {name: events / 1e6 / value for name, value in seconds.items()}
    yield note(f"capture of {events:,} events to Chrome JSON", rate["chrome"], "M events/s")
    yield at_least("  against uftrace dump --chrome", rate["chrome"] / rate["uftrace"], 5, "x")
    yield note("uftrace dump --chrome", rate["uftrace"], "M events/s")
    yield at_least("capture to summary", rate["summary"], 20, "M events/s")


def flatness(what: str, small: float, large: float) -> Iterator[Row]:
    yield under(f"report memory, {what}", large, 64, "MiB")
    yield at_most("  more than at a tenth of the size", large - small, max(small / 10, 2), "MiB")


def shuffled_peak(settings: Settings, spans: int) -> float:
    with scratch() as folder:
        trace = Trace(settings, folder / "shuffled.json", spans)
        write_shuffled(trace.path, spans)
        return trace.convert("summary")[0]


def measure(settings: Settings) -> Iterator[Row]:
    requests = settings.pick(10_000_000, quick=200_000) // EVENTS_A_REQUEST
    with scratch() as folder:
        small = record(settings, folder / "small.tbpf", requests // 10)
        large = record(settings, folder / "large.tbpf", requests)
        yield from speed(large)
        outputs = ("chrome", "perfetto", "summary")
        peak, size = large.convert(*outputs)
        per_event = large.path.stat().st_size / (2 * large.spans)
        yield at_most("capture size, an event", per_event, 16, "bytes")
        yield at_most("Perfetto size against JSON", size["perfetto"] / size["chrome"], 0.25, "x")
        yield from flatness("from the capture", small.convert(*outputs)[0], peak)
    yield from flatness(
        f"{large.spans:,} shuffled X events",
        shuffled_peak(settings, small.spans),
        shuffled_peak(settings, large.spans),
    )
