"""What every group is given."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    build: Path
    quick: bool

    def program(self, name: str) -> Path:
        return self.build / "bench" / name

    def pick(self, full: int, quick: int) -> int:
        return quick if self.quick else full


@contextmanager
def scratch() -> Iterator[Path]:
    """One for each measurement, so that no trace is written back to disk during the next."""
    with tempfile.TemporaryDirectory(prefix="tracebpf-bench-") as folder:
        yield Path(folder)
