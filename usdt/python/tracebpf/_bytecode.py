"""Finds out from its code whether a span can be suspended, which decides how it is recorded."""

from __future__ import annotations

import dis
import sys
from functools import cached_property
from types import CodeType, FrameType
from typing import Any

# What place() returns. native/place.c has the same bits.
STARTS_WITH_BLOCK = 1
BLOCK_AWAITS = 2
BLOCK_YIELDS = 4
IN_GENERATOR = 8
IN_COROUTINE = 16
IN_WRAPPER = 32
IN_EXIT_STACK = 64

CODE_FLAGS = {name: bit for bit, name in dis.COMPILER_FLAG_NAMES.items()}
GENERATORS = CODE_FLAGS["GENERATOR"] | CODE_FLAGS["ASYNC_GENERATOR"]
COROUTINES = CODE_FLAGS["COROUTINE"] | CODE_FLAGS["ASYNC_GENERATOR"]
# These enter a context manager on behalf of their caller.
WRAPPERS = {
    "__enter__": IN_WRAPPER,
    "__aenter__": IN_WRAPPER,
    "enter_async_context": IN_WRAPPER,
    "enter_context": IN_WRAPPER | IN_EXIT_STACK,
}
# The operations that call __enter__: from 3.11, and from 3.14.
ENTERS = "BEFORE_WITH", "CALL"


class Listing:
    """A function's operations, by index. A full disassembly would be slow for a first span."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.opcodes = code.co_code[::2]

    @cached_property
    def entries(self) -> Any:
        return getattr(dis.Bytecode(self.code), "exception_entries", ())

    def name(self, index: int) -> str:
        return dis.opname[self.opcodes[index]] if 0 <= index < len(self.opcodes) else ""

    def skip(self, index: int, step: int, *names: str) -> int:
        while self.name(index) in ("CACHE", "EXTENDED_ARG", *names):
            index += step
        return index

    def suspensions(self) -> list[int]:
        wanted = {dis.opmap["YIELD_VALUE"], dis.opmap.get("YIELD_FROM")}
        opcodes = self.opcodes if self.code.co_flags & (GENERATORS | COROUTINES) else b""
        return [index for index, opcode in enumerate(opcodes) if opcode in wanted]

    def handlers(self, index: int) -> list[int]:
        """Those that an exception there would pass through, from the innermost. From 3.11."""
        found: list[int] = []
        while entry := next((e for e in self.entries if e.start <= 2 * index < e.end), None):
            index = entry.target // 2
            if index in found:
                break
            found.append(index)
        return found

    def jump(self, index: int) -> int:
        """How many operations a relative jump passes over. Before 3.11."""
        distance = self.code.co_code[2 * index + 1]
        for shift in range(1, 4):
            if self.name(index - shift) != "EXTENDED_ARG":
                break
            distance |= self.code.co_code[2 * (index - shift) + 1] << 8 * shift
        return distance if sys.version_info >= (3, 10) else distance // 2

    def suspensions_in_block(self, start: int) -> list[int] | None:
        """The yields and awaits in the `with` block that an operation starts, if it does."""
        if self.name(start) == "SETUP_WITH":
            return [at for at in self.suspensions() if start < at <= start + self.jump(start)]
        inside = self.handlers(self.skip(start + 1, 1))[:1]
        if not inside or inside[0] in self.handlers(start) or self.name(start) not in ENTERS:
            return None
        if self.name(inside[0] + 1) != "WITH_EXCEPT_START":
            return None
        return [at for at in self.suspensions() if inside[0] in self.handlers(at)]

    def delegates(self, index: int) -> bool:
        """Whether a suspension is an `await` or a `yield from`."""
        return self.name(index) == "YIELD_FROM" or self.name(self.skip(index - 1, -1)) == "SEND"


def place(code: CodeType, offset: int) -> int:
    """Describes the operation at which a function has led to a span's __enter__."""
    listing = Listing(code)
    # A frame's offset may be at the prefix of an operation, or in the cache that follows it.
    step = 1 if listing.name(offset // 2) == "EXTENDED_ARG" else -1
    suspensions = listing.suspensions_in_block(listing.skip(offset // 2, step))
    bits = 0 if suspensions is None else STARTS_WITH_BLOCK
    for index in suspensions or ():
        awaits = code.co_flags & COROUTINES and listing.delegates(index)
        bits |= BLOCK_AWAITS if awaits else BLOCK_YIELDS
    bits |= IN_GENERATOR if code.co_flags & GENERATORS else 0
    bits |= IN_COROUTINE if code.co_flags & COROUTINES else 0
    return bits | WRAPPERS.get(code.co_name, 0)


def is_entered_next(frame: FrameType) -> bool:
    """Whether the call that a frame is making is the subject of a `with` statement."""
    listing = Listing(frame.f_code)
    following = listing.name(listing.skip(frame.f_lasti // 2 + 1, 1, "COPY"))
    return following in ("SETUP_WITH", "BEFORE_WITH", "LOAD_SPECIAL")
