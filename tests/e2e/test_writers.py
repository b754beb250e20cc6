"""The reports that other tracers write, from real runs."""
import os
import select
import shutil
from collections import Counter

import pytest
from harness import BUILD, TIMEOUT, TRACEBPF, wait_until
from traces import parse

OUTPUTS = ["t.pftrace", "t.snpe.json", "t.md", "timers:t.timers", "calltree:t.tree",
           "t.amdtperfmarker", "t.folded"]
ALL_FORMATS = [word for output in OUTPUTS for word in ("-o", output)]


def lines_of(lab, name):
    return (lab.folder / name).read_text(encoding="utf-8").splitlines()


def markers_of(lab):
    """Reads t.amdtperfmarker as AMD's parser does, into (tid, name, group, begin, end)."""
    header, rest = (lab.folder / "t.amdtperfmarker").read_text(encoding="utf-8").split("\n", 1)
    assert header == "=====Perfmarker Output====="
    words = iter(rest.split())
    for tid in words:
        stack = []
        for _ in range(int(next(words))):
            if next(words) == "clBeginPerfMarker":
                stack.append((next(words), int(next(words)), next(words)))
            else:
                name, begin, group = stack.pop()
                yield int(tid), name, group, begin, int(next(words))
        assert not stack


@pytest.fixture
def demo(lab):
    program = shutil.copy(BUILD / "demo", lab.folder)
    return lab.tracer(*ALL_FORMATS, "-o", "t.tbpf", "--memory", "--", program).wait()


def test_all_formats_of_one_run_agree(lab, demo):
    trace, table = demo.whole(300), demo.table
    runs = sorted((span for span in trace.spans if not span.parent), key=lambda span: span.begin)

    data = parse((lab.folder / "t.snpe.json").read_bytes())["Execution_Data"]
    assert data["io"]["load"] == {
        "Avg_Time": table["load"]["mean_ns"] // 1000, "Max_Time": table["load"]["max_ns"] // 1000,
        "Min_Time": table["load"]["min_ns"] // 1000, "Runtime": "io"}
    assert data["runtime"]["Graph"]["Max_Time"] == max(run.end - run.begin for run in runs) // 1000
    assert data["memory"]["maxrss"]["Max_Size"] == max(s.args["max_rss_kb"] for s in trace.spans)

    markdown = lines_of(lab, "t.md")
    assert [line for line in markdown if line.startswith("# ")] == [
        f"# {run.name}, run {number}" for number, run in enumerate(runs)]
    assert sum(line.startswith("| tile | Default |") for line in markdown) == 36

    sums = dict(line.split(": ") for line in lines_of(lab, "t.timers") if line.endswith(" ms"))
    assert float(sums["  ##tile"][:-3]) == pytest.approx(table["tile"]["total_ns"] / 1e6, abs=1e-3)

    tree = Counter(line.split("Thread")[0] + " ".join(line.split()[2:4])
                   for line in lines_of(lab, "t.tree"))
    assert tree["      Enter: tile."] == tree["      Leave: tile."] == 36
    assert sum(tree.values()) == 2 * len(trace.spans)

    assert sorted(markers_of(lab)) == sorted(
        (s.tid, s.name, s.group, trace.origin + s.begin, trace.origin + s.end) for s in trace.spans)

    assert dict(line.split() for line in lines_of(lab, "t.folded")) == {
        span.path.replace("/", ";"): str(table[span.name]["self_ns"]) for span in trace.spans}
    assert 0 < 4 * (lab.folder / "t.pftrace").stat().st_size <= demo.file(".json").stat().st_size


def test_a_capture_gives_the_same_reports_later(lab, demo):
    names = [output.split(":")[-1] for output in OUTPUTS if output != "t.pftrace"]
    live = {name: lines_of(lab, name) for name in names}
    for name in names:
        (lab.folder / name).unlink()
    assert lab.run(TRACEBPF, "report", "t.tbpf", *ALL_FORMATS).returncode == 0
    assert {name: lines_of(lab, name) for name in names} == live


def test_calltree_appears_live(lab):
    puppet = lab.puppet()
    tracer = lab.tracer("-p", puppet.pid, "-o", "calltree:-")

    def next_line():
        assert select.select([tracer.process.stdout], [], [], TIMEOUT)[0], "nothing was written"
        return tracer.process.stdout.readline().decode()

    puppet.do("begin 0 open")
    assert next_line() == f"Thread {puppet.pid} Enter: open.\n"
    puppet.do("end")
    assert next_line().startswith(f"Thread {puppet.pid} Leave: open. (")
    tracer.stop()


def test_unbalanced_markers_are_mended_with_a_warning(lab):
    tracer = lab.perform("begin 0 left open", "spans 1", options=["-o", "t.amdtperfmarker"])
    (tid,) = {marker[0] for marker in markers_of(lab)}
    assert f"t.amdtperfmarker: unbalanced markers in thread {tid};" in tracer.messages
    assert [marker[1] for marker in markers_of(lab)] == [
        "step", "work", "left&nbsp;open&nbsp;(no&nbsp;end)"]


def test_perfetto_is_flushed_while_tracing_and_keeps_to_max_size(lab):
    puppet = lab.puppet()
    tracer = lab.tracer("-p", puppet.pid, "-o", "t.pftrace", "--max-size", "64K", outputs=False)
    puppet.do("spans 101")
    wait_until(lambda: os.path.getsize(lab.folder / "t.pftrace") > 1000, "the spans are written")
    puppet.do("flood 2")
    assert "stopped early" in tracer.wait().messages
    assert 56 * 1024 < os.path.getsize(lab.folder / "t.pftrace") <= 64 * 1024
