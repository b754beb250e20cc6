"""Spans in untidy code have their true lengths, or are flagged. The programs say what is true."""
from collections import Counter, defaultdict

import pytest
from harness import ROOT, SOURCES
from test_flight import Dump, marks

OLD_HEADER = ["-include", ROOT / "tests/data/header-1.0/tracebpf.h"]
CLOCK_ERROR = 10_000  # ns; a third of the time that the programs leave between markers


def complete(trace, name):
    return [span for span in trace.named(name) if not span.flag]


def play(lab, *command, options=()):
    """Checks that the complete spans are exactly those that the program says have ended."""
    with open(lab.folder / "truth", "w") as told:
        tracer = lab.tracer(*options, "--", *command, stdout=told).wait()
    truths = defaultdict(list)
    for name, *numbers in map(str.split, (lab.folder / "truth").read_text().splitlines()):
        truths[name].append([int(number) for number in numbers])
    assert truths and tracer.stats["lost"] == tracer.stats["capped"] == 0
    for name, expected in truths.items():
        spans = sorted(complete(tracer.trace, name), key=lambda span: span.end)
        assert len(spans) == len(expected) == tracer.table[name]["count"], name
        for span, (own_id, before, inside, last, after) in zip(spans, expected):
            assert before - CLOCK_ERROR <= tracer.trace.origin + span.begin <= inside + CLOCK_ERROR
            assert last - CLOCK_ERROR <= tracer.trace.origin + span.end <= after + CLOCK_ERROR
            assert span.args.get("id", -1) == own_id
    return tracer


def flagged(tracer):
    return Counter(span.name for span in tracer.trace.spans + tracer.trace.async_spans if span.flag)


def line_of(comment):
    lines = (SOURCES / "untidy.c").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if f"/* {comment} */" in line)


@pytest.mark.both_modes
@pytest.mark.parametrize("scene, leaked", [
    pytest.param("early_return", {"request": 300}, marks=pytest.mark.kernel),
    ("skipped_end", {"parse": 2}), ("branches", {"read": 1}), ("helper", {}), ("loop_opens", {}),
    ("long_jump", {"attempt": 3}), ("wrappers", {}), ("wrappers_leak", {"outer": 1, "wrapped": 1})])
def test_plain_c(lab, scene, leaked):
    assert flagged(play(lab, lab.program("untidy"), scene)) == leaked


@pytest.mark.parametrize("scene, name, count",
                         [("early_return", "request", 300), ("skipped_end", "parse", 2)])
def test_the_summary_names_the_begin_whose_end_is_skipped(lab, scene, name, count):
    messages = play(lab, lab.program("untidy"), scene).messages
    line = line_of(scene.replace("_", " "))
    assert f"for {count} spans of {name}, begun at tests/programs/untidy.c:{line}." in messages


@pytest.mark.host
@pytest.mark.both_modes
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_goto_past_a_scope(lab, level):
    tracer = play(lab, lab.compile_once("gcc", level, "untidy.c"), "goto_past_scope")
    assert tracer.trace.paths() == {"request": 12, "request/parse": 6}


@pytest.mark.host
@pytest.mark.parametrize("scene, leaked",
                         [("early_return", {"request": 300}), ("helper", {}), ("loop_opens", {})])
def test_a_binary_of_the_released_header(lab, scene, leaked):
    program = lab.compile_once("gcc", "-O2", *OLD_HEADER, "untidy.c")
    assert flagged(play(lab, program, scene)) == leaked


@pytest.mark.host
@pytest.mark.both_modes
@pytest.mark.may_not_stamp
def test_old_and_new_objects_in_one_binary(lab):
    old = lab.compile("gcc", "-O2", "-c", *OLD_HEADER, "plugin.c", output="old.o")
    tracer = lab.tracer("--", lab.compile("gcc", "-O2", "brief.c", old)).wait()
    assert len(tracer.whole(12).spans) == 6 and not flagged(tracer)


@pytest.mark.host
@pytest.mark.parametrize("header", [[], OLD_HEADER], ids=["new", "old"])
def test_leaked_spans_do_not_fool_a_trigger(lab, header):
    program = lab.compile_once("gcc", "-O2", *header, "untidy.c")
    with open(lab.folder / "truth", "w") as told:
        tracer = lab.tracer("--flight", "1m", "--trigger", "request>200ms", "--cooldown", "0",
                            "--", program, "early_return_then_slow", stdout=told).wait()
    trace = Dump(tracer, 1).trace
    slow = max(complete(trace, "request"), key=lambda span: span.end - span.begin)
    assert slow.end - slow.begin > 300_000_000
    assert [round(mark["ts"] * 1000) for mark in marks(trace)] == [slow.begin + 200_000_000]
    assert "Dump 2" not in tracer.messages


@pytest.mark.host
@pytest.mark.both_modes
@pytest.mark.parametrize("compiler, level", [("g++", "-O0"), ("g++", "-O2"), ("clang++", "-O2")])
@pytest.mark.parametrize("scene, leaked", [("methods", {"parse": 1}), ("lambdas", {"parse": 1}),
                                           ("coroutines", {}), ("coroutines_on_threads", {})])
def test_cplusplus(lab, compiler, level, scene, leaked):
    program = lab.compile_once(compiler, "-std=c++20", level, "untidy.cpp", "-pthread")
    assert flagged(play(lab, program, scene)) == leaked


@pytest.mark.both_modes(fast=pytest.mark.kernel)
@pytest.mark.parametrize("threads", [[], ["threads"]])
def test_fibers(lab, threads):
    tracer = play(lab, lab.program("fibers"), *threads, options=["-o", "paths.folded"])
    assert not flagged(tracer)
    assert [line.split()[0] for line in (lab.folder / "paths.folded").read_text().splitlines()] == [
        "request", "request;query"]


@pytest.mark.both_modes
def test_a_plain_span_around_the_switch_to_a_fiber(lab):
    assert not flagged(play(lab, lab.program("fibers"), "plain"))
