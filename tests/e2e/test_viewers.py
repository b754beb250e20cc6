"""Perfetto's own importer must see what the program fired."""
import gzip
import shutil
import signal
from collections import Counter

import pytest
from harness import BUILD, ROOT

pytestmark = pytest.mark.viewer

IMPORTER = ROOT / "tools" / "perfetto-sql"
FAULTS = """select
  (select count(*) from slice c join slice p on c.parent_id = p.id where c.ts + c.dur > p.ts + p.dur) +
  (select count(*) from slice where dur = -1 or name is null) +
  (select count(*) from stats where value > 0 and name like 'flow_%')"""
SLICES = """select s.name, s.ts, s.dur, ifnull(p.name, ''), tid from slice s
  left join slice p on s.parent_id = p.id
  join thread_track on s.track_id = thread_track.id join thread using (utid) where s.dur > 0"""
FLOWS = """select a.name, b.name, ifnull(p.name, '') from flow join slice a on slice_out = a.id
  join slice b on slice_in = b.id left join slice p on b.parent_id = p.id"""


def query(lab, path, sql):
    run = lab.run(IMPORTER, path, sql)
    assert run.returncode == 0, run.stderr
    return [tuple(line.split("\t")) for line in run.stdout.splitlines()[1:]]


def judge(lab, tracer):
    path = tracer.file(".json")
    check = lab.run(IMPORTER, "--check", path)
    assert check.returncode == 0, check.stdout + check.stderr
    assert query(lab, path, FAULTS) == [("0",)]
    assert Counter(query(lab, path, SLICES)) == Counter(
        (s.name, str(s.begin), str(s.end - s.begin), s.parent.name if s.parent else "", str(s.tid))
        for s in tracer.trace.spans)
    return path


def test_the_demo(lab):
    tracer = lab.tracer("--", shutil.copy(BUILD / "demo", lab.folder)).wait()
    tracer.whole(300)
    path = judge(lab, tracer)
    assert query(lab, path, FLOWS) == [("accept", "thumbnail", "")] * 12
    assert query(lab, path, "select count(*) from counter") == [("24",)]
    assert query(lab, path, "select count(*) from slice where name = 'request'") == [("12",)]
    assert query(lab, path, "select name from process where pid > 0 order by name") == [("server",), ("thumbnailer",)]


def test_every_marker_many_spans_and_gzip(lab):
    tracer = lab.perform("every", "threads 3 3001", "recurse 300", options=["-o", "t.json.gz"])
    path = judge(lab, tracer)
    assert query(lab, path, "select key, display_value from slice join args using (arg_set_id) "
                            "where name = 'item 7' and key not like '%overhead_ns' and key not like '%location' "
                            "order by key") == [
        ("args.double", "0.1"), ("args.int", "-42"), ("args.nan", "NaN"), ("args.string", "value")]
    assert gzip.decompress((lab.folder / "t.json.gz").read_bytes()) == path.read_bytes()
    assert lab.run(IMPORTER, "--check", "t.json.gz").stdout == lab.run(IMPORTER, "--check", path).stdout


def test_flows_bind_to_their_own_spans(lab):
    tracer = lab.perform(
        "begin 0 early", "spans 1", "thread", "begin 0 sender", "spans 1", "flow_out 1", "flow_out 2", "end",
        "begin 0 late", "spans 1", "flow_in 1", "end", "leave", "flow_in 2", "end",
        "flow_in 3", "flow_out 4", "flow_out 1", "begin 0 again", "flow_in 1", "end")
    assert sorted(query(lab, judge(lab, tracer), FLOWS)) == [
        ("(flow)", "again", ""), ("sender", "(flow)", "early"), ("sender", "late", "")]


def test_cut_spans_gaps_and_pauses(lab):
    puppet = lab.puppet()
    puppet.do("scope", "function", "scope")
    tracer = lab.tracer("-p", puppet.pid, "--buffer-size", "4K")
    puppet.do("leave", "leave", "leak_in_scope", "pause", "resume", "async_end 1")
    tracer.freeze()
    puppet.do("spans 1009")
    tracer.send(signal.SIGCONT)
    puppet.do("leave", "scope", "begin 0 open", "async_begin 2")
    assert tracer.stop().trace.named("(gap)")
    judge(lab, tracer)


def test_hostile_names_no_events_and_a_killed_tracer(lab):
    hostile = lab.perform("everywhere 0 " + "".join(f"%{byte:02x}" for byte in range(1, 256)))
    killed = lab.attach()[1]
    empty = lab.attach()[1].stop()
    killed.send(signal.SIGKILL)
    for tracer, slices in (hostile, 3), (empty, 0), (killed.wait(-signal.SIGKILL), 0):
        check = lab.run(IMPORTER, "--check", tracer.file(".json"))
        assert (check.returncode, check.stdout) == (0, f"slices\t{slices}\n")
