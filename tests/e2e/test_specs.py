"""--span, on a program with stock probes of its own: tests/programs/own_probes.c."""
import os
import re
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
from harness import TRACEBPF, Puppet, wait_until
from test_flight import Dump

ORDER = "shop:order__start(item=str(arg0)),order__done(price=arg0)"
PACK = "shop:pack__start,pack__done"
PARCEL = ('shop:parcel__start(n=arg0, depot=str(arg1)), parcel__commit(n=arg0, depot=str(arg1), '
          'outcome="arrived") | parcel__abort(n=arg0, depot=str(arg1), outcome="lost")')


def spans(*specs):
    return [word for spec in specs for word in ("--span", spec)]


def launch(lab, *options):
    tracer = lab.tracer(*options, "--", lab.program("own_probes"))
    return Puppet(tracer.process), tracer


def perform(lab, specs, *acts, options=()):
    shop, tracer = launch(lab, *spans(*specs), *options)
    shop.do(*acts)
    shop.finish()
    return tracer.wait()


def instants(trace):
    return [(event["name"], event.get("args", {})) for event in trace.phase("i")]


def test_a_pair_takes_arguments_from_both_ends(lab):
    trace = perform(lab, [ORDER, PACK], "order 2").whole(events=8)
    assert trace.paths() == {"order": 1, "order/pack": 1, "order/pack/pack": 1, "order/pack/pack/pack": 1}
    (order,) = trace.named("order")
    assert (order.group, order.args) == ("shop", {"item": "tea", "price": 20})


@pytest.mark.parametrize("options, name, args", [
    ('name="buy {item}" group=till', "buy tea", {"price": 10}),
    ("name={price}p group=till", "10p", {"item": "tea"}),
])
def test_either_end_may_name_the_span(lab, options, name, args):
    (span,) = perform(lab, [f"{ORDER} {options}"], "order 1").whole(events=2).spans
    assert (span.name, span.group, span.args) == (name, "till", args)


@pytest.mark.kernel
def test_integers_of_every_size_and_place(lab):
    spec = "shop:numbers(a=arg0,b=arg1,c=arg2,d=arg3,constant=arg4,symbol=arg5,indexed=arg6,p=ptr(arg7))"
    assert instants(perform(lab, [spec], "numbers 2").whole(events=1)) == [("numbers", {
        "a": -2, "b": 65534, "c": -2, "d": -2, "constant": -7, "symbol": -22, "indexed": 33, "p": "0xabc0"})]


def test_strings(lab):
    spec = "shop:strings(counted=str(arg0,arg1), bad=str(arg4), null=str(arg3), long=str(arg2))"
    tracer = perform(lab, [spec], "strings 0", "strings 1023", "strings 1024")
    assert [args for _, args in instants(tracer.whole(events=3))] == [
        {"counted": "zzz", "bad": "(unreadable)", "long": text} for text in ("", "x" * 1023, "x" * 1020 + "…")]
    assert tracer.stats["truncated"] == 1


def test_an_unreadable_argument_costs_only_itself(lab):
    tracer = perform(lab, ["shop:odd(vector=arg0, symbol=arg1, fine=arg2, beyond=arg9)"], "odd")
    assert instants(tracer.whole(events=1)) == [("odd", {"fine": 5})]
    assert re.findall("cannot read '(.*)' of shop:odd", tracer.messages) == ["vector", "symbol", "beyond"]


def test_keyed_spans_overlap_and_cross_threads(lab):
    acts = "ship 1", "ship 2", "deliver 1", "ship 3", "lose 2", "lose 4"
    trace = perform(lab, [PARCEL + " key={n}"], *acts).whole(events=6)
    assert {span.args["id"]: (span.args.get("outcome"), span.flag) for span in trace.named("parcel")} == {
        1: ("arrived", None), 2: ("lost", None), 3: (None, "no end"), 4: ("lost", "no begin")}
    (span,) = perform(lab, [PARCEL + " key={depot}/{n}"], "ship 7", "deliver 7").trace.async_spans
    assert span.args == {"key": "north/7", "outcome": "arrived"}


