"""What the tests of the Python and Rust packages share: their programs have the same scenes."""
import json
import shutil
import subprocess
from collections import Counter

from harness import ROOT, TRACEBPF

MS = 1_000_000
STAGED = "-o", "spans.jsonl"


class Spans:
    """A trace as JSON Lines, which has the parents of async spans too."""

    def __init__(self, lab, tracer=None, name="spans.jsonl"):
        lines = map(json.loads, (lab.folder / name).read_text().splitlines())
        self.by_id = {span["id"]: span for span in lines if span["name"] != "warm up"}
        self.tracer = tracer
        if tracer:
            stats = tracer.stats
            assert (stats["lost"], stats["capped"], stats["blind_intervals"]) == (0, 0, [])

    def __iter__(self):
        return iter(sorted(self.by_id.values(), key=lambda span: span["start_ns"]))

    def path(self, span):
        """An async span has a star."""
        own = span["name"] + "*" * span["async"]
        own += f" <{span['incomplete']}>" if "incomplete" in span else ""
        parent = self.by_id.get(span["parent"])
        return f"{self.path(parent)}/{own}" if parent else own

    def paths(self):
        return Counter(map(self.path, self))

    def named(self, name):
        return [span for span in self if span["name"] == name]

    def one(self, name):
        (span,) = self.named(name)
        return span

    def arguments(self, name):
        return [{key: value for key, value in span["args"].items() if key != "async_id"}
                for span in self.named(name)]


def record(lab, *command, options=(), **more):
    return Spans(lab, lab.tracer(*STAGED, *options, "--", *command, **more).wait())


def end_of(span):
    return span["start_ns"] + span["duration_ns"]


def git_url(folder):
    """Of a repository with the working tree's usdt/, so that no test needs a commit."""
    shutil.copytree(ROOT / "usdt", folder / "usdt", symlinks=True)
    shutil.copy(ROOT / "LICENSE", folder)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in ["init"], ["add", "."], [*identity, "commit", "-m", "test"]:
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
    return folder.as_uri()


def check_markers(spans):
    trace = spans.tracer.trace
    assert {event["name"]: list(event["args"].values()) for event in trace.phase("C")} == {
        "whole": [2**40], "real": [0.5]}
    point, *others = trace.phase("i")
    assert (point["name"], point["args"]) == ("point", {"size": 1}) and len(others) == 3
    assert all(text in str(others) for text in ("a line", "other = text", "a reason"))
    assert len(trace.phase("s")) == len(trace.phase("f")) == 1


def record_late(lab, *command):
    """Two tracers in turn, each of which gets three requests, and the second the program's end."""
    server = lab.start(*command, env={"PUPPET_WARM_UP_MS": ""})
    pid = int(server.stdout.readline())
    for is_last in False, True:
        tracer = lab.tracer(*STAGED, "-p", pid)
        for _ in range(3):
            server.stdin.write(b"\n")
            server.stdout.readline()
        if is_last:
            server.stdin.close()
        yield Spans(lab, tracer.wait() if is_last else tracer.stop())


def check_culprit(lab, key, *command):
    """The scene `contended`, as explained from a whole capture and from a dump."""
    def first_cause(capture, *where):
        run = lab.run(TRACEBPF, "explain", capture, "request", *where, "-o", "json:-")
        assert run.returncode == 0, run.stderr
        cause = json.loads(run.stdout)[0]["causes"][0]
        return cause["path"], cause["state"], cause[key], cause["in"]

    expected = ["request", "load"], "blocked", "flusher", "flush"
    lab.tracer("--why", "-o", "whole.tbpf", "--", *command, "contended").wait()
    assert first_cause("whole.tbpf", "--where", "id=19") == expected
    lab.tracer("--why", "--flight", "10s", "--trigger", "request>100ms", "-o", "dump.tbpf", "--",
               *command, "contended", outputs=False).wait()
    assert first_cause("dump.1.tbpf", "--where", "id=9") == expected
