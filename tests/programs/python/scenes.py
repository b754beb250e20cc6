"""Usage: scenes.py SCENE [ARGUMENT...]. Each is a function here; test_python.py has the results."""
import asyncio
import contextlib
import enum
import functools
import gc
import inspect
import os
import pathlib
import pickle
import re
import signal
import sys
import threading
import time

import tracebpf
from tracebpf import span


def burn(milliseconds):
    until = time.thread_time() + milliseconds / 1000
    while time.thread_time() < until:
        pass


def leaf(name="leaf", **arguments):
    with span(name, **arguments):
        pass


def in_thread(function, name=None):
    thread = threading.Thread(target=function, name=name)
    thread.start()
    thread.join()


def ask():
    """Waits for the test."""
    print(os.getpid(), flush=True)
    return sys.stdin.readline()


def warm_up():
    """Under --fast, fires markers until some have been written to the pool."""
    def resident_kib():
        maps = pathlib.Path("/proc/self/smaps").read_text()
        return sum(map(int, re.findall(r"(?s)/dev/zero.*?Rss: +(\d+)", maps)))

    while os.environ.get("PUPPET_WARM_UP_MS") and resident_kib() < 48:
        for _ in range(20):
            leaf("warm up")


@contextlib.contextmanager
def timed(name):
    with span(name):
        yield


@contextlib.asynccontextmanager
async def timed_async(name):
    with span(name):
        yield


class Timer:
    def __enter__(self):
        self.span = span("class").__enter__()

    def __exit__(self, *exception):
        self.span.__exit__(*exception)


def blocks():
    with span("outer", group="io", name="n", id=7):
        leaf()
        tracebpf.annotate(rows=3)
        with timed("generator"), Timer():
            leaf()
        with contextlib.ExitStack() as stack:
            stack.enter_context(span("stack"))
            leaf()
    with contextlib.suppress(KeyError), span("fails"), span():
        raise KeyError
    in_thread(lambda: leaf("threaded"), "a worker with a long name")
    shared = span("shared")
    with shared, shared:
        leaf()


def markers():
    with span("work"):
        tracebpf.instant("point", size=1)
        tracebpf.log("a line")
        tracebpf.counter("whole", 2**40)
        tracebpf.counter("real", 0.5)
        tracebpf.counter("other", "text")
        tracebpf.flow_out("job 1")
        tracebpf.async_begin("numbered", 5)
        tracebpf.async_begin("keyed", ("a", 1))
    with span("later"):
        tracebpf.flow_in("job 1")
    tracebpf.async_end("keyed", ("a", 1))
    tracebpf.async_end("numbered", 5)
    tracebpf.pause()
    leaf("paused")
    tracebpf.resume()
    tracebpf.snapshot("a reason")


def values():
    class Broken:
        def __str__(self):
            raise OSError

    class Marked:
        def __str__(self):
            leaf("from a value", value=self)
            return "marked"

    class Interrupted:
        def __str__(self):
            raise KeyboardInterrupt

    looped = []
    looped.append(looped)
    for index, value in enumerate([
            -2**63, 2**63, 1.5, True, None, "é\0\ud800", b"\xff", pathlib.Path("/a"), looped,
            enum.Enum("Colour", "RED").RED, Broken(), Marked(), "x" * 10**7, [0] * 10**6, leaf]):
        with span(value):
            tracebpf.annotate(index=index, value=value)
    try:
        leaf("interrupted", value=Interrupted())
    except KeyboardInterrupt:
        leaf("after")


def decorators():
    @span
    def bare(value):
        """Kept."""
        return value

    @span("pair", kind="generator")
    def pair():
        leaf()
        return (yield 1)

    @span()
    async def coroutine():
        await asyncio.sleep(0)
        leaf()
        return 2

    @span("stream")
    async def stream():
        try:
            leaf()
            yield (yield 3)
        except KeyError:
            yield "caught"
        finally:
            leaf("closed")

    class Shape:
        @span("method")
        def method(self):
            return self

        @span("static")
        @staticmethod
        def static():
            return 4

    async def main():
        assert await coroutine() == 2
        items = stream()
        assert [await items.asend(None), await items.asend("sent")] == [3, "sent"]
        assert await items.athrow(KeyError()) == "caught"
        await items.aclose()

    assert (bare(5), bare.__doc__, str(inspect.signature(bare))) == (5, "Kept.", "(value)")
    assert pickle.loads(pickle.dumps(pickled)) is pickled
    assert inspect.isgeneratorfunction(pair) and inspect.iscoroutinefunction(coroutine)
    assert inspect.isasyncgenfunction(stream) and list(pair()) == [1]
    shape = Shape()
    assert (shape.method(), shape.static()) == (shape, 4)
    asyncio.run(main())


@span
def pickled():
    pass


def generators():
    def produce(name):
        with span(name):
            for _ in range(2):
                with span("item"):
                    leaf()
                tracebpf.annotate(of=name)
                yield

    with span("consume"):
        first, second = produce("first"), produce("second")
        for _ in zip(first, second):
            leaf("use")
        leaf("between")
        list(second)
    moved = produce("moved")
    next(moved)
    in_thread(lambda: list(moved))
    cycle = [produce("dropped")]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    gc.collect()
    leaf("last")


def by_hand():
    first, second = span("first").__enter__(), span("second").__enter__()
    first.__exit__(None, None, None)
    leaf()
    in_thread(lambda: second.__exit__(None, None, None))
    leaf("free")
    first, second = Timer(), Timer()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    span("forgotten").__enter__()
    leaf("last")


