"""A model of big machines, from the time for which the ring's lock is held and the drain's cost.

Markers fire on every CPU at once, but pass through the lock and the drain one by one. A mode
saturates at the lower of those two rates, which 16 CPUs can reach already.
"""

import re
import time
from collections.abc import Iterator
from statistics import median

from ..child import Child, Word, check_count
from ..rounds import interleaved
from ..settings import Settings, scratch
from ..table import Row, at_least, figure, note
from ..workload import REST, Firing, fire, run, started
from .watching import cpu_nanoseconds

MACHINES = 16, 64, 256
# A thread with --fast sends a lease and a position record for each block of 64 KiB.
RECORDS_A_FAST_MARKER = 3 / (65536 / 24)
RECORDER = ["--flight", "1s", "--trigger", "span_request>1m", "-o", "{}/t.tbpf", "-o", "{}/t.prom"]
MODES = {
    "JSON": ["-o", "{}/t.json"],
    "a capture": ["-o", "{}/t.tbpf"],
    "--flight and metrics": RECORDER,
    "the same with --why": ["--why", *RECORDER],
    "--fast, a capture": ["--fast", "-o", "{}/t.tbpf"],
    "--fast, --flight and metrics": ["--fast", *RECORDER],
}


def drain_cost(settings: Settings, mode: list[str]) -> float:
    """Of an event, to the tracer. A first burst warms it up."""
    bursts = settings.pick(4, quick=1)
    # Yielding would add a context switch to each marker of --why, and --fast reads by blocks.
    program, size = ("service", 4000) if mode[0] in ("--why", "--fast") else ("interleaved", 400)
    with scratch() as folder, started(settings.program(program), size) as workload:
        arguments: list[Word] = [word.format(folder) for word in mode]
        with Child(settings.build / "tracebpf", *arguments, "-p", workload.pid) as tracer:
            tracer.expect("Tracing ")
            fired = [fire(workload)]
            time.sleep(REST)
            before = cpu_nanoseconds(tracer.pid)
            for burst in range(1, bursts + 1):
                workload.send_line()
                fired.append(Firing(*map(int, workload.expect("done ", burst).split())))
                time.sleep(REST)
            used = cpu_nanoseconds(tracer.pid) - before
            tracer.interrupt()
            events = re.search(r"from ([\d,]+) events", tracer.finish())
    markers = sum(one.markers for one in fired)
    check_count("events recorded", int(events[1].replace(",", "")) if events else 0, markers)
    return used / (markers - fired[0].markers)


def measure(settings: Settings) -> Iterator[Row]:
    rounds = settings.pick(5, quick=1)
    length = settings.pick(500, quick=50)
    lock = interleaved(
        rounds,
        {
            "alone": lambda: run(settings.program("ring_lock"), length, 1).cost,
            "contended": lambda: run(settings.program("ring_lock"), length, 2).cost,
        },
    )
    yield note("the ring's lock is held for at most", lock["alone"], "ns")
    yield note("  with two CPUs contending, and handing it over", lock["contended"], "ns")
    for name, mode in MODES.items():
        drain = median(drain_cost(settings, mode) for _ in range(rounds))
        held = max(lock.values()) * (RECORDS_A_FAST_MARKER if "--fast" in mode else 1)
        yield note(f"{name}: the drain's cost for an event", drain, "ns")
        yield at_least("  the lock's rate against the drain's", drain / held, 1, "x")
        for cpus in MACHINES:
            rate = 1e9 / max(drain, held)
            measured = f"{figure(rate / 1e6, 'M')}, {figure(rate / cpus / 1e3, 'k')} a CPU"
            yield Row(f"  modelled events a second on {cpus} CPUs", measured)
