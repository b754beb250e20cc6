"""span() as a decorator. Each wrapper is of its function's kind, since frameworks go by that."""

from __future__ import annotations

import functools
import sys
from collections.abc import AsyncGenerator, Generator
from contextlib import AbstractContextManager
from types import FunctionType, coroutine
from typing import Any, Callable

from ._bytecode import is_entered_next

Function = Callable[..., Any]
NewSpan = Callable[[], AbstractContextManager[object]]


def around_call(function: Function, new_span: NewSpan) -> Function:
    def wrapper(*arguments: object, **keywords: object) -> object:
        with new_span():
            return function(*arguments, **keywords)

    return wrapper


def around_coroutine(function: Function, new_span: NewSpan) -> Function:
    async def wrapper(*arguments: object, **keywords: object) -> object:
        with new_span():
            return await function(*arguments, **keywords)

    return wrapper


def around_generator(function: Function, new_span: NewSpan) -> Function:
    def wrapper(*arguments: object, **keywords: object) -> Generator[object, object, object]:
        with new_span():
            return (yield from function(*arguments, **keywords))

    return wrapper


def around_async_generator(function: Function, new_span: NewSpan) -> Function:
    async def wrapper(*arguments: object, **keywords: object) -> AsyncGenerator[object, object]:
        with new_span():
            generator = function(*arguments, **keywords)
            # Else a loop that shuts down would close it, while the wrapper is closing it too.
            hooks = sys.get_asyncgen_hooks()
            sys.set_asyncgen_hooks(None, lambda _: None)
            try:
                step = generator.asend(None)
            finally:
                sys.set_asyncgen_hooks(*hooks)
            while True:
                try:
                    items = [await step]  # so that no variable keeps it alive after the yield
                except StopAsyncIteration:
                    return
                try:
                    step = generator.asend((yield items.pop()))
                except GeneratorExit:
                    await generator.aclose()
                    raise
                except BaseException as exception:
                    step = generator.athrow(exception)

    return wrapper


def decorate(
    span: Function, function: object, names: tuple[object, ...], arguments: dict[str, object] | None
) -> object:
    """`names` has the span's name, or is empty for the function's own."""
    import inspect  # Only here, since it doubles the time that this package takes to import.

    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(span, function.__func__, names, arguments))  # type: ignore
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"tracebpf.span decorates functions and methods, and not {function!r}")
    names = names or (getattr(function, "__qualname__", type(function).__qualname__),)
    around = around_call
    if inspect.iscoroutinefunction(function):
        around = around_coroutine
    elif inspect.isgeneratorfunction(function):
        around = around_generator
    elif inspect.isasyncgenfunction(function):
        around = around_async_generator
    new_span = functools.partial(span, *names, **(arguments or {}))
    wrapper = functools.wraps(function)(around(function, new_span))
    # Such as cache_clear() of what lru_cache makes.
    for name, method in vars(type(function)).items():
        if not name.startswith("_") and callable(method):
            setattr(wrapper, name, getattr(function, name))
    if around is around_generator and isinstance(function, FunctionType):
        if function.__code__.co_flags & inspect.CO_ITERABLE_COROUTINE:
            return coroutine(wrapper)
    return wrapper


def take_function(span: Function, function: Function) -> object:
    """span(function) is a decorator with no parentheses, unless `with` is about to enter it."""
    if is_entered_next(sys._getframe(1)):
        return span(
            function.__qualname__ if isinstance(function, FunctionType) else function, group=""
        )
    return decorate(span, function, (), None)