def tasks(loop="asyncio"):
    """Two requests overlap. `short` begins first, so on one stack it would get the later end."""
    shared = span("shared")

    async def child():
        with span("child"):
            await asyncio.sleep(0)
            burn(5)

    async def request(name, cpu, turn, next_turn):
        with span(name, id=cpu), shared:
            burn(cpu)
            await turn.wait()
            leaf()
            async with timed_async("wrapped"):
                await asyncio.gather(asyncio.create_task(child(), name=f"child of {name}"))
            await asyncio.to_thread(leaf, "threaded")
            tracebpf.annotate(of=name)
            burn(cpu)
        next_turn.set()

    async def cancelled():
        with span("cancelled"):
            await asyncio.Event().wait()

    async def main():
        turns = [asyncio.Event() for _ in range(3)]
        victim = asyncio.create_task(cancelled())
        both = [asyncio.create_task(request("short", 10, *turns[:2]), name="one"),
                asyncio.create_task(request("long", 30, *turns[1:]), name="two")]
        await asyncio.sleep(0)
        turns[0].set()
        await asyncio.gather(*both)
        victim.cancel()
        await asyncio.wait([victim])

    __import__(loop).run(main())


def shared_by_hand():
    shared = span("shared")

    def enter(stack):
        stack.enter_context(shared)

    async def use(name, turns):
        with contextlib.ExitStack() as stack:
            enter(stack)
            tracebpf.annotate(of=name)
            for _ in range(turns):
                await asyncio.sleep(0)

    async def main():
        await asyncio.gather(use("short", 1), use("long", 2))

    asyncio.run(main())


def eager():
    async def child():
        leaf()

    async def request():
        with span("request"):
            await asyncio.sleep(0)
            await asyncio.create_task(child())

    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        with span("server"):
            await asyncio.create_task(request())

    asyncio.run(main())


def undisturbed():
    """What a program does with signals and with its loop is as without the package."""
    class Slow:
        def __repr__(self):
            signal.raise_signal(signal.SIGALRM)

    class Strict:
        __getattr__ = {}.__getitem__

        def method(self):
            pass

    def time_out(*arguments):
        raise TimeoutError

    signal.signal(signal.SIGALRM, time_out)
    for value in Slow(), [Slow()]:
        with contextlib.suppress(TimeoutError):
            leaf(value=value)
            assert not tracebpf.enabled()
    mixin = type("Mixin", (asyncio.AbstractEventLoop,), {})
    with contextlib.closing(type("Loop", (mixin, asyncio.SelectorEventLoop), {})()) as loop:
        loop.set_debug(True)
        handle = loop.call_soon(Strict().method)
        assert type(handle) is asyncio.Handle and f"created at {__file__}" in repr(handle)
    from unittest import mock
    mock.create_autospec(asyncio.BaseEventLoop, instance=True).call_soon(print)
    cached = span(functools.lru_cache(lambda value: 42))
    assert cached(len) == 42 and cached.cache_info().misses == 1


def greenlets():
    from greenlet import greenlet

    def work(name, other):
        with span(name):
            other().switch()
            leaf(f"in {name}")

    first = greenlet(lambda: work("first", lambda: second))
    second = greenlet(lambda: work("second", lambda: first))
    first.switch()
    leaf("between")
    second.switch()


def serve():
    """A request for each line of input, inside spans that began before."""
    async def main():
        with span("main"):
            while await asyncio.to_thread(ask):
                with span("request"):
                    await asyncio.sleep(0)
                    leaf()

    with span("process"):
        asyncio.run(main())


def contended():
    """Every tenth request waits for a lock."""
    lock = threading.Lock()

    def flush(is_held):
        with lock, span("flush"):
            is_held.set()
            time.sleep(0.15)

    async def main():
        for number in range(20):
            if number % 10 == 9:
                is_held = threading.Event()
                threading.Thread(target=flush, args=[is_held], name="flusher").start()
                is_held.wait()
            with span("request", id=number):
                await asyncio.sleep(0)
                with span("load"), lock:
                    burn(0.5)

    asyncio.run(main())


def several(*names):
    for name in names:
        globals()[name]()


def steady():
    """Memory stays flat, also as tasks start their successors inside their spans."""
    async def relay(left, done):
        with span("relay", left=left, path=pathlib.Path("a")):
            await asyncio.sleep(0)
            if left:
                asyncio.create_task(relay(left - 1, done))
            else:
                done.set_result(blocks_in_use())

    def blocks_in_use():
        sys._clear_type_cache()
        gc.collect()
        return sys.getallocatedblocks()

    async def run_relay(length):
        done = asyncio.get_running_loop().create_future()
        asyncio.create_task(relay(length, done))
        return await done

    def repeat(times):
        for _ in range(times):
            several("blocks", "markers", "decorators", "by_hand")
        return asyncio.run(run_relay(10 * times))

    gc.freeze()
    before = repeat(50)
    growth = repeat(300) - before
    assert growth < 200, growth


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def calls():
    def count():
        yield from range(2)

    def fail():
        raise KeyError

    async def task():
        with span("request"):
            await asyncio.sleep(0)
            tracebpf.annotate(rows=1)

    fibonacci(3)
    list(count())
    with contextlib.suppress(KeyError):
        fail()
    with timed("wrapped"):
        leaf()
    in_thread(leaf, "worker")
    asyncio.run(task())
    if not os.fork():
        fibonacci(0)
        os._exit(0)
    os.wait()


def watched():
    """After each line of input, waits until monitoring is on or off, and makes 15 calls."""
    tracebpf.trace_functions(include=__name__)
    while line := ask():
        while bool(sys.monitoring.get_events(4)) != (line == "on\n"):
            os.sched_yield()
        fibonacci(5)


if __name__ == "__main__":
    warm_up()
    globals()[sys.argv[1]](*sys.argv[2:])
