"""What the Python and Rust packages cost."""

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..child import Word, check_count, output_of
from ..rounds import interleaved
from ..settings import Settings, scratch
from ..table import Row, at_most, note, under
from ..workload import run
from .fast import BURSTS, trace

LOOP = Path(__file__).parent.parent / "programs" / "loop.py"


def python(settings: Settings, interpreter: Word) -> list[Word]:
    return ["env", f"PYTHONPATH={settings.build}/python", interpreter, "-B"]


def conda_python(settings: Settings, name: str, package: str) -> Path:
    prefix = settings.build / "bench" / name
    if not prefix.exists():
        output_of("micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", package)
    return prefix / "bin" / "python"


def version_of(interpreter: Word) -> tuple[int, ...]:
    return tuple(map(int, output_of(interpreter, "-V").split()[1].split(".")[:2]))


def title_of(interpreter: Word) -> str:
    return "Python {}.{}".format(*version_of(interpreter))


def untraced_python(settings: Settings, interpreter: Word) -> Iterator[Row]:
    def cost(count: int, name: str) -> float:
        return run(*python(settings, interpreter), LOOP, count, name, bursts=2).cost

    count = settings.pick(500_000, quick=10_000)
    trials = {name: partial(cost, count, name) for name in ("null", "named", "with_argument")}
    trials |= {name: partial(cost, count // 10, name) for name in ("steps", "steps_with_package")}
    costs = interleaved(settings.pick(7, quick=1), trials)
    title = f"{title_of(interpreter)}, untraced span"
    for name, what in ("named", title), ("with_argument", "  with an argument"):
        yield note(what, costs[name], "ns")
        yield at_most("    against nullcontext", costs[name] / costs["null"], 1, "x")
    yield note(
        "  an empty asyncio step, with and without the package",
        costs["steps_with_package"] / costs["steps"],
        "x",
    )


def every_function(settings: Settings, ours: Path, theirs: Path, *work: Word) -> Iterator[Row]:
    """Each against its own interpreter, since conda-forge may have viztracer only for an older."""

    def recorded() -> float:
        with scratch() as folder:
            outputs: list[Word] = ["-o", folder / "t.tbpf", "-o", f"stats:{folder}/stats"]
            tracer: list[Word] = [settings.build / "tracebpf", "-q", "--fast", *outputs, "--"]
            fired = run(*tracer, *python(settings, ours), "-m", "tracebpf", LOOP, *work, bursts=3)
            check_count("events lost", json.loads((folder / "stats").read_text())["lost"], 0)
            return fired.cost

    def viztracer() -> float:
        with scratch() as folder:
            options: list[Word] = ["--quiet", "--ignore_c_function", "-o", folder / "t.json"]
            return run(theirs, "-m", "viztracer", *options, LOOP, *work, bursts=3).cost

    costs = interleaved(
        settings.pick(5, quick=1),
        {
            "plain": lambda: run(ours, LOOP, *work, bursts=3).cost,
            "waiting": lambda: (
                run(*python(settings, ours), "-m", "tracebpf", LOOP, *work, bursts=3).cost
            ),
            "recorded": recorded,
            "their plain": lambda: run(theirs, LOOP, *work, bursts=3).cost,
            "viztracer": viztracer,
        },
    )
    limit = costs["viztracer"] / costs["their plain"]
    yield note(f"every function of {work[1]}: viztracer on {title_of(theirs)}", limit, "x")
    slowdown = costs["recorded"] / costs["plain"]
    yield under(f"  --fast on {title_of(ours)}", slowdown, round(limit, 2), "x")
    yield note("  with no tracer attached", costs["waiting"] / costs["plain"], "x")


def measure_python(settings: Settings) -> Iterator[Row]:
    theirs = conda_python(settings, "viztracer", "viztracer")
    is_new = version_of(theirs) >= (3, 12)
    ours = theirs if is_new else conda_python(settings, "python", "python=3.12")
    yield from untraced_python(settings, sys.executable)
    yield from untraced_python(settings, ours)
    yield from every_function(settings, ours, theirs, settings.pick(25, quick=15), "fibonacci")
    yield from every_function(settings, ours, theirs, settings.pick(5, quick=1), "unparse")


def measure_rust(settings: Settings) -> Iterator[Row]:
    def untraced(pairs: int, kind: str) -> float:
        return 2 * run(settings.program("rust_loop"), pairs, kind).cost

    def fast(program: str, kind: str) -> float:
        pairs = settings.pick(250_000, quick=10_000)
        return trace(settings, program, pairs, kind, bursts=BURSTS).whole().fired.cost

    pairs = settings.pick(200_000_000, quick=5_000_000)
    trials = {kind: partial(untraced, pairs, kind) for kind in ("empty", "guard")}
    trials |= {kind: partial(untraced, pairs // 100, kind) for kind in ("idle", "layer")}
    trials |= {"C": partial(fast, "loop", "literal"), "Rust": partial(fast, "rust_loop", "guard")}
    costs = interleaved(settings.pick(9, quick=1), trials)
    yield under(
        "Rust guard, untraced, over an empty loop", costs["guard"] - costs["empty"], 1, "ns"
    )
    yield note("Rust guard with --fast, each marker", costs["Rust"], "ns")
    yield at_most("  against C's", costs["Rust"] / costs["C"], 1.2, "x")
    yield note("a span of `tracing` with the layer, untraced", costs["layer"], "ns")
    yield at_most("  against a layer that does nothing", costs["layer"] / costs["idle"], 1.1, "x")
