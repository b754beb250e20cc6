"""uftrace recording the entry and exit of a function built with -pg."""

import re

from ..child import Word, check_count, output_of
from ..settings import Settings, scratch
from ..workload import SPAN_NAME, run


def cost(settings: Settings, pairs: int) -> float:
    with scratch() as folder:
        options: list[Word] = ["--no-pager", "--no-event", "--no-libcall", "-d", folder / "data"]
        loop = settings.program("uftrace_loop")
        # A -pg program may leave gmon.out where it runs.
        fired = run("env", "-C", folder, "uftrace", "record", *options, loop, pairs)
        report = output_of("uftrace", "report", *options, "-f", "call")
    calls = re.search(rf"(\d+)\s+{SPAN_NAME}$", report, re.MULTILINE)
    check_count("events from uftrace", 2 * int(calls[1]) if calls else 0, fired.markers)
    return fired.cost
