"""The markers that are not spans on a stack."""

from __future__ import annotations

from zlib import crc32

from ._backend import enabled, native
from ._values import argument, text


def log(line: object, /) -> None:
    """A line of data inside the current span."""
    if enabled():
        native.fire(native.LOG, None, line)


def counter(name: object, value: object, /) -> None:
    """A plotted number. A value that is no number is logged instead."""
    if not enabled():
        return
    number = int(value) if type(value) is bool else argument(value)
    if isinstance(number, bytes):
        log((text(name) + b" = " + number).decode())
    else:
        kind = native.COUNTER_INT if isinstance(number, int) else native.COUNTER_DOUBLE
        native.fire(kind, name, number)


def async_begin(name: object, key: object, /) -> None:
    """Begins a span that any thread or task may end, with the same name and key."""
    if enabled():
        native.fire(native.ASYNC_BEGIN if is_id(key) else native.TIMER_START, name, key)


def async_end(name: object, key: object, /) -> None:
    """Ends the span that async_begin() began with this name and key."""
    if enabled():
        native.fire(native.ASYNC_END if is_id(key) else native.TIMER_STOP, name, key)


def flow_out(key: object, /) -> None:
    """Starts an arrow from the current span. Keys hold for the whole trace."""
    if enabled():
        native.fire(native.FLOW_OUT, None, flow_id(key))


def flow_in(key: object, /) -> None:
    """Ends the arrow with this key at the current span."""
    if enabled():
        native.fire(native.FLOW_IN, None, flow_id(key))


def pause() -> None:
    """The attached tracer leaves out this process's spans that begin before resume()."""
    native.fire(native.PAUSE, None, 0)


def resume() -> None:
    """Ends a pause."""
    native.fire(native.RESUME, None, 0)


def snapshot(reason: object, /) -> None:
    """Marks a moment worth keeping, which fires the flight recorder."""
    native.fire(native.SNAPSHOT, reason, 0)


def is_id(key: object) -> bool:
    return type(key) is int and -(2**63) <= key < 2**64


def flow_id(key: object) -> object:
    """Not hash(), which differs between the processes at an arrow's two ends."""
    if is_id(key):
        return key
    data = text(key)
    return crc32(data) << 32 | crc32(data[::-1])
