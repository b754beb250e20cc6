"""Cgroups of a test's own, as a service manager would make them, and the Prometheus text format."""

import os
import re
import secrets
from pathlib import Path

from harness import wait_until

SAMPLE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


def mount_of(kind, option=None):
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, folder, its_kind, options, *_ = line.split()
        if its_kind == kind and (not option or option in options.split(",")):
            return Path(folder)
    return None


class Cgroups:
    """All are below one slice. Names start with `tag`, so that nothing else has them."""

    def __init__(self, mount):
        self.mount = mount
        self.tag = f"t{secrets.token_hex(3)}"
        self.root = f"/{self.tag}.slice"

    def unit(self, name):
        return f"{self.tag}-{name}.service"

    def folder(self, path=""):
        return self.mount / self.root[1:] / path

    def make(self, path):
        self.folder(path).mkdir(parents=True, exist_ok=True)
        return self.folder(path)

    def move(self, pid, path):
        (self.make(path) / "cgroup.procs").write_text(str(pid))

    def prefix(self, path):
        """For a command that is to start in that cgroup."""
        return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', self.make(path) / "cgroup.procs"]

    def remove(self, path=""):
        def is_gone(folder):
            try:
                os.rmdir(folder)
            except OSError:  # A process that has been reaped can hold it a moment longer.
                pass
            return not os.path.exists(folder)

        for folder, _, _ in os.walk(self.folder(path), topdown=False):
            wait_until(lambda folder=folder: is_gone(folder), "the cgroup is empty")


def unescape(value):
    return re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], value)


class Metrics:
    def __init__(self, text):
        found = [SAMPLE.fullmatch(line) for line in text.split("\n") if line and line[0] != "#"]
        self.samples = {
            (
                sample[1].removeprefix("tracebpf_"),
                frozenset((key, unescape(value)) for key, value in LABEL.findall(sample[2] or "")),
            ): float(sample[3])
            for sample in found
        }
        assert len(self.samples) == len(found), "a series appears twice"

    def sum(self, metric, **labels):
        return sum(
            value
            for (name, own), value in self.samples.items()
            if name == metric and own >= labels.items()
        )

    def spans(self, name, **labels):
        return self.sum("span_duration_seconds_count", name=name, **labels)


def await_metrics(path, condition):
    def read():
        metrics = Metrics(path.read_text())
        return condition(metrics) and metrics

    return wait_until(read, f"{path.name} has the expected values")
