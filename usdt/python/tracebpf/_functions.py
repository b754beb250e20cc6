"""A span for every function, through sys.monitoring."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Iterable
from functools import partial

from ._backend import IS_NATIVE, native

TOOL = "tracebpf"
# Those that are not set aside for debuggers, coverage, profilers and optimisers come first.
TOOL_IDS = 4, 3, 5, 2, 1, 0


def patterns(globs: str | Iterable[str]) -> list[bytes]:
    """A package's name stands for its modules too."""
    listed = [globs] if isinstance(globs, str) else list(globs)
    return [(glob + tail).encode() for glob in listed for tail in ("", ".*")]


def trace_functions(include: str | Iterable[str] = (), exclude: str | Iterable[str] = ()) -> None:
    """From now on, and while a tracer is attached, each call of a Python function is a span.

    `include` and `exclude` are globs for the names of modules. It needs Python 3.12 or later.
    """
    monitoring = getattr(sys, "monitoring", None)
    if not IS_NATIVE:
        return
    if monitoring is None:
        raise RuntimeError(
            f"tracing every function needs Python 3.12 or later, and this is "
            f"{sys.version.split()[0]}; use `sudo tracebpf --preset python-calls` on it instead"
        )
    if TOOL in map(monitoring.get_tool, TOOL_IDS):
        raise RuntimeError("functions are traced already; give all the filters in the first call")
    tool = next((tool for tool in TOOL_IDS if monitoring.get_tool(tool) is None), None)
    if tool is None:
        raise RuntimeError("other tools hold all of sys.monitoring's ids; turn one of them off")
    filters = patterns(include), patterns(exclude) + patterns(TOOL)
    names = "PY_START", "PY_RESUME", "PY_THROW", "PY_RETURN", "PY_YIELD", "PY_UNWIND"
    events = [getattr(monitoring.events, name) for name in names]
    switches = tuple(partial(monitoring.set_events, tool, mask) for mask in (0, sum(events)))
    monitoring.use_tool_id(tool, TOOL)
    callbacks = native.watch_functions(switches, *filters, monitoring.DISABLE)
    for event, callback in zip(events, callbacks):
        monitoring.register_callback(tool, event, callback)
    # No thread may take the interpreter's lock during its shutdown, and os.fork() warns of any.
    atexit.register(native.stop_watcher)
    os.register_at_fork(
        before=native.stop_watcher,
        after_in_parent=native.start_watcher,
        after_in_child=native.start_watcher,
    )
    native.start_watcher()
