"""What tracing costs is told apart from the program's own time, and is limited."""
import platform
import re
from statistics import median

import pytest

pytestmark = pytest.mark.host
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="--function is x86-64 only")


@pytest.mark.both_modes
def test_the_estimate_is_within_a_third(lab):
    tracer = lab.tracer("--depth", "1", "--", lab.program("inflated"), "200", "1000").wait()
    rounds = zip(tracer.trace.named("parse"), tracer.trace.named("unmarked"), strict=True)
    # Each round has its own measure of the truth, so that a busy machine spoils only a few.
    ratios = [parse.overhead / max(1, parse.end - parse.begin - (unmarked.end - unmarked.begin))
              for parse, unmarked in rounds]
    assert 2 / 3 < median(ratios) < 4 / 3
    parse, field = tracer.table["parse"], tracer.table["field"]
    assert parse["self_ns"] + field["self_ns"] + parse["overhead_ns"] == parse["total_ns"]
    ranks = [row["total_ns"] - row["overhead_ns"] for row in tracer.table.values()]
    assert ranks == sorted(ranks, reverse=True)
    assert re.search(r"(?m)^name .* max overhead$", tracer.messages)


def test_fast_is_advised_for_a_thread_that_is_mostly_idle(lab):
    messages = lab.tracer("--", lab.program("inflated"), "5", "250000").wait().messages
    assert re.search(r"an estimated \d\d% of the time of parse; use --fast", messages)


def test_fast_is_advised_by_the_threads_cpu_time(lab):
    messages = lab.perform("spans 200000", options=["--exclude", "*"]).messages
    assert int(re.search(r"an estimated (\d+)% of its CPU time .* or use --fast", messages)[1]) > 50
    assert "an estimated" not in lab.perform("spans 100").messages


@on_x86
def test_a_function_that_its_probes_swamp_is_given_up(lab):
    rounds = 2000  # 24 million calls, which would take minutes
    tracer = lab.tracer("--function", "inflated:compute", "--function", "inflated:main",
                        "--exclude", "compute", "--depth", "2", "--", lab.program("inflated"),
                        rounds, "0").wait()
    assert "compute was given up" in tracer.messages and "--max-overhead" in tracer.messages
    assert not tracer.stats["whole"] and "compute" in str(tracer.stats["blind_intervals"])
    assert [tracer.table[name]["count"] for name in ("main", "render")] == [1, rounds]


@on_x86
def test_no_limit_keeps_every_call(lab):
    tracer = lab.tracer("--function", "inflated:compute", "--max-overhead", "none", "--depth", "1",
                        "--", lab.program("inflated"), "15", "0").wait()
    assert tracer.table["compute"]["count"] == 15 * 12_000 and tracer.stats["whole"]


@on_x86
def test_one_is_given_up_though_no_thread_lasts(lab):
    tracer = lab.tracer("--function", "built:count", "--exclude", "*", "--",
                        lab.compile_once("gcc", "-O2", "-pthread", "brief_threads.c")).wait()
    assert "was given up" in tracer.messages
