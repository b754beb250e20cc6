"""What the extension offers, with its types. On other platforms this runs in its place."""

from __future__ import annotations

import sys
from typing import Any, Callable, TypeVar, overload

from ._bytecode import is_entered_next

Function = TypeVar("Function", bound=Callable[..., Any])

# Kinds of marker for fire(), which the extension takes from tracebpf/abi.h.
ASYNC_BEGIN = ASYNC_END = TIMER_START = TIMER_STOP = LOG = COUNTER_INT = COUNTER_DOUBLE = 0
FLOW_OUT = FLOW_IN = PAUSE = RESUME = SNAPSHOT = 0


class Span:
    """What span() returns: a context manager, and a decorator."""

    def __enter__(self) -> Span:
        return self

    def __exit__(self, kind: object, exception: object, traceback: object, /) -> None:
        pass

    def __call__(self, function: Function, /) -> Function:
        return function


@overload
def span(name: Function, /) -> Function:  # type: ignore
    ...


@overload
def span(name: object = ..., /, *, group: object = ..., **arguments: object) -> Span:
    ...


def span(name: object = None, /, **arguments: object) -> object:
    """A span around a `with` block, or each call of a decorated function."""
    is_decorated = not isinstance(name, type) and (callable(name) or hasattr(type(name), "__get__"))
    if is_decorated and not arguments and not is_entered_next(sys._getframe(1)):
        return name
    return Span()


def enabled() -> bool:
    """Whether a tracer is attached."""
    return False


def annotate(**arguments: object) -> None:
    """Puts values on the innermost span."""


def instant(name: object, /, *, group: object = "", **arguments: object) -> None:
    """Marks a point in time."""


def fire(kind: int, name: object, value: object, /) -> None:
    """Any other marker. The value is its number or its text, as the kind requires."""


class Switch:
    """An attribute that is one method while a tracer is attached, and otherwise another."""

    def __init__(self, untraced: object, traced: object, /) -> None:
        pass


def run_step(task: object, callback: Callable[..., object], /, *arguments: object) -> object:
    """Runs a task up to its next suspension, as work for the spans that are open in it."""
    return callback(*arguments)


def watch_functions(
    switches: tuple[object, ...], include: list[bytes], exclude: list[bytes], disable: object, /
) -> tuple[Callable[..., object], ...]:
    """Gives the callbacks for sys.monitoring. `switches` turn its events off and on."""
    return ()


def start_watcher() -> None:
    """Starts the thread that looks out for tracers."""


def stop_watcher() -> None:
    """Ends that thread."""
