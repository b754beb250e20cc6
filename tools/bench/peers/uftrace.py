"""uftrace recording the entry and exit of functions built with -pg, and converting that."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..child import Word, check_count, output_of
from ..files import occurrences
from ..settings import Settings, scratch
from ..workload import SPAN_NAME, run


def cost(settings: Settings, pairs: int, bursts: int = 1) -> float:
    with scratch() as folder:
        options: list[Word] = ["--no-pager", "--no-event", "--no-libcall", "-d", folder / "data"]
        loop = settings.program("uftrace_loop")
        # A -pg program may leave gmon.out where it runs.
        fired = run("env", "-C", folder, "uftrace", "record", *options, loop, pairs, bursts=bursts)
        report = output_of("uftrace", "report", *options, "-f", "call")
    calls = re.search(rf"(\d+)\s+{SPAN_NAME}$", report, re.MULTILINE)
    check_count("events from uftrace", 2 * int(calls[1]) if calls else 0, bursts * fired.markers)
    return fired.cost


@contextmanager
def recorded(settings: Settings, program: str, argument: int) -> Iterator[Path]:
    with scratch() as folder:
        options: list[Word] = ["--no-event", "--no-libcall", "-d", folder / "data"]
        run("env", "-C", folder, "uftrace", "record", *options, settings.program(program), argument)
        yield folder / "data"


def dump_seconds(data: Path, name: bytes, events: int) -> float:
    """To a file, as ours is."""
    script = 'exec uftrace dump --no-pager --chrome -d "$0" >"$1"'
    with scratch() as folder:
        begin = time.monotonic()
        output_of("sh", "-c", script, data, folder / "json")
        elapsed = time.monotonic() - begin
        check_count("events from uftrace dump", occurrences(folder / "json", name), events)
    return elapsed
