#!/usr/bin/env python3
"""Checks the layout of lib/ and loader/. Usage: layers.py FOLDER_OF_OBJECTS

- A folder includes only from itself, and from the layers below its own.
- No circle of calls joins files of lib/.
- No struct tag is defined twice.
"""
import graphlib
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. Folders in one layer may not use each other.
LAYERS = [
    ["bpf", "usdt"],
    ["lib/base"],
    ["lib/model"],
    ["lib/stream"],
    ["lib/spans"],
    ["lib/stats"],
    ["lib/pipeline"],
    ["lib/explain", "lib/flight", "lib/formats/common"],
    [f"lib/formats/{name}" for name in ("capture", "chrome", "compat", "otlp", "perfetto", "text")],
    ["lib/formats/html"],
    ["lib/formats"],
    ["lib/api", "lib/include"],
    ["loader/os"],
    ["loader/bpf"],
    ["loader/symbols"],
    ["loader/probes"],
    ["loader/sources"],
    ["loader/attach", "loader/output"],
    ["loader/session"],
    ["loader/cli"],
]
LEVELS = {folder: level for level, layer in enumerate(LAYERS) for folder in layer}
SOURCES = sorted(path for top in ("lib", "loader") for path in Path(top).rglob("*.[ch]"))


def folder_of(path: Path) -> str | None:
    return next((str(folder) for folder in path.parents if str(folder) in LEVELS), None)


def may_use(user: str, used: str) -> bool:
    if user.startswith("lib/") and not used.startswith("lib/"):
        return False
    return user == used or LEVELS[used] < LEVELS[user] or (user, used) == ("lib/api", "lib/include")


def check_includes() -> Iterator[str]:
    for source in SOURCES:
        user = folder_of(source)
        if user is None:
            yield f"{source}: its folder is in no layer; add it to {__file__}"
            continue
        for header in re.findall(r'^#include "(.*)"', source.read_text(), re.MULTILINE):
            used = folder_of(Path(header))
            if used is None or not may_use(user, used):
                yield f"{source}: {user} may not use {header}"


def symbols(path: Path, which: str) -> list[str]:
    command = ["nm", "--extern-only", "--just-symbols", which, str(path)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()


def check_calls(objects: Path) -> Iterator[str]:
    files = {source: objects / source.with_suffix(".o")
             for source in SOURCES if source.suffix == ".c" and source.parts[0] == "lib"}
    owners = {name: source for source, path in files.items()
              for name in symbols(path, "--defined-only")}
    calls = {source: {owners[name] for name in symbols(path, "--undefined-only") if name in owners}
             for source, path in files.items()}
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        yield "a circle of calls joins " + " <- ".join(map(str, error.args[1]))


def check_tags() -> Iterator[str]:
    places = defaultdict(list)
    for source in [*SOURCES, *Path("bpf").glob("*record.h")]:
        for tag in re.findall(r"^(?:struct|union|enum) (\w+) \{", source.read_text(), re.MULTILINE):
            places[tag].append(str(source))
    for tag, sources in places.items():
        if len(sources) > 1:
            yield f"the tag {tag} is defined in {', '.join(sources)}"


def main() -> None:
    faults = [*check_includes(), *check_calls(Path(sys.argv[1])), *check_tags()]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
