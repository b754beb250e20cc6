"""How long it takes to attach to, and to leave, a binary with 10,000 markers."""

from collections.abc import Iterator
from statistics import median

from ..settings import Settings
from ..table import Row, under
from ..tracer import trace


def measure(settings: Settings) -> Iterator[Row]:
    runs = [trace(settings, "many_markers").whole() for _ in range(settings.pick(15, quick=3))]
    yield under("10,000 markers, start to `Tracing `", median(r.start_ms for r in runs), 150, "ms")
    yield under("10,000 markers, SIGINT to exit", median(r.stop_ms for r in runs), 150, "ms")
