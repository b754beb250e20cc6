"""A flight recorder that is left on, while its service restarts, is upgraded and stalls."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from ..child import TIMEOUT, Child, Failure, Word, output_of
from ..footprint import footprint
from ..settings import Settings, scratch
from ..table import Row, at_least, at_most, none_of, note, under
from ..workload import started
from .watching import cpu_nanoseconds

UNIT = f"tracebpf-bench-{os.getpid()}.service"
PERIOD = 0.6
REQUESTS = 50
RESTARTS_AN_UPGRADE, RESTARTS_A_STALL = 10, 5
# What each may grow by from the second fifth of the run to the last. A leak of one descriptor or
# file for each upgrade, or of one entry or 4 KiB for each restart, is well above these.
SLACK = {"memory": (1, "MiB"), "descriptors": (4, ""), "entries": (20, ""), "disk": (1, "MiB")}


@contextmanager
def running_unit() -> Iterator[list[Word]]:
    """Gives a prefix for a command. As under systemd, the cgroup lasts only as long as that."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    roots = [mount[1] for mount in mounts if mount[2] == "cgroup2"]
    if not roots:
        raise Failure("it needs a cgroup2 mount")
    cgroup = Path(roots[0]) / UNIT
    cgroup.mkdir()
    try:
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', cgroup / "cgroup.procs"]
    finally:
        cgroup.rmdir()


def recorder(settings: Settings, folder: Path, *more: Word) -> Child:
    flight: list[Word] = ["--flight", "10s", "--trigger", "request>50ms", "--keep", 20]
    outputs: list[Word] = ["-o", folder / "shop.tbpf", "-o", folder / "shop.prom"]
    return Child(settings.build / "tracebpf", "--unit", UNIT, "--why", *flight, *outputs, *more)


def metric(text: str, name: str) -> int:
    return sum(map(int, re.findall(rf"^tracebpf_{name}\b.* (\d+)$", text, re.MULTILINE)))


def upgrade(settings: Settings, program: Path, number: int) -> Path:
    """By turns renames a file into place, and moves to a new folder, which cannot be foreseen."""
    if number % 2:
        shutil.copy(settings.program("shop"), program.with_suffix(".new"))
        return program.with_suffix(".new").rename(program)
    folder = program.parent.with_name(str(number))
    folder.mkdir()
    shutil.rmtree(program.parent)
    return Path(shutil.copy(settings.program("shop"), folder))


def settled_metrics(path: Path, tracer: Child) -> str:
    """From an update that began after the service had gone."""
    deadline = time.monotonic() + TIMEOUT
    texts = [path.read_text()]
    while len(texts) < 3:
        if time.monotonic() > deadline:
            raise tracer.failure("stopped updating its metrics")
        tracer.idle(0.02)
        texts += [text for text in [path.read_text()] if text != texts[-1]]
    return texts[-1]


def measure(settings: Settings) -> Iterator[Row]:
    restarts = settings.pick(1000, quick=30)
    samples, undeclared, counted, blind = [], 0, 0, 0
    with scratch() as folder, scratch() as releases:
        program = releases / "first" / "shop"
        program.parent.mkdir()
        with recorder(settings, folder, "--cooldown", "1s", "--interval", "100ms") as tracer:
            tracer.expect("Tracing ")
            began = time.monotonic()
            for restart in range(restarts):
                if restart % RESTARTS_AN_UPGRADE == 0:
                    program = upgrade(settings, program, restart // RESTARTS_AN_UPGRADE)
                stall = ["stall"] * (restart % RESTARTS_A_STALL == 1)
                with running_unit() as prefix:
                    output_of(*prefix, program, REQUESTS, *stall)
                text = settled_metrics(folder / "shop.prom", tracer)
                spans = metric(text, "span_duration_seconds_count")
                if metric(text, "blind_intervals_total") == blind or spans > counted + REQUESTS:
                    undeclared += abs(counted + REQUESTS - spans)
                counted, blind = spans, metric(text, "blind_intervals_total")
                samples.append(footprint(tracer.pid, folder))
                tracer.idle(began + (restart + 1) * PERIOD - time.monotonic())
            minutes = (time.monotonic() - began) / 60
            tracer.interrupt()
            tracer.finish()
        text = (folder / "shop.prom").read_text()
    what = f"{restarts:,} restarts and {restarts // RESTARTS_AN_UPGRADE} upgrades"
    yield note(f"soak, {what}", minutes, "min")
    yield at_least("  dumps", metric(text, "dumps_total"), restarts // RESTARTS_A_STALL, "")
    yield none_of("  dumps failed", metric(text, "dumps_failed_total"))
    yield none_of("  spans neither counted nor declared", undeclared)
    yield note(
        f"  spans of {restarts * REQUESTS:,} in blind intervals", restarts * REQUESTS - counted
    )
    yield note("  blind intervals", blind)
    fifth = restarts // 5
    for key, (slack, unit) in SLACK.items():
        early, late = (
            median(one[key] for one in part) for part in (samples[fifth:][:fifth], samples[-fifth:])
        )
        yield note(f"  {key} at the end", late, unit)
        yield at_most("    growth since the second fifth", late - early, slack, unit)


def measure_idle(settings: Settings) -> Iterator[Row]:
    seconds = settings.pick(60, quick=3)
    with scratch() as folder, running_unit() as prefix:
        program = shutil.copy(settings.program("service"), folder)
        with started(*prefix, program, 100) as service, recorder(settings, folder) as tracer:
            tracer.expect("Tracing ")
            service.send_line()
            service.expect("done ")
            tracer.idle(5)
            before = cpu_nanoseconds(tracer.pid)
            tracer.idle(seconds)
            used = cpu_nanoseconds(tracer.pid) - before
    what = "--unit, --why, --flight and metrics on an idle service, share of a core"
    yield under(what, 100 * used / (seconds * 1e9), 0.1, "%")
