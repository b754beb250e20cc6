"""Perfetto's own importer must find the same in a .pftrace as in the JSON of that run."""
import json
import shutil
import signal
from collections import Counter
from types import SimpleNamespace

import pytest
from harness import BUILD, TRACEBPF, wait_until
from test_loss import thaw_and_drain
from test_viewers import FAULTS, IMPORTER, query

pytestmark = pytest.mark.viewer

OUTPUT = ["-o", "t.pftrace"]
# One query, as each import takes a while. Strings that a program chooses are in hex.
CONTENTS = """
select 'slice ' || hex(s.name) || ' ' || hex(s.category) || ' ' || s.ts || '+' || s.dur ||
    ' in ' || ifnull(p.ts, '') || ' tid ' || ifnull(tid, '') || ' pid ' || ifnull(pid, '') as line
  from slice s left join slice p on s.parent_id = p.id
  left join thread_track t on s.track_id = t.id left join thread using (utid)
  left join process_track a on s.track_id = a.id
  left join process on process.upid = ifnull(thread.upid, a.upid)
union all select 'argument ' || ts || ' ' || hex(substr(key, instr(key, '.') + 1)) || ' ' ||
    hex(display_value) from slice join args using (arg_set_id)
  where key like 'args.%' or key like 'debug.%'
union all select 'flow ' || a.ts || ' ' || hex(a.name) || ' ' || b.ts || ' ' || hex(b.name)
  from flow join slice a on slice_out = a.id join slice b on slice_in = b.id
union all select 'counter ' || hex(t.name) || ' ' || pid || ' ' || ts || ' ' || value
  from counter join process_counter_track t on track_id = t.id join process using (upid)
union all select 'thread ' || tid || ' ' || hex(name) from thread where name is not null and tid
union all select 'process ' || pid || ' ' || hex(name) from process where name is not null
union all select 'error ' || name from stats where value > 0 and severity != 'info'
union all select 'faults ' || (""" + FAULTS + """)
order by 1"""


def compare(lab, tracer):
    """Returns how many lines of each kind both files have."""
    lines = [line for (line,) in query(lab, "t.pftrace", CONTENTS)]
    assert lines == [line for (line,) in query(lab, tracer.file(".json"), CONTENTS)]
    kinds = Counter(line.split()[0] for line in lines)
    assert "faults 0" in lines and not kinds["error"]
    return kinds


def test_the_demo(lab):
    tracer = lab.tracer(*OUTPUT, "--", shutil.copy(BUILD / "demo", lab.folder)).wait()
    kinds = compare(lab, tracer)
    assert [kinds[kind] for kind in ("slice", "flow", "counter", "process")] == [120, 12, 24, 2]
    assert query(lab, "t.pftrace", "select int_value from metadata "
                                   "where name like '%tracebpf_events'") == [("300",)]


def test_every_marker_and_many_batches(lab):
    tracer = lab.perform("every", "threads 3 3001", "recurse 300", "rename 0 renamed", "spans 1",
                         options=[*OUTPUT, "--memory"])
    assert compare(lab, tracer)["slice"] > 18000


def test_flows(lab):
    tracer = lab.perform(
        "begin 0 early", "spans 1", "thread", "begin 0 sender", "spans 1", "flow_out 1",
        "flow_out 2", "end", "begin 0 late", "spans 1", "flow_in 1", "end", "leave", "flow_in 2",
        "end", "flow_in 3", "flow_out 4", "flow_out 1", "begin 0 again", "flow_in 1", "end",
        options=OUTPUT)
    assert compare(lab, tracer)["flow"] == 3


def test_cut_spans_gaps_pauses_and_overlapping_async_spans(lab):
    puppet = lab.puppet()
    puppet.do("scope", "function", "scope")
    tracer = lab.tracer(*OUTPUT, "-p", puppet.pid, "--buffer-size", "32K")
    puppet.do("leave", "leave", "leak_in_scope", "pause", "resume", "async_end 1")
    tracer.freeze()
    puppet.do("spans 503")
    thaw_and_drain(tracer)
    puppet.do("leave", "scope", "begin 0 open", *(f"async_begin {id}" for id in range(2, 102)))
    assert tracer.stop().trace.named("(gap)")
    assert sum(span.flag == "no end" for span in tracer.trace.async_spans) == 100
    assert compare(lab, tracer)["slice"] > 100


def test_hostile_names(lab):
    # The importer gives dots and brackets in an argument's key a meaning that varies by format.
    every_byte = "".join(f"%{byte:02x}" for byte in range(1, 256) if chr(byte) not in ".[]")
    tracer = lab.perform(f"everywhere 0 {every_byte}", "rename 0 a b\x1b", "spans 1", options=OUTPUT)
    assert compare(lab, tracer)["slice"] == 5


def test_a_killed_tracer_leaves_what_it_had_flushed(lab):
    puppet, tracer = lab.attach(*OUTPUT)
    puppet.do("spans 101")
    wait_until(lambda: lab.run(IMPORTER, "--check", "t.pftrace").stdout == "slices\t202\n",
               "the spans are in the file")
    tracer.send(signal.SIGKILL)
    tracer.wait(-signal.SIGKILL)
    check = lab.run(IMPORTER, "--check", "t.pftrace")
    assert (check.returncode, check.stdout) == (0, "slices\t202\n")


def test_a_foreign_trace_with_ties_and_arguments(lab):
    common = {"pid": 1, "tid": 2, "cat": "c", "ts": 5}
    (lab.folder / "in.json").write_text(json.dumps([
        {**common, "ph": "X", "name": "inner", "dur": 3},
        {**common, "ph": "X", "name": "outer", "dur": 9},
        {**common, "ph": "X", "name": "other process", "dur": 20, "pid": 7, "tid": 8},
        {**common, "ph": "i", "name": "tick", "ts": 6, "args": {"a": 1, "b": "two"}}]))
    assert lab.run(TRACEBPF, "report", "in.json", *OUTPUT, "-o", "t.json").returncode == 0
    kinds = compare(lab, SimpleNamespace(file=lambda extension: "t" + extension))
    assert (kinds["slice"], kinds["argument"]) == (4, 2)
