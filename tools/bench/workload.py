"""The driver's side of programs/workload.h."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .child import Child, Word

SPAN_NAME = "handle_request"
REST = 0.1


@dataclass(frozen=True)
class Firing:
    markers: int
    nanoseconds: int
    reference: int = 1  # as in programs/reference.h

    @property
    def cost(self) -> float:
        return self.nanoseconds / self.markers

    @property
    def rate(self) -> float:
        return 1e9 / self.cost


@contextmanager
def started(*command: Word) -> Iterator[Child]:
    """A workload that is ready to be attached to, and has fired nothing."""
    with Child(*command) as workload:
        workload.expect("ready")
        yield workload
        workload.finish()


def fire(workload: Child, bursts: int = 1) -> Firing:
    """Gives the last burst. A rest before each lets a tracer empty its buffers."""
    for burst in range(bursts):
        time.sleep(REST if burst else 0)
        workload.send_line()
        fired = Firing(*map(int, workload.expect("done ", burst).split()))
    return fired


def run(*command: Word, bursts: int = 1) -> Firing:
    with started(*command) as workload:
        return fire(workload, bursts)
