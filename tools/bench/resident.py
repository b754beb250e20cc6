"""The tracer's peak resident size, less the ring."""

import re
from pathlib import Path

from .child import Child, Failure


def kibibytes(field: str, text: str) -> int:
    found = re.search(rf"^{field}:\s+(\d+) kB", text, re.MULTILINE)
    return int(found[1]) if found else 0


def ring_size(process: Path) -> int:
    """What the ring adds to the resident size: it is the largest BPF map, and counts twice."""
    mappings = re.split(r"\n(?=[0-9a-f]+-)", (process / "smaps").read_text())
    sizes = [kibibytes("Rss", text) for text in mappings if "anon_inode:bpf-map" in text]
    if not sizes:
        raise Failure("the tracer has no ring mapped")
    return max(sizes)


def helpers_size(process: Path) -> int:
    """The pages that forked helpers do not share with the tracer."""
    pids = [pid for file in process.glob("task/*/children") for pid in file.read_text().split()]
    return sum(
        kibibytes("Private_Dirty", Path(f"/proc/{pid}/smaps_rollup").read_text()) for pid in pids
    )


def peak_mebibytes(child: Child) -> float:
    """Waits for a child that has no ring."""
    status = Path(f"/proc/{child.pid}/status")
    peaks = [0]
    child.finish(lambda: peaks.append(kibibytes("VmHWM", status.read_text())))
    if not max(peaks):
        raise child.failure("ended before its memory could be read")
    return max(peaks) / 1024


class Gauge:
    """Make it while tracing, and update it until the exit.

    ru_maxrss would be simpler, but it includes the driver's own peak from before the exec.
    """

    def __init__(self, pid: int) -> None:
        self._process = Path(f"/proc/{pid}")
        self._correction = helpers_size(self._process) - ring_size(self._process)
        self._peak = 0
        self.update()

    def update(self) -> None:
        self._peak = max(self._peak, kibibytes("VmHWM", (self._process / "status").read_text()))

    @property
    def mebibytes(self) -> float:
        return (self._peak + self._correction) / 1024
