"""The tracer's memory under a flood, and whether it grows with the length of the trace."""

from collections.abc import Iterator

from ..rounds import interleaved
from ..settings import Settings
from ..table import Row, at_most, under
from ..tracer import trace


def measure(settings: Settings) -> Iterator[Row]:
    milliseconds = settings.pick(1000, quick=100)
    size = interleaved(
        settings.pick(3, quick=1),
        {
            "short": lambda: trace(settings, "flood", milliseconds, 2).whole().mebibytes,
            "long": lambda: trace(settings, "flood", 10 * milliseconds, 2).whole().mebibytes,
        },
    )
    short, long = size["short"], size["long"]
    yield under(f"tracer memory beside the ring, {milliseconds / 1000:g} s flood", short, 64, "MiB")
    yield under("  at ten times the length", long, 64, "MiB")
    yield at_most("  difference", abs(long - short), max(short / 10, 2), "MiB")
