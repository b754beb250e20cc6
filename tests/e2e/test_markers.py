"""Each marker means what the manual says."""
import re
from collections import Counter
from decimal import Decimal

import pytest
from harness import SOURCES, TRACEBPF
from traces import Trace, is_shortened, work


@pytest.mark.kernel
@pytest.mark.both_modes
def test_every_marker(lab):
    trace = lab.perform("every").whole(29)
    inner = "every_stack_marker/grouped/item 7"
    assert trace.paths() == Counter([
        "every_stack_marker", "every_stack_marker/grouped", inner, f"{inner}/formatted-03",
        f"{inner}/final", f"{inner}/exactly twenty-four long", f"{inner}/one more than twenty-four"])
    fields = {span.name: (span.group, span.args) for span in trace.spans}
    assert fields["grouped"] == ("io", {"text": "some text"})
    assert fields["final"] == ("renamed", {"text": "kept text"})
    assert fields["item 7"] == (
        "Default", {"int": -42, "double": Decimal("0.1"), "nan": "NaN", "string": "value"})
    assert [(span.name, span.args) for span in trace.async_spans] == [
        ("request", {"id": 1}), ("parse", {"key": "a.ts"}), ("request", {"id": 1 << 40})]
    assert [(e["name"], e["args"].get("text")) for e in trace.phase("i")] == [
        ("log", "slots=4"), ("tick", None), ("snapshot", "slow")]
    assert [(e["name"], e["args"]["value"]) for e in trace.phase("C")] == [
        ("queue", 2**53 + 1), ("load", Decimal("2.5"))]


def location_of(marker, file="puppet_markers.c"):
    lines = (SOURCES / file).read_text().splitlines()
    return f"tests/programs/{file}:{next(n for n, line in enumerate(lines, 1) if marker in line)}"


@pytest.mark.both_modes
def test_outputs_give_each_markers_file_and_line(lab):
    trace = lab.perform("every", "timed 0", "async_begin 9", options=["-o", "page.html", "-o", "run.tbpf"]).trace
    for name, marker in ("timed", '"timed"'), ("grouped", '"grouped"'), ("formatted-03", "BEGINF"):
        assert [span.location for span in trace.named(name)] == [location_of(marker)]
        assert location_of(marker) in (lab.folder / "page.html").read_text()
    assert trace.async_spans[-1].location == location_of("MARKER_ACT(async_begin")
    assert trace.phase("i")[1]["args"] == {"source_location": location_of('"tick"')}
    again = Trace(lab.run(TRACEBPF, "report", "run.tbpf", "-o", "-").stdout.encode())
    assert [span.location for span in again.spans] == [span.location for span in trace.spans]


@pytest.mark.host
def test_list_shows_the_literal_names_of_a_stripped_binary(lab):
    assert lab.run("strip", lab.program("puppet")).returncode == 0
    listed = re.findall(r"(?m)^    (\w+) +(.*?) +(\S+)$", lab.run(TRACEBPF, "list", "./puppet").stdout)
    assert set(listed) >= {("span", "work", location_of('"work"', "puppet.c")), ("instant", "tick", location_of('"tick"')),
                           ("async", "request", location_of("MARKER_ACT(async_begin")),
                           ("instant", "(named at run time)", location_of("MARKER_ACT(instant"))}


@pytest.mark.both_modes
def test_times_lie_between_the_programs_own_readings(lab):
    trace = lab.perform(*(f"timed {ns}" for ns in (0, 50_000, 3_000_000))).whole(24)
    assert len(trace.named("timed")) == 3
    for span, clock in zip(trace.named("timed"), trace.named("clock")):
        assert clock.args["before"] <= trace.origin + span.begin <= clock.args["inside"]
        assert clock.args["last"] <= trace.origin + span.end <= clock.args["after"]


@pytest.mark.both_modes
def test_arguments_are_evaluated_once_and_only_when_traced(lab):
    puppet = lab.puppet()
    assert (puppet.do("enabled").result, puppet.do("evaluate").result) == (0, 0)
    tracer = lab.tracer("-p", puppet.pid)
    assert (puppet.do("enabled").result, puppet.do("evaluate").result) == (1, 5)
    tracer.stop().whole(9)
    assert puppet.do("enabled").result == 0


@pytest.mark.both_modes
def test_async_spans_cross_threads_and_a_restart_is_flagged(lab):
    trace = lab.perform("async_begin 1", "async_begin 2", "async_begin 2", "thread", "async_end 1",
                        "async_end 2", "async_end 3", "leave", "async_begin 4").whole(7)
    assert [(span.args["id"], span.flag) for span in trace.async_spans] == [
        (2, "no end"), (1, None), (2, None), (3, "no begin"), (4, "no end")]


@pytest.mark.both_modes
def test_markers_in_a_signal_handler(lab):
    assert lab.perform("handlers 11").whole(24).paths() == {"interrupted": 1, "interrupted/handler": 11}


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_bad_pointers_do_not_crash_the_target(lab):
    assert lab.perform("bad_pointers").whole(6).paths() == Counter(["edge", "(unreadable)", "(unknown)"])