def test_for_next_and_with(lab):
    specs = [ORDER, "shop:customer(who=str(arg0)) for-next", "shop:gated with=gate"]
    acts = "customer 1", "order 0", "order 0", "customer 1", "customer 0", "order 0", "gated"
    trace = perform(lab, specs, *acts).whole(events=10)
    assert [span.args.get("who") for span in trace.spans] == ["alice", None, None]
    assert instants(trace) == [("gated", {})]


@pytest.mark.parametrize("acts, events, paths", [
    (["fail 1", "order 0"], 7, ["order <no end>", "order <no end>/pack <no end>",
                                "order <no end>/pack <no end>/pack <no end>", "order", "order/pack"]),
    (["fail 0", "fail 0", "order 1"], 10, 2 * ["order <no end>", "order <no end>/pack <no end>"]
     + ["order", "order/pack", "order/pack/pack"]),
    (["recover 0", "order 0"], 7, ["order", "order/pack <no end>", "order", "order/pack"]),
    (["mixed 1", "mixed 0"], 10, ["own", "own/order <no end>", "own/order <no end>/pack <no end>",
                                  "own", "own/order", "own/order/pack"]),
    (["inside 0", "inside 1", "order 0"], 11, ["order", "order/own", "order", "order/own <no end>",
                                               "order", "order/pack"]),
])
def test_missing_ends(lab, acts, events, paths):
    assert perform(lab, [ORDER, PACK], *acts).whole(events).paths() == Counter(paths)


def test_our_own_span_survives_an_abandoned_one_around_it(lab):
    trace = perform(lab, [ORDER], "fail 0", "mixed 0", "order 0").whole(events=7)
    assert trace.paths() == {"order <no end>": 1, "order <no end>/own": 1, "order <no end>/own/order": 1,
                             "order": 1}


def test_probes_in_helpers_nest_by_name_or_on_request(lab):
    spec = "shop:call__entry(n=arg0),call__return name=f{n}"
    trace = perform(lab, [spec], "enter 1", "enter 2", "leave", "leave", "enter 3", "enter 3", "leave").trace
    assert trace.paths() == {"f1": 1, "f1/f2": 1, "f3 <no end>": 1, "f3": 1}
    trace = perform(lab, [spec + " nested"], "enter 3", "enter 3", "leave", "leave").trace
    assert trace.paths() == {"f3": 1, "f3/f3": 1}


def test_attaching_inside_a_span(lab):
    shop = lab.puppet(lab.program("own_probes"))
    assert shop.do("enter 1").result == 0
    tracer = lab.tracer("-p", shop.pid, "-o", "t.txt", "-o", "t.tbpf",
                        *spans("shop:call__entry,call__return", PACK))
    assert shop.do("order 0", "leave").result != 0
    assert tracer.stop().whole(events=3).paths() == {"call <no begin>": 1, "call <no begin>/pack": 1}
    again = lab.run(TRACEBPF, "report", "t.tbpf", "-o", "summary:-").stdout
    for summary in tracer.messages, (lab.folder / "t.txt").read_text(), again:
        assert summary.count("Never fired: shop:call__entry.\n") == 1
    assert shop.do("order 0").result == 0, "the semaphore is still raised"


def test_losses_are_counted_in_probes_and_break_no_later_span(lab):
    shop = lab.puppet(lab.program("own_probes"))
    tracer = lab.tracer("-p", shop.pid, "--buffer-size", "4K", *spans(ORDER, PACK))
    tracer.freeze()
    shop.do("orders 101")
    tracer.send(signal.SIGCONT)
    wait_until(lambda: b'"order"' in tracer.file(".json").read_bytes(), "the ring is drained")
    shop.do("order 1")
    stats = tracer.stop().stats
    assert stats["lost"] and stats["events"] + stats["lost"] == 410
    assert [span.path for span in tracer.trace.spans[-3:]] == ["order", "order/pack", "order/pack/pack"]


