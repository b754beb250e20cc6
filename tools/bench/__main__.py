"""Measures the speed targets, and exits with 1 if any is missed or cannot be measured."""

import argparse
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from . import machine
from .child import Failure
from .groups import fast, flood, markers, memory, postgres, reports, scale, sched, startup
from .groups import languages, saturation, soak, watching, why
from .settings import Settings
from .table import Row, render

GROUPS: dict[str, Callable[[Settings], Iterator[Row]]] = {
    "markers": markers.measure,
    "sched": sched.measure,
    "why": why.measure,
    "fast": fast.measure,
    "python": languages.measure_python,
    "rust": languages.measure_rust,
    "flood": flood.measure,
    "startup": startup.measure,
    "memory": memory.measure,
    "scale": scale.measure,
    "reports": reports.measure,
    "flight": watching.measure_flight,
    "top": watching.measure_top,
    "postgres": postgres.measure,
    "saturation": saturation.measure,
    "idle": soak.measure_idle,
    "soak": soak.measure,
}


def parse_arguments() -> tuple[Settings, list[str]]:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    parser.add_argument("--quick", action="store_true", help="only check that it all runs")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    arguments = parser.parse_args()
    for name in arguments.groups:
        if name not in GROUPS:
            parser.error(f"no group is named {name}; there are {', '.join(GROUPS)}")
    return Settings(arguments.build.resolve(), arguments.quick), arguments.groups or list(GROUPS)


def run_group(name: str, settings: Settings) -> Iterator[Row]:
    print(f"Measuring {name}...", file=sys.stderr)
    try:
        yield from GROUPS[name](settings)
    except (Failure, OSError) as failure:
        print(f"{name}: {failure}", file=sys.stderr)
        yield Row(name, "failed", "a valid measurement", False)


def main() -> int:
    settings, names = parse_arguments()
    print(machine.describe(), flush=True)
    rows = [row for name in names for row in run_group(name, settings)]
    print(f"\n{render(rows)}")
    if settings.quick:
        print("\nA quick run is too short for its figures to be results.")
    return 1 if any(row.met is False for row in rows) else 0


if __name__ == "__main__":
    # Unwind, so that children are stopped and scratch files removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