@pytest.mark.parametrize("offset", [4096, pytest.param(2**19 - 5, marks=pytest.mark.kernel)])
def test_a_name_in_pages_that_the_process_never_touched(lab, offset):
    (lab.folder / "names").write_bytes((bytes(offset) + b"from a cold page").ljust(2**20, b"\0"))
    assert lab.perform(f"untouched {offset} names").whole(2).paths() == {"from a cold page": 1}


@pytest.mark.parametrize("size", [23, 24, 63, 64, 71, 72, 255])
@pytest.mark.both_modes
def test_strings_within_the_limit_are_whole(lab, size):
    tracer = lab.perform("everywhere 0 " + "x" * size)
    (span,) = tracer.whole(6).spans
    assert {span.name, span.group, *span.args.values()} == {"x" * size}
    assert tracer.stats["truncated"] == 0


@pytest.mark.both_modes
def test_long_strings_are_cut_at_a_character_and_counted(lab):
    tracer = lab.perform("everywhere 0 x" + "é" * 600)
    (span,) = tracer.whole(6).spans
    assert span.name == span.group and is_shortened(span.name, "x" + "é" * 600)
    assert span.args["text"] == "x" + "é" * 509 + "…"
    assert tracer.stats["truncated"] == 8
    assert "8 strings truncated" in tracer.messages


@pytest.mark.kernel
@pytest.mark.both_modes
def test_long_names_that_differ_anywhere_stay_apart(lab):
    names = [f"{'x' * before}{letter}{'y' * after}" for letter in "ab"
             for before, after in ((255, 0), (300, 300), (3000, 900))]
    tracer = lab.perform("spans 3", *(act for name in 2 * names for act in (f"begin 0 {name}", "end")))
    spans = [span for span in tracer.whole(36).spans if "…" in span.name]
    assert all(is_shortened(span.name, name) for span, name in zip(spans, 2 * names, strict=True))
    assert [row["count"] for name, row in tracer.table.items() if "…" in name] == [2] * 6


@pytest.mark.both_modes
def test_any_bytes_give_valid_files_and_a_safe_terminal(lab):
    every_byte = "".join(f"%{byte:02x}" for byte in range(1, 256))
    puppet = lab.puppet()
    puppet.do(b"rename 0 \x1b[2J\"\xff\\\r")
    tracer = lab.tracer("-p", puppet.pid, "-o", "summary.txt")
    puppet.do(f"everywhere 0 {every_byte}", "everywhere 0 =1+1", "everywhere 0 %c2%9b%e2%80%ae")
    trace = tracer.stop().whole(18)
    assert trace.spans[0].name == bytes(range(1, 128)).decode() + "\ufffd" * 128
    assert trace.names("process_name") == trace.names("thread_name") == {puppet.pid: '\x1b[2J"\ufffd\\\r'}
    assert "'=1+1" in tracer.table
    for text in tracer.messages, (lab.folder / "summary.txt").read_bytes().decode():
        assert text.replace("\n", "").isprintable()


def test_recursion_counts_once_and_deep_spans_stay_in_the_statistics(lab):
    tracer = lab.perform("recurse 300")
    assert len(tracer.trace.spans) == 250
    row, top = tracer.table["recurse"], tracer.trace.spans[0]
    assert row["count"] == 300
    assert row["total_ns"] == row["self_ns"] + row["overhead_ns"] == row["max_ns"] == top.end - top.begin
    assert (tracer.stats["events"], tracer.stats["capped"]) == (600, 100)
    assert "100 events at a depth over 250" in tracer.messages


@pytest.mark.both_modes
def test_attaching_inside_spans(lab):
    puppet = lab.puppet()
    puppet.do("scope", "function", "named_scope 0 made at run time", "begin 0 plain")
    tracer = lab.tracer("-p", puppet.pid)
    puppet.do("spans 3", "end", "leave", "leave", "leave", "begin 0 open at detach", "spans 2")
    outer = "literal scope <no begin>/function <no begin>/(unknown) <no begin>"
    paths = tracer.stop().whole(25).paths()
    assert paths == work(3, f"{outer}/(unknown) <no begin>/") + work(2, "open at detach <no end>/") + Counter(
        ["literal scope <no begin>", "literal scope <no begin>/function <no begin>", outer,
         f"{outer}/(unknown) <no begin>", "open at detach <no end>"])
    assert tracer.stats["incomplete"] == 5
    assert [tracer.table["function"][key] for key in ("count", "total_ns", "incomplete")] == [0, 0, 1]


@pytest.mark.parametrize("act", ["leak_in_scope", "leak_in_pair"])
@pytest.mark.both_modes
def test_a_missing_inner_end_spoils_nothing_around_it(lab, act):
    paths = lab.perform(act, act, "spans 1", act, "spans 1").whole(29).paths()
    assert paths == Counter({"outer": 3, "outer/leaked <no end>": 3}) + work(3, "outer/leaked <no end>/") + work(2)


@pytest.mark.kernel
def test_stock_probes_need_no_flag(lab):
    trace = lab.tracer("--", lab.program("stock")).wait().whole(10)
    assert trace.paths() == Counter(
        ["literal", "literal/global", "literal/third", "literal/field", "literal/second"])
