"""pgbench -S under the postgres preset, and under a bpftrace script that records the same."""

import json
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from ..child import Child, Failure, Word, check_count, output_of
from ..peers.bpftrace import ATTACHED, ENVIRONMENT
from ..rounds import interleaved
from ..settings import Settings, scratch
from ..table import Row, at_least, note, under

ROOT = Path(__file__).resolve().parents[3]
PROBE = re.compile(r"(\w+__\w+)(?:\(((?:[^()]|\([^()]*\))*)\))?")
VALUE = re.compile(r"str\(arg\d\)|arg[0-5]\b")
# bpftrace can read neither a seventh argument, nor this probe's symbol-relative ones.
UNREADABLE = {"checkpoint__done"}
SETUP_QUERIES = 2


def equivalent_script(program: Path) -> str:
    """A clause for each probe of the preset, which prints its thread, time and values."""
    lines = (ROOT / "loader/probes/presets/postgres.spans").read_text().splitlines()
    clauses = []
    for probe, bindings in PROBE.findall(" ".join(x for x in lines if not x.startswith("#"))):
        values = [] if probe in UNREADABLE else VALUE.findall(bindings)
        formats = "".join(" %s" if value.startswith("str") else " %d" for value in values)
        printed = ", ".join([f'"%d %llu {probe}{formats}\\n"', "tid", "nsecs", *values])
        clauses.append(f"usdt:{program}:postgresql:{probe} {{ printf({printed}); }}")
    return "\n".join(clauses)


@dataclass
class Trials:
    settings: Settings
    folder: Path
    pid: int
    queries: int
    clients: int
    stops: dict[str, list[float]] = field(default_factory=dict)

    def pgbench(self, *options: Word) -> str:
        client: list[Word] = [self.folder / "bin/pgbench", "-h", self.folder / "data"]
        return output_of(*client, "-U", "root", *options, "postgres")

    def untraced(self) -> float:
        load: list[Word] = ["-c", self.clients, "-j", self.clients, "-t", self.queries]
        rate = re.search(r"^tps = ([\d.]+)", self.pgbench("-n", "-S", *load), re.M)
        if not rate:
            raise Failure("pgbench gave no throughput")
        return float(rate[1])

    def under(self, name: str, ready: str, *command: Word) -> float:
        with Child(*command) as tracer:
            tracer.expect(ready)
            rate = self.untraced()
            if ready == ATTACHED:
                # SIGINT can make bpftrace discard its backlog.
                tracer.wait_until_asleep()
            interrupted = time.monotonic()
            tracer.interrupt()
            tracer.finish()
            self.stops.setdefault(name, []).append(time.monotonic() - interrupted)
        return rate

    def tracebpf(self) -> float:
        with scratch() as out:
            command: list[Word] = [self.settings.build / "tracebpf", "--preset", "postgres"]
            command += ["-f", "-p", self.pid, "-o", out / "trace.json", "-o", f"stats:{out}/stats"]
            rate = self.under("tracebpf", "Tracing ", *command)
            check_count("events lost", json.loads((out / "stats").read_text())["lost"], 0)
            queries = (out / "trace.json").read_text().count('"name":"query"')
        check_count("query spans", queries, self.clients * self.queries + SETUP_QUERIES)
        return rate

    def bpftrace(self) -> float:
        # Not -p, which would miss the backends.
        script = equivalent_script((self.folder / "bin/postgres").resolve())
        with scratch() as out:
            command: list[Word] = [*ENVIRONMENT, "bpftrace", "-o", out / "printed", "-e", script]
            rate = self.under("bpftrace", ATTACHED, *command)
            queries = (out / "printed").read_text().count(" query__done")
        check_count("queries from bpftrace", queries, self.clients * self.queries + SETUP_QUERIES)
        return rate

    def empty(self) -> float:
        """The traps alone, which any tracer pays for."""
        script = re.sub(r"{.*}", "{ }", equivalent_script((self.folder / "bin/postgres").resolve()))
        return self.under("empty", ATTACHED, *ENVIRONMENT, "bpftrace", "-e", script)


def compare(trials: Trials) -> Iterator[Row]:
    rates = interleaved(
        trials.settings.pick(5, quick=1),
        {
            "untraced": trials.untraced,
            "tracebpf": trials.tracebpf,
            "bpftrace": trials.bpftrace,
            "bpftrace, with empty clauses": trials.empty,
        },
    )
    ratio = rates["tracebpf"] / rates["bpftrace, with empty clauses"]
    yield at_least(f"pgbench -S -c {trials.clients}, against empty clauses", ratio, 0.9, "x")
    for name, rate in rates.items():
        yield note(f"  {name}", rate, "a second")


def measure(settings: Settings) -> Iterator[Row]:
    serve: list[Word] = [ROOT / "tools/postgres.sh", "serve", settings.build / "postgres"]
    with scratch() as folder, Child(*serve, folder) as server:
        server.expect("LOG:  database system is ready")
        trials = Trials(settings, folder, server.pid, settings.pick(20_000, quick=5_000), 1)
        trials.pgbench("-i")
        trials.untraced()
        for trials.clients in sorted({1, len(os.sched_getaffinity(0))}):
            yield from compare(trials)
    yield under("postgres preset, SIGINT to exit", median(trials.stops["tracebpf"]), 0.5, "s")
    yield note("  bpftrace", median(trials.stops["bpftrace"]), "s")
