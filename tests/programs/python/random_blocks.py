"""Runs seeded random functions, and checks what the package reads off their `with` blocks."""
import random
import sys

from tracebpf import _bytecode as bytecode

AWAITS, YIELDS = bytecode.BLOCK_AWAITS, bytecode.BLOCK_YIELDS
KINDS = [
    ("def", []),
    ("def", [("yield", YIELDS), ("yield from [1]", YIELDS)]),
    ("async def", [("await Pause()", AWAITS), ("async with Pause(): pass", AWAITS)]),
    ("async def", [("await Pause()", AWAITS), ("yield", YIELDS)]),
]
checked = 0


class Pause:
    def __await__(self):
        yield

    def __aenter__(self, *_):
        return self

    __aexit__ = __aenter__


class Check:
    def __init__(self, bits):
        self.bits = bits

    def __enter__(self):
        global checked
        frame = sys._getframe(1)
        found = bytecode.place(frame.f_code, frame.f_lasti)
        assert found & (bytecode.STARTS_WITH_BLOCK | AWAITS | YIELDS) == self.bits, source
        checked += 1

    def __exit__(self, *_):
        pass


def block(depth, suspensions):
    """Gives lines, and how they can be suspended."""
    lines, bits = [], 0
    for _ in range(random.randint(1, 3)):
        if not depth or random.random() < 0.3:
            long = "; ".join(["x = len([])"] * 40)
            plain = [("pass", 0), ("Check(0).__enter__()", 0), (long, 0)]
            line, own = random.choice(2 * plain + suspensions)
            lines.append(line)
        else:
            inner, own = block(depth - 1, suspensions)
            check = f"Check({own | bytecode.STARTS_WITH_BLOCK})"
            before, after = random.choice([
                ([f"with {check}:"], []), ([f"with {check} as x, {check}:"], []),
                (["for _ in range(1):"], []), (["try:"], ["finally:", " x = 1"]),
                (["try:", " 1 / 0", "except ZeroDivisionError:"], []),
                (["try:", " x = 1", "finally:"], [])])
            lines += [*before, *(" " + line for line in inner), *after]
        bits |= own
    return lines, bits


def run(made):
    while hasattr(made, "asend"):
        try:
            run(made.asend(None))
        except StopAsyncIteration:
            return
    for _ in made.__await__() if hasattr(made, "__await__") else made or ():
        pass


for seed in range(200):
    random.seed(seed)
    keyword, suspensions = KINDS[seed % len(KINDS)]
    source = "\n ".join([f"{keyword} function():", *block(3, suspensions)[0]])
    exec(source)
    run(globals()["function"]())
print(checked)
