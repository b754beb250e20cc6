"""-a over 200 processes and 10,000 threads, against a tenth of that load."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from ..child import Failure, check_count, output_of
from ..settings import Settings
from ..table import Row, at_most, figure, none_of, note
from ..tracer import record
from ..workload import started

PROCESSES = 200
THREADS_EACH = 50
RATE_EACH = 1000
# A crowd that falls behind its schedule would make losing nothing too easy.
LEAST_RATE = 0.95 * PROCESSES * RATE_EACH
# -a must see only our own processes, and none may outlive the run.
NAMESPACE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]

Figures = dict[str, float]


def trace_crowd(settings: Settings, processes: int) -> Figures:
    if os.getpid() != 1:
        raise Failure("-a needs a PID namespace of its own")
    load = [processes, THREADS_EACH, processes * RATE_EACH, settings.pick(20, quick=2)]
    with started(settings.program("crowd"), *load) as crowd:
        run = record(settings, crowd, "-a")
    if not run.lost:
        check_count("processes seen", run.processes, processes)
        check_count("threads seen", run.threads, processes * THREADS_EACH)
    return {
        "attach": run.start_ms,
        "cpu": run.cpu_ms,
        "memory": run.mebibytes,
        "lost": run.lost,
        "rate": run.fired.rate,
    }


def in_namespace(settings: Settings, processes: int) -> Figures:
    this_module = [sys.executable, "-B", "-m", __name__]
    output = output_of(*NAMESPACE, *this_module, settings.build, int(settings.quick), processes)
    figures: Figures = json.loads(output)
    return figures


def medians(runs: tuple[Figures, ...]) -> Figures:
    return {key: median(run[key] for run in runs) for key in runs[0]}


def measure(settings: Settings) -> Iterator[Row]:
    rounds = [
        (in_namespace(settings, PROCESSES // 10), in_namespace(settings, PROCESSES))
        for _ in range(settings.pick(3, quick=1))
    ]
    tenth, full = map(medians, zip(*rounds))
    rate = full["rate"]
    yield at_most("200 processes and 10,000 threads, attach", full["attach"] / 1000, 2, "s")
    yield none_of("  events lost", sum(int(run["lost"]) for pair in rounds for run in pair))
    yield Row("  events a second", figure(rate, ""), "200,000, within 5%", rate >= LEAST_RATE)
    yield note("  tracer CPU time", full["cpu"], "ms")
    yield note("  tracer memory beside the ring", full["memory"], "MiB")
    for key, label in (("attach", "attach time"), ("cpu", "CPU time"), ("memory", "memory")):
        yield at_most(f"  {label} against a tenth of the load", full[key] / tenth[key], 10, "x")


if __name__ == "__main__":
    build, quick, count = sys.argv[1:]
    print(json.dumps(trace_crowd(Settings(Path(build), quick == "1"), int(count))))
