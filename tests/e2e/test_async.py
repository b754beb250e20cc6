"""Async spans that threads enter. tests/unit/visits.c has the arithmetic."""
import pytest
from harness import TRACEBPF
from otlp import decode
from test_sched import MS, TIMES
from traces import Trace

# Two requests take turns on one thread, and then on another. The second begins a third.
TURNS = ["async_begin 1", "async_begin 2",
         "async_enter 1", "argument 10 size", "spans 1", "timed 100000", "async_leave",
         "async_enter 2", "argument 20 size", "spans 2", "async_leave",
         "thread", "async_enter 1", "spans 4", "async_leave",
         "async_enter 2", "async_begin 3", "async_leave", "spans 8", "leave",
         "async_end 3", "async_end 1", "async_end 2"]


@pytest.mark.kernel
@pytest.mark.both_modes
def test_what_begins_in_between_belongs_to_the_async_span(lab):
    tracer = lab.perform(*TURNS, options=["-o", "paths.folded", "-o", "run.tbpf"])
    trace = tracer.whole(84)
    assert [span.args for span in trace.async_spans] == [
        {"id": 3, "async_parent": "request 2"}, {"id": 1, "size": 10}, {"id": 2, "size": 20}]
    assert [span.args.get("async_parent") for span in trace.named("work")] == (
        ["request 1"] + 2 * ["request 2"] + 4 * ["request 1"] + 8 * [None])
    assert {line.split()[0] for line in (lab.folder / "paths.folded").read_text().splitlines()} >= {
        "request", "request;request", "request;timed"}
    again = Trace(lab.run(TRACEBPF, "report", "run.tbpf", "-o", "-").stdout.encode())
    assert again.events == trace.events


@pytest.mark.both_modes
def test_scheduler_times_are_those_of_the_visits(lab):
    acts = "async_begin 1", "timed 60000000", "async_enter 1", "timed 20000000", "async_leave"
    tracer = lab.undisturbed("puppet", ends_all_along=True,
                             attempt=lambda: lab.perform(*acts, "async_end 1", options=["--sched"]))
    (request,), (before, inside) = tracer.trace.named("request"), tracer.trace.named("timed")
    visited = sum(request.args[key] for key in TIMES)
    assert 20 * MS <= inside.end - inside.begin <= visited <= request.end - before.end
    assert all(request.args[key] >= inside.args[key] - MS for key in TIMES)


@pytest.mark.viewer
def test_otlp_has_their_children(lab):
    lab.perform(*TURNS, options=["-o", "otlp:out"])
    spans = decode((lab.folder / "out").read_bytes())
    by_id = {span.id: span for span in spans}
    assert sorted((span.name, by_id[span.parent].args["id"]) for span in spans
                  if span.parent and span.name in ("request", "work")) == (
        [("request", 2)] + 5 * [("work", 1)] + 2 * [("work", 2)])
