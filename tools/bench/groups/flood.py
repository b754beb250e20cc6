"""Two threads firing flat out, to Chrome JSON with default settings."""

from collections.abc import Iterator

from ..settings import Settings
from ..table import Row, none_of, note
from ..tracer import trace


def measure(settings: Settings) -> Iterator[Row]:
    milliseconds = settings.pick(10_000, quick=500)
    flood = trace(settings, "flood", milliseconds, 2)
    yield none_of(f"two threads flat out for {milliseconds / 1000:g} s, events lost", flood.lost)
    yield note("  events a second", flood.fired.rate)
    yield note("  tracer CPU time an event", flood.cpu_ms * 1e6 / max(flood.events, 1), "ns")
