"""Span markers that cost next to nothing until `sudo tracebpf -p PID` attaches.

    with tracebpf.span("fetch", url=url):
        ...

Any value may be a name or an argument. It is turned into text only while a tracer is attached.
"""

from ._backend import Span, annotate, enabled, instant, span
from ._functions import trace_functions
from ._markers import (
    async_begin,
    async_end,
    counter,
    flow_in,
    flow_out,
    log,
    pause,
    resume,
    snapshot,
)

__all__ = [
    "Span",
    "annotate",
    "async_begin",
    "async_end",
    "counter",
    "enabled",
    "flow_in",
    "flow_out",
    "instant",
    "log",
    "pause",
    "resume",
    "snapshot",
    "span",
    "trace_functions",
]
