"""The driver's side of programs/workload.h."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .child import Child, Word

SPAN_NAME = "handle_request"


@dataclass(frozen=True)
class Firing:
    markers: int
    nanoseconds: int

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


def fire(workload: Child) -> Firing:
    workload.send_line()
    return Firing(*map(int, workload.expect("done ").split()))


def run(*command: Word) -> Firing:
    with started(*command) as workload:
        return fire(workload)
