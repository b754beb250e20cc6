"""LTTng-UST recording each marker's thread, time and name, under a private session daemon."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..child import TIMEOUT, Child, Word, check_count, output_of
from ..settings import Settings, scratch
from ..workload import SPAN_NAME, run

END_TAG = b"EEEEEEEE"
# Root's daemon ignores LTTNG_HOME for its sockets, and listens on a TCP port for agents.
ISOLATED = ["unshare", "--mount", "--net", "sh", "-ec"]
DAEMON = """
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm
exec lttng-sessiond --no-kernel --sig-parent
"""
SET_UP = [
    "enable-channel --userspace --subbuf-size 4M --num-subbuf 8 spans",
    "add-context --userspace --channel spans --type vtid",
    "enable-event --userspace --channel spans bench:*",
    "start",
]


@contextmanager
def daemon(home: Path) -> Iterator[list[Word]]:
    """Gives the words that make a command use this daemon."""
    environment = ["env", f"LTTNG_HOME={home}"]
    ready = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: ready.set())
    with Child(*environment, *ISOLATED, DAEMON) as child:
        if not ready.wait(TIMEOUT):
            child.finish()
            raise child.failure("never became ready")
        yield [*environment, "nsenter", "--target", child.pid, "--mount", "--net"]


def count_events(trace: Path) -> int:
    streams = (file.read_bytes() for file in trace.rglob("spans_*") if file.suffix != ".idx")
    return sum(data.count(SPAN_NAME.encode()) + data.count(END_TAG) for data in streams)


def cost(settings: Settings, pairs: int, bursts: int = 1) -> float:
    with scratch() as folder, daemon(folder) as inside:
        lttng = [*inside, "lttng", "--no-sessiond"]
        output_of(*lttng, "create", "bench", "--output", folder / "trace")
        for command in SET_UP:
            output_of(*lttng, *command.split())
        fired = run(*inside, settings.program("lttng_loop"), pairs, bursts=bursts)
        discarded = "discarded" in output_of(*lttng, "destroy")
        # The padding of a packet can hold a few old events, from a buffer that was reused.
        counted = min(count_events(folder / "trace"), bursts * fired.markers)
        check_count("events from LTTng", 0 if discarded else counted, bursts * fired.markers)
    return fired.cost
