"""Usage: loop.py COUNT FUNCTION. It talks to the driver as workload.h describes."""

import ast
import asyncio
import sys
import time
from contextlib import nullcontext
from pathlib import Path

TREE = ast.parse(Path(ast.__file__).read_bytes())


def null(count: int) -> None:
    for _ in range(count):
        with nullcontext("handle_request"):
            pass


def named(count: int) -> None:
    from tracebpf import span

    for _ in range(count):
        with span("handle_request"):
            pass


def with_argument(count: int) -> None:
    from tracebpf import span

    for number in range(count):
        with span("handle_request", id=number):
            pass


def steps(count: int) -> None:
    async def task() -> None:
        for _ in range(count):
            await asyncio.sleep(0)

    asyncio.run(task())


def steps_with_package(count: int) -> None:
    __import__("tracebpf")
    steps(count)


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def unparse(count: int) -> None:
    for _ in range(count):
        ast.unparse(TREE)


def main(count: int, name: str) -> None:
    globals()[name](1)
    print("ready", flush=True)
    while sys.stdin.readline():
        begin = time.monotonic_ns()
        globals()[name](count)
        print("done", count, time.monotonic_ns() - begin, flush=True)


main(int(sys.argv[1]), sys.argv[2])
