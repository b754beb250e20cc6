"""`tracebpf report` and `explain` on ten million events: speed, file sizes and memory."""

import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..child import Child, Word, check_count, output_of
from ..files import occurrences, write_shuffled
from ..peers import uftrace
from ..resident import peak_mebibytes
from ..rounds import interleaved
from ..settings import Settings, scratch
from ..table import Row, at_least, at_most, note, under
from ..workload import SPAN_NAME, fire, started

EVENTS_A_REQUEST = 80
EVENTS_A_QUERY, SPANS_A_QUERY = 8, 3


@dataclass(frozen=True)
class Trace:
    settings: Settings
    path: Path
    spans: int
    name: bytes = b'"span_'  # how every span's name starts

    def command(self, folder: Path, *outputs: str) -> list[Word]:
        options = [word for name in outputs for word in ("-o", f"{name}:{folder / name}")]
        return [self.settings.build / "tracebpf", "report", self.path, *options]

    def check(self, folder: Path) -> None:
        stats = json.loads((folder / "stats").read_text())
        check_count("spans reported", stats["spans"], self.spans)
        check_count("spans incomplete", stats["incomplete"], 0)
        check_count("events left out", stats["lost"] + stats["filtered"] + stats["capped"], 0)
        if (folder / "chrome").exists():
            check_count("spans in the JSON", occurrences(folder / "chrome", self.name), self.spans)

    def seconds(self, output: str, *options: str) -> float:
        with scratch() as folder:
            begin = time.monotonic()
            output_of(*self.command(folder, output, "stats"), *options)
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


def record(settings: Settings, path: Path, events: int, *command: Word, fast: bool = False) -> Path:
    tracebpf: list[Word] = [settings.build / "tracebpf", *["--fast"] * fast, "-o", path]
    with started(*command) as workload:
        with Child(*tracebpf, "-p", workload.pid) as tracer:
            tracer.expect("Tracing ")
            check_count("markers fired", fire(workload).markers, events)
            tracer.interrupt()
            tracer.finish()
    return path


def record_service(settings: Settings, path: Path, events: int) -> Trace:
    command = settings.program("service"), events // EVENTS_A_REQUEST
    return Trace(settings, record(settings, path, events, *command), events // 2)


def warmed(trial: Callable[[], float], size: int) -> Callable[[], float]:
    """A hypervisor takes back free pages, and getting them again takes longer than a conversion."""

    def warmed_trial() -> float:
        os.sync()
        with scratch() as folder, (folder / "zeros").open("wb") as file:
            for _ in range(size >> 20):
                file.write(bytes(1 << 20))
        return trial()

    return warmed_trial


def conversion(what: str, capture: Trace, program: str, argument: int) -> Iterator[Row]:
    settings, events = capture.settings, 2 * capture.spans
    with uftrace.recorded(settings, program, argument) as data:
        seconds = interleaved(
            settings.pick(5, quick=1),
            {
                "chrome": warmed(lambda: capture.seconds("chrome"), 100 * events),
                "uftrace": warmed(
                    lambda: uftrace.dump_seconds(data, capture.name, events), 100 * events
                ),
            },
        )
    yield note(f"{events:,} events {what} to Chrome JSON", events / 1e6 / seconds["chrome"], "M/s")
    yield at_least("  against uftrace dump", seconds["uftrace"] / seconds["chrome"], 10, "x")


def explain_seconds(capture: Trace) -> float:
    begin = time.monotonic()
    found = output_of(capture.settings.build / "tracebpf", "explain", capture.path, "-o", "json:-")
    elapsed = time.monotonic() - begin
    check_count("explanations", min(len(json.loads(found)), 1), 1)
    return elapsed


def questions(what: str, capture: Trace, events: int, target: float, *keys: str) -> Iterator[Row]:
    """The summary's target is in millions of events a second, or 0 for none."""
    jobs: dict[str, Callable[[], float]] = {
        "summary": partial(capture.seconds, "summary"),
        "explain": partial(explain_seconds, capture),
        **{key: partial(capture.seconds, "summary", "--by", key) for key in keys},
    }
    seconds = interleaved(capture.settings.pick(3, quick=1), jobs)
    title, rate = f"summary, {what}", events / 1e6 / seconds["summary"]
    yield at_least(title, rate, target, "M/s") if target else note(title, rate, "M/s")
    for key in keys:
        yield at_least(f"  --by {key}, against that", seconds["summary"] / seconds[key], 0.5, "x")
    yield at_least("  explain, against that", seconds["summary"] / seconds["explain"], 0.25, "x")


def record_queries(settings: Settings, path: Path, events: int) -> Trace:
    requests = events // EVENTS_A_QUERY
    record(settings, path, events, settings.program("queries"), requests, fast=True)
    return Trace(settings, path, SPANS_A_QUERY * requests)


def question_peak(capture: Trace, subcommand: str, *options: str) -> float:
    command: list[Word] = [capture.settings.build / "tracebpf", subcommand, capture.path]
    with scratch() as folder, Child(*command, *options, "-o", f"summary:{folder}/out") as child:
        return peak_mebibytes(child)


def with_arguments(settings: Settings, events: int) -> Iterator[Row]:
    with scratch() as folder:
        small = record_queries(settings, folder / "small.tbpf", events)
        yield from questions("with arguments", small, events, 0, "sql", "id")
        large = record_queries(settings, folder / "large.tbpf", 10 * events)
        for words in ["report", "--by", "id"], ["explain"]:
            peaks = question_peak(small, *words), question_peak(large, *words)
            yield from flatness(f"{' '.join(words)} of {10 * events:,} events", *peaks, limit=128)


def flatness(what: str, small: float, large: float, limit: int = 64) -> Iterator[Row]:
    yield under(f"memory, {what}", large, limit, "MiB")
    yield at_most("  more than at a tenth of the size", large - small, max(small / 10, 2), "MiB")


def page(small: Trace, large: Trace) -> Iterator[Row]:
    jobs = {output: partial(large.seconds, output) for output in ("summary", "html")}
    seconds = interleaved(large.settings.pick(3, quick=1), dict(jobs))
    yield note("the HTML page, against the summary", seconds["summary"] / seconds["html"], "x")
    (_, small_size), (peak, size) = small.convert("html"), large.convert("html")
    yield note("  its size", size["html"] / 1024, "KiB")
    yield at_most("  against that of a tenth of the trace", size["html"] / small_size["html"], 2, "x")
    yield under("  memory", peak, 128, "MiB")


def shuffled_peak(settings: Settings, spans: int) -> float:
    with scratch() as folder:
        trace = Trace(settings, folder / "shuffled.json", spans)
        write_shuffled(trace.path, spans)
        return trace.convert("summary")[0]


def measure(settings: Settings) -> Iterator[Row]:
    events = settings.pick(10_000_000, quick=200_000)
    with scratch() as folder:
        small = record_service(settings, folder / "small.tbpf", events // 10)
        large = record_service(settings, folder / "large.tbpf", events)
        yield from conversion("of 40 names", large, "uftrace_service", events // EVENTS_A_REQUEST)
        loop = settings.program("loop"), events // 2, "literal"
        path = record(settings, folder / "plain.tbpf", events, *loop)
        plain = Trace(settings, path, events // 2, f'"{SPAN_NAME}"'.encode())
        yield from conversion("of one name", plain, "uftrace_loop", events // 2)
        yield from questions("of 40 names", large, events, 20, "parent")
        yield from page(small, large)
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
    yield from with_arguments(settings, events)
