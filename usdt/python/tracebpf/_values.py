"""Turns any value into what a marker can carry. The extension does the commonest itself."""

from __future__ import annotations

import numbers
import reprlib
from enum import Enum
from types import TracebackType

# The tracer reads no more than this of a name, and less of other text.
MAX_CHARACTERS = 4096


class Brief(reprlib.Repr):
    def repr_instance(self, value: object, level: int) -> str:
        """The base class would catch every exception."""
        return repr(value)[: self.maxother]


BRIEF = Brief()
BRIEF.maxlevel = 2
BRIEF.maxlist = BRIEF.maxtuple = BRIEF.maxdict = BRIEF.maxset = BRIEF.maxfrozenset = 16
BRIEF.maxstring = BRIEF.maxother = 128


def is_from_signal(traceback: TracebackType | None) -> bool:
    """Whether a signal's handler raised it, as for a timeout, so that it is the program's to catch.

    Python runs a handler between any two operations, and passes it the frame that it interrupts.
    """
    while traceback and traceback.tb_next:
        caller, traceback = traceback.tb_frame, traceback.tb_next
        for local in traceback.tb_frame.f_locals.values():
            if local is caller or type(local) is tuple and local and local[-1] is caller:
                return True
    return False


def describe(value: object) -> str:
    if isinstance(value, (bytes, bytearray)):
        return value[:MAX_CHARACTERS].decode(errors="backslashreplace")
    if type(value) in (list, tuple, dict, set, frozenset):
        return BRIEF.repr(value)
    return str(value)


def text(value: object) -> bytes:
    """UTF-8 with no NUL."""
    try:
        start = describe(value)[:MAX_CHARACTERS]
    except Exception as error:
        if is_from_signal(error.__traceback__):
            raise
        start = f"<{type(value).__name__}>"
    return start.replace("\0", "\\x00").encode(errors="backslashreplace")


def argument(value: object) -> int | float | bytes:
    """A number if it is one that fits, such as NumPy's, and otherwise text."""
    try:
        if isinstance(value, (bool, Enum)):
            return text(value)
        if isinstance(value, numbers.Integral):
            return int(value) if -(2**63) <= int(value) < 2**63 else text(value)
        if isinstance(value, numbers.Real):
            return float(value)
    except Exception as error:
        if is_from_signal(error.__traceback__):
            raise
    return text(value)
