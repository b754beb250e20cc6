"""Filters, pause and resume, and the choice of outputs."""
import gzip
from collections import Counter

import pytest
from harness import TRACEBPF
from traces import Trace, work


@pytest.mark.parametrize("options, kept", [
    (["--only", "w*"], "work"), (["--exclude", "work"], "step"),
    (["--only", "Default", "--exclude", "st?p"], "work")])
def test_name_filters(lab, options, kept):
    tracer = lab.perform("spans 7", options=options)
    assert tracer.whole(28).paths() == {kept: 7}
    assert (tracer.stats["filtered"], list(tracer.table)) == (14, [kept])


def test_filters_go_by_final_name_and_group(lab):
    tracer = lab.perform("every", options=["--only", "renamed", "--only", "provisional"])
    assert tracer.whole(29).paths() == {"final": 1}


def test_an_excluded_child_is_still_not_self_time(lab):
    row = lab.perform("spans 7", options=["--exclude", "step"]).table["work"]
    assert 0 < row["self_ns"] < row["total_ns"]


@pytest.mark.parametrize("options, paths", [(["--depth", "1"], {"work": 7}), (["--min-duration", "1h"], {})])
def test_thinning_leaves_the_statistics_whole(lab, options, paths):
    tracer = lab.perform("spans 7", options=options)
    assert tracer.whole(28).paths() == paths
    work_row, step_row = tracer.table["work"], tracer.table["step"]
    assert (work_row["count"], step_row["count"]) == (7, 7)
    assert work_row["self_ns"] + step_row["self_ns"] + work_row["overhead_ns"] == work_row["total_ns"]


@pytest.mark.both_modes
def test_pause_is_process_wide_inherited_and_drawn(lab):
    tracer = lab.perform("begin 0 open", "pause", "pause", "spans 2", "instant 0 hidden", "threads 2 3",
                         "fork", "spans 5", "resume", "spans 1", "exit 0", "end", "resume", "spans 7")
    trace = tracer.whole(91)
    assert trace.paths() == work(8) + Counter(["open"])
    assert (tracer.stats["filtered"], trace.phase("i")) == (53, [])
    assert len({span.pid for span in trace.named("(paused)")}) == 2


@pytest.mark.both_modes
def test_a_pause_before_attach_has_no_effect(lab):
    puppet = lab.puppet()
    puppet.do("pause")
    tracer = lab.tracer("-p", puppet.pid)
    puppet.do("spans 3")
    assert tracer.stop().whole(12).paths() == work(3)


@pytest.mark.both_modes
def test_start_paused(lab):
    trace = lab.perform("spans 5", "resume", "spans 3", options=["--start-paused"]).whole(33)
    assert trace.paths() == work(3)
    assert trace.named("(paused)")[0].end < trace.spans[0].begin


def test_several_outputs_agree(lab):
    tracer = lab.perform("spans 3001", options=["-o", "packed.json.gz", "-o", "summary.txt"])
    assert gzip.decompress((lab.folder / "packed.json.gz").read_bytes()) == tracer.file(".json").read_bytes()
    durations = sorted(span.end - span.begin for span in tracer.whole(12004).named("work"))
    row = tracer.table["work"]
    assert [row[key] for key in ("count", "total_ns", "min_ns", "max_ns")] == [
        3001, sum(durations), durations[0], durations[-1]]
    assert row["p50_ns"] == pytest.approx(durations[1500], rel=0.01)
    assert row["p99_ns"] == pytest.approx(durations[2970], rel=0.01)
    assert (lab.folder / "summary.txt").read_text().splitlines()[1].split()[:2] == ["work", "3001"]


def test_default_outputs_and_standard_output(lab):
    stock = lab.program("stock")
    lab.run(TRACEBPF, "--", stock)
    lab.run(TRACEBPF, "--", stock, env={"TRACEBPF_OUTPUT": "chosen.json"})
    piped = lab.run(TRACEBPF, "-q", "-o", "-", "--", stock)
    assert piped.stderr == ""
    for data in [(lab.folder / name).read_bytes() for name in ("trace.json", "chosen.json")] + [piped.stdout.encode()]:
        assert len(Trace(data).spans) == 5