def test_a_capture_gives_the_same_trace(lab):
    acts = "fail 1", "mixed 0", "ship 1", "deliver 1", "customer 1", "order 1", "inside 1"
    specs = [ORDER, PACK, PARCEL + " key={n}", "shop:customer(who=str(arg0)) for-next"]
    tracer = perform(lab, specs, *acts, options=["-o", "all.tbpf", "--memory"])
    assert "max_rss_kb" in str(tracer.trace.named("order")[-1].args)
    run = lab.run(TRACEBPF, "report", "all.tbpf", "-o", "again.json")
    assert run.returncode == 0 and "warning" not in run.stderr
    assert (lab.folder / "again.json").read_text() == tracer.file(".json").read_text()


@pytest.mark.parametrize("option", ["--sched", "--fast"])
def test_specs_mix_with_other_options(lab, option):
    lab.fast = option == "--fast"
    trace = lab.undisturbed("own_probes", lambda: perform(
        lab, [ORDER, PACK], "warm", *101 * ["mixed 0"], options=[option])).whole(events=606)
    assert [trace.paths()[path] for path in ("own", "own/order", "own/order/pack")] == [101] * 3
    assert all(("cpu_ns" in span.args) == (option == "--sched") for span in trace.named("pack"))


def test_top_shows_specs(lab):
    run = lab.run(TRACEBPF, "top", "--interval", "1h", *spans(PACK + " name=wrapping"), "--", "sh", "-c",
                  f"echo orders 7 | {lab.program('own_probes')} >/dev/null")
    assert run.returncode == 0 and "wrapping" in run.stdout


def test_the_flight_recorder_keeps_a_span_that_began_before_its_window(lab):
    shop = lab.puppet(lab.program("own_probes"))
    call = "shop:call__entry(n=arg0),call__return"
    tracer = lab.tracer("-p", shop.pid, *spans(call, ORDER), "--flight", "1s")
    shop.do("enter 5")
    since = time.monotonic()
    wait_until(lambda: shop.do("order 0") and time.monotonic() > since + 1.5, "the window has moved on")
    shop.do("leave")
    tracer.send(signal.SIGUSR1)
    trace = Dump(tracer, 1).trace
    assert [span.args for span in trace.named("call")] == [{"n": 5}]
    assert {span.parent.name for span in trace.named("order")} == {"call"}


def test_filters_count_probes(lab):
    stats = perform(lab, [ORDER, PACK], "order 1", "fail 0", "order 0", options=["--only", "pack"]).stats
    assert (stats["events"], stats["filtered"]) == (12, 5)


@pytest.mark.kernel
def test_hot_probes_spare_bystanders_and_reach_children_late(lab):
    bystander = lab.puppet(lab.program("own_probes"))
    shop, tracer = launch(lab, "-v", *spans(ORDER, PACK + " hot"))
    assert bystander.do("order 0").result == 0
    shop.do("order 0")
    child = shop.do("child").pid
    tracer.wait_for(f"hot sites for pid {child}: Success")
    descriptors = Path(f"/proc/{tracer.pid}/fd")
    with_child = len(os.listdir(descriptors))
    shop.do("orders 3", "")
    wait_until(lambda: len(os.listdir(descriptors)) < with_child, "the child's links are released")
    shop.finish()
    trace = tracer.wait().trace
    assert trace.paths(shop.pid) == {"order": 1, "order/pack": 1}
    assert trace.paths(child) == {"order": 3, "order/pack": 3}
    (blind,) = tracer.stats["blind_intervals"]
    assert blind["pid"] == child and "forked" in blind["reason"]


