"""Programs from conda-forge, each set installed once in the user's cache."""
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
from harness import exclusively

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


@cache
def programs(name, *packages):
    """Gives their folder. It is marked last, so that a broken installation is done again."""
    prefix = CACHE / f"tracebpf-{name}"
    mark = prefix / " ".join(packages)
    with exclusively(prefix):
        if not mark.exists():
            if not shutil.which("micromamba"):
                stop = pytest.fail if os.environ.get("CI") else pytest.skip
                stop(f"micromamba is needed on PATH to install {mark.name}")
            shutil.rmtree(prefix, ignore_errors=True)
            subprocess.run(["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge",
                            *packages], check=True)
            mark.touch()
    return prefix / "bin"
