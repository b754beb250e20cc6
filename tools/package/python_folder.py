"""Prints the folder under $PREFIX for Python packages: one that this Python searches, if any."""

import os
import site
import sysconfig
from pathlib import Path

prefix = Path(os.environ["PREFIX"])
searched = (Path(folder) for folder in [*site.getsitepackages(), site.getusersitepackages()])
usual = sysconfig.get_path("platlib", "posix_prefix", {"platbase": str(prefix)})
print(next((folder for folder in searched if folder.parents[2] == prefix), usual))
