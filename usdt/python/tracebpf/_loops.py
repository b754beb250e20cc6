"""Tells the extension when an asyncio task starts and stops running.

Every loop starts each step of a task through call_soon(). While a tracer is attached, that
attribute is a method that wraps the step. At other times it is the loop's own method.
"""

from __future__ import annotations

import sys
from types import MethodType
from typing import Any, Callable

Function = Callable[..., Any]


def current_task() -> object:
    """None outside any loop, and False in a loop's callback."""
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    return (asyncio.current_task(loop) or False) if asyncio and loop is not None else None


class Hook:
    """Waits among the import system's finders for asyncio, which is too slow to import for this."""

    def __init__(self, switch: type, run_step: Function) -> None:
        self.switch, self.run_step = switch, run_step
        self.is_done = False

    def find_spec(self, name: str, *_: object) -> None:
        if not self.is_done and name.startswith("asyncio."):
            self.look()

    def look(self) -> None:
        base: Any = getattr(sys.modules.get("asyncio.events"), "AbstractEventLoop", None)
        if base is None:
            return
        self.is_done = True

        def init_subclass(loop_class: type, /, **keywords: object) -> None:
            super(base, loop_class).__init_subclass__(**keywords)  # type: ignore
            self.wrap(loop_class, base)

        base.__init_subclass__ = classmethod(init_subclass)
        existing = base.__subclasses__()
        for loop_class in existing:
            existing += [one for one in loop_class.__subclasses__() if one not in existing]
            self.wrap(loop_class, base)

    def wrap(self, loop_class: type, base: type) -> None:
        run_step = self.run_step
        owner = next(owner for owner in loop_class.__mro__ if "call_soon" in vars(owner))
        original = vars(owner)["call_soon"]
        # uvloop inherits its method from a class that is no loop to asyncio, and cannot be changed.
        if owner is not loop_class and issubclass(owner, base) or not hasattr(original, "__get__"):
            return

        def call_soon(loop: object, callback: Any, *arguments: object, **keywords: object) -> Any:
            task = callback.__self__ if hasattr(type(callback), "__self__") else None
            is_wrapped = type(callback) is MethodType and callback.__func__ is run_step
            if hasattr(type(task), "get_coro") and not is_wrapped:
                # Bound to the task, since that is how asyncio's debug mode names a slow step.
                callback, arguments = MethodType(run_step, task), (callback, *arguments)
            handle = original.__get__(loop, type(loop))(callback, *arguments, **keywords)
            # In debug mode a handle says where it was made, which is not here.
            made_at = getattr(handle, "_source_traceback", None)
            if type(made_at).__name__ == "StackSummary" and made_at and made_at[-1][0] == __file__:
                del made_at[-1]
            return handle

        setattr(loop_class, "call_soon", self.switch(original, call_soon))


def install(switch: type, run_step: Function) -> None:
    hook = Hook(switch, run_step)
    hook.look()
    if not hook.is_done:
        sys.meta_path.insert(0, hook)