def test_hot_probes_are_ready_in_a_file_that_a_script_runs(lab):
    tracer = lab.tracer(*spans(PACK + " hot"), "--", "sh", "-c", f"exec {lab.program('own_probes')}")
    shop = Puppet(tracer.process)
    shop.do("orders 2")
    shop.finish()
    assert tracer.wait().whole(events=4).paths() == {"pack": 2}


@pytest.mark.parametrize("target", ["-p", "-fp", "-x"])
def test_hot_probes_of_running_processes(lab, target):
    shop, other = (lab.puppet(lab.program("own_probes")) for _ in range(2))
    tracer = lab.tracer(target, lab.program("own_probes") if target == "-x" else shop.pid, *spans(PACK + " hot"))
    shop.do("orders 2")
    assert bool(other.do("orders 3").result) == (target == "-x")
    assert tracer.stop().whole(events=10 if target == "-x" else 4).paths(shop.pid) == {"pack": 2}


def test_a_preset_file_and_a_spec_that_overrides_it(lab):
    (lab.folder / "shop.spans").write_text(f"# A shop\n\n{PACK}\n    name=wrap\n{ORDER}\nshop:absent\n")
    shop, tracer = launch(lab, "--preset", "shop.spans", *spans(ORDER + " name={item}"))
    shop.do("order 0")
    shop.finish()
    assert tracer.wait().whole(events=4).paths() == {"tea": 1, "tea/wrap": 1}
    assert re.findall("warning: (.*);", tracer.messages) == ["the target has no probe shop:absent"]


def test_list_shows_arguments_and_pairs(lab):
    listed = lab.run(TRACEBPF, "list", lab.program("own_probes")).stdout
    assert "  shop:parcel__start(arg0 i64, arg1 u64)  1 site\n" in listed
    assert "  shop:odd(arg0 unreadable, " in listed and "tracebpf:begin" in listed
    assert re.findall("--span '(shop.*)'", listed) == [
        "shop:call__entry,call__return", "shop:order__start,order__done", PACK,
        "shop:parcel__start,parcel__commit|parcel__abort"]


@pytest.mark.parametrize("arguments, status, message", [
    (spans("shop:a(x=arg),b"), 2, "column 10: expected arg0 to arg11, .*\n  shop:a.x=arg.,b\n {11}\\^\n"),
    (["--preset", "./bad"], 2, r"\./bad: line 3, column 3: expected name=.*\n    nmae=x\n    \^\n"),
    (["--preset", "./absent"], 2, "cannot read the preset ./absent: No such file"),
    (["--preset", "/dev/null"], 2, "holds no spec"),
    (["--preset", "postgress"], 2, "the nearest presets are postgres, "),
    (spans("shop:order_start,order__done"), 1, "no probe shop:order_start; the nearest are shop:order__start, "),
    (spans("shpo:pack__done"), 1, "the nearest are shop:pack__done, "),
    (["--preset", "hotspot"], 1, "the preset hotspot does not fit"),
])
def test_bad_specs(lab, arguments, status, message):
    (lab.folder / "bad").write_text("shop:gate\nshop:a,b\n  nmae=x\n")
    run = lab.run(TRACEBPF, *arguments, "-p", lab.puppet(lab.program("own_probes")).pid)
    assert run.returncode == status and re.search(message, run.stderr), run.stderr
    assert not (lab.folder / "trace.json").exists()


def test_an_unknown_probe_stops_a_launch_only_if_its_provider_is_there(lab):
    run = lab.run(TRACEBPF, *spans("shop:pack"), "--", lab.program("own_probes"))
    assert (run.returncode, run.stdout) == (125, "") and "the nearest are shop:pack__" in run.stderr
    assert "warning: the target has no probe later:on" in perform(lab, ["later:on"], "mixed 0").messages


@pytest.mark.host
def test_fast_is_not_advised_for_probes_that_it_cannot_speed_up(lab):
    # The kernel reports a thread's load only after 40 ms, which this outlasts on any machine.
    messages = perform(lab, [ORDER], "orders 200000").messages
    assert "probes cost thread" in messages and "--fast" not in messages
