"""The flight recorder writes nothing until a trigger, and then a whole trace."""
import os
import re
import signal
import time
from collections import Counter

import pytest
from harness import NOBODY, TRACEBPF, Tracer, process_status, wait_until
from test_sched import MS, TIMES, attach, frames, proceed, states
from traces import Trace, parse, work


class Dump(Tracer):
    """Waits for a dump, and reads its files as those of a run."""

    def __init__(self, tracer, number):
        tracer.wait_for(rf"^Wrote \S+\.{number}\.csv")
        self.stem = tracer.stem.with_suffix(f".{number}.json")


def marks(trace):
    return [event for event in trace.phase("i") if event["name"] == "snapshot"]


def written(lab):
    return sorted(path.name for path in lab.folder.iterdir() if path.name != "puppet")


def let_pass(seconds):
    """Where the passing of time is itself the condition."""
    end = time.monotonic() + seconds
    wait_until(lambda: time.monotonic() > end, "the time has passed")


def test_nothing_is_written_without_a_trigger(lab):
    puppet, tracer = lab.attach("--flight", "1m", "--trigger", "work>1h", "--trigger", "wrok>1ms")
    puppet.do("spans 101")
    assert written(lab) == []
    tracer.stop()
    assert written(lab) == []
    assert re.findall("trigger '(.*)' never matched", tracer.messages) == ["wrok>1ms"]
    assert "Nothing triggered a dump" in tracer.messages and "202 spans" in tracer.messages


@pytest.mark.both_modes
def test_a_slow_span_is_dumped_and_marked(lab):
    puppet, tracer = lab.attach("--flight", "1m", "--trigger", "tim*>20ms", "--min-duration", "1ns")
    puppet.do("spans 101", "timed 30000000")
    first = Dump(tracer, 1)
    (slow,) = first.trace.named("timed")
    (mark,) = marks(first.trace)
    assert mark["args"]["text"].startswith("trigger tim*>20ms: timed ")
    assert mark["tid"] == puppet.pid and int(mark["ts"] * 1000) == slow.begin + 20_000_000
    assert first.trace.paths() >= work(101) and first.trace.is_complete
    assert first.trace.names("thread_name") == {puppet.pid: "puppet"}
    assert first.stats["stop_reason"] == "trigger" and first.stats["blind"] == 0
    tracer.stop()
    assert written(lab) == ["run1.1.csv", "run1.1.json", "run1.1.stats"]


@pytest.mark.parametrize("act, name", [("function", "function"), ("async_begin 7", "request")])
@pytest.mark.both_modes
def test_a_span_that_never_ends_triggers_once(lab, act, name):
    puppet, tracer = lab.attach("--flight", "200ms", "--trigger", f"{name}>50ms", "--cooldown", "0")
    puppet.do(act)
    trace = Dump(tracer, 1).trace
    assert [span.flag for span in trace.named(name)] == ["no end"]
    assert "still open" in marks(trace)[0]["args"]["text"]
    assert "Dump 2" not in tracer.stop().messages


@pytest.mark.host
def test_a_skipped_end_does_not_hide_a_later_hang(lab):
    puppet, tracer = lab.attach("--flight", "1s", "--trigger", "stuck>100ms", "-o", "t.txt", "-o", "t.html")
    puppet.do("begin 0 stuck", "end", "leak_in_pair", "begin 0 stuck")
    Dump(tracer, 1)
    tracer.stop()
    summary = (lab.folder / "t.1.txt").read_text()
    assert re.search(r"^stuck .* \+1 incomplete, one open for", summary, re.MULTILINE)
    for text in summary, (lab.folder / "t.1.html").read_text():
        assert re.search(r"Snapshot at .*100ms: stuck was still open", text)


@pytest.mark.both_modes
def test_old_events_go_but_open_spans_stay_whole(lab):
    puppet, tracer = lab.attach("--flight", "300ms", "-o", "all.tbpf", "-o", "all.json.gz")
    before = time.monotonic_ns()
    puppet.do("begin 0 outer", "async_begin 7", "timed 1000000", "spans 101")
    after = time.monotonic_ns()
    let_pass(1)
    tracer.freeze()
    puppet.do("spans 3", "async_end 7", "end")
    tracer.send(signal.SIGUSR1)
    tracer.send(signal.SIGCONT)
    first = Dump(tracer, 1)
    tracer.stop()
    (outer,), (request,) = first.trace.named("outer"), first.trace.named("request")
    assert before < first.trace.origin + outer.begin < first.trace.origin + request.begin < after
    assert not request.flag and request.args == {"id": 7} and not first.trace.named("timed")
    assert first.table["outer"]["self_ns"] < first.table["outer"]["total_ns"] - 1_000_000
    (before_window,) = first.trace.named("(before the window)")
    assert first.stats["blind"] == 0 and before_window.begin < outer.begin < before_window.end
    imported = lab.run(TRACEBPF, "report", first.file(".json"), "-o", "-").stdout
    assert len(Trace(imported.encode()).named("(before the window)")) == 1
    assert parse(imported.encode())[-1]["args"]["spans"] == 8
    assert marks(first.trace)[0]["args"]["text"] == "trigger SIGUSR1"
    again = lab.run(TRACEBPF, "report", "all.1.tbpf", "-o", "csv:-")
    assert again.stdout == first.file(".csv").read_bytes().decode()
    assert "all.1.json.gz" in written(lab)


@pytest.mark.both_modes
def test_a_span_longer_than_the_window_has_its_times_and_its_stack(lab):
    def attempt():
        for earlier in lab.folder.glob("t.1.*"):
            earlier.unlink()
        waiter, tracer = attach(lab, "lock", "line", options=[
            "--flight", "20ms", "--trigger", "lock>40ms", "--stacks=30ms", "-o", "t.tbpf", "-o", "t.pftrace"])
        proceed(waiter)
        dump = Dump(tracer, 1)
        tracer.stop()
        return dump

    first = lab.undisturbed("waiter", attempt)
    (span,) = first.trace.named("lock")
    assert sum(span.args[key] for key in TIMES) == span.end - span.begin and span.args["blocked_ns"] > 30 * MS
    assert "take_lock" in frames(first.trace.named("(blocked)")[0]) and first.stats["blind"] == 0
    again = lab.run(TRACEBPF, "report", "t.1.tbpf", "-o", "-")
    assert again.stdout == first.file(".json").read_text()


@pytest.mark.both_modes
def test_a_thread_that_hung_long_ago_is_dumped_with_its_stack(lab):
    waiter, tracer = attach(lab, "hang", options=["--flight", "50ms", "--stacks"])
    assert proceed(waiter) == b"hanging\n"
    wait_until(lambda: process_status(waiter.pid)["State"].startswith("S"), "it hangs")
    for number in 1, 2:
        let_pass(0.5)
        tracer.send(signal.SIGUSR1)
        trace = Dump(tracer, number).trace
        (span,), wait = trace.named("hang"), trace.named("(blocked)")[-1]
        assert span.flag == "no end" and span.args["blocked_ns"] > 450 * MS * number
        assert wait.parent is span and "descend" in frames(wait) and states(trace, span)[-1].name == "Sleeping"
    tracer.stop()


def test_recording_goes_on_and_stops_at_the_cap(lab):
    puppet, tracer = lab.attach("--flight", "1h", "--max-dumps", "2", "--cooldown", "1h")
    puppet.do("spans 20011", "every")
    assert Dump(tracer, 1).stats["stop_reason"] == "snapshot"
    puppet.do("every", "spans 7")
    tracer.send(signal.SIGUSR1)
    second = Dump(tracer, 2)
    assert second.table["work"]["count"] == 20018 and second.stats["lost"] == 0
    assert "--max-dumps of 2" in tracer.wait().messages
    assert puppet.do("enabled").result == 0


def test_triggers_in_a_cool_down_are_counted(lab):
    puppet, tracer = lab.attach("--flight", "1s", "--cooldown", "1h")
    puppet.do("every")
    Dump(tracer, 1)
    puppet.do("every", "every")
    assert "2 triggers made no dump" in tracer.stop().messages and len(written(lab)) == 3


def test_sigusr1_triggers_and_spares_a_launched_command(lab):
    puppet, tracer = lab.launch("--flight", "1h")
    puppet.do("spans 5")
    tracer.send(signal.SIGUSR1)
    assert Dump(tracer, 1).trace.paths(puppet.pid) == work(5)
    puppet.do("spans 1")
    assert puppet.finish() == 0


@pytest.mark.both_modes
def test_a_trigger_just_before_the_exit_is_not_lost(lab):
    tracer = lab.perform("spans 5", "every", options=["--flight", "1h"])
    assert Dump(tracer, 1).table["work"]["count"] == 5


@pytest.mark.kernel
@pytest.mark.parametrize("number, skipped", [(signal.SIGSEGV, ""), (signal.SIGSEGV, "exit-hook"),
                                             (signal.SIGKILL, "exit-hook")])
def test_a_fatal_signal_triggers_a_dump(lab, number, skipped):
    puppet = lab.puppet()
    tracer = lab.tracer("-p", puppet.pid, "--flight", "1h", env={"TRACEBPF_NO_FEATURES": skipped})
    puppet.do("spans 5", "function")
    os.kill(puppet.pid, number)
    dump = Dump(tracer, 1)
    assert f"Dump 1, pid {puppet.pid} was killed by {number.name}" in tracer.wait().messages
    assert dump.trace.paths() == work(5) + Counter(["function <no end>"])
    assert dump.stats["stop_reason"] == "fatal-signal"
    assert [(death["pid"], death["signal"]) for death in dump.stats["deaths"]] == [(puppet.pid, number)]


def test_ctrl_c_and_an_exec_from_a_thread_are_no_crash(lab):
    puppet, tracer = lab.launch("--flight", "1h")
    puppet.do("spans 1", "thread", f"exec 0 {lab.program('puppet')}", "spans 1")
    os.killpg(tracer.pid, signal.SIGINT)
    assert "Nothing triggered a dump" in tracer.wait(130).messages


def test_a_window_cut_short_by_memory_says_so(lab):
    puppet, tracer = lab.attach("--flight", "1h", "--flight-memory", "1M")
    puppet.do(*[f"everywhere 0 {number:04}{'x' * 240}" for number in range(2999)], "spans 3")
    tracer.send(signal.SIGUSR1)
    first = Dump(tracer, 1)
    assert "--flight-memory of 1.00 MiB was full" in tracer.messages
    assert "--flight-memory" in first.stats["blind_intervals"][-1]["reason"]
    assert first.table["work"]["count"] == 3 and 50 < len(first.table) < 2999


def test_losses_are_in_the_dump(lab):
    puppet, tracer = lab.attach("--flight", "1h", "--buffer-size", "4K")
    tracer.freeze()
    puppet.do("spans 1009")
    tracer.send(signal.SIGUSR1)
    tracer.send(signal.SIGCONT)
    stats = Dump(tracer, 1).stats
    assert stats["lost"] > 0 and stats["events"] + stats["lost"] == 4036 + 1  # and the mark


def test_dumps_belong_to_the_user_and_replace_nothing(lab):
    os.chown(lab.folder, NOBODY, NOBODY)
    (lab.folder / "trace.1.json").write_text("earlier")
    (lab.folder / "trace.2.json").symlink_to(lab.folder / "elsewhere")
    puppet = lab.puppet()
    tracer = lab.tracer("-p", puppet.pid, "--flight", "1h", outputs=False, env={"SUDO_UID": str(NOBODY)})
    puppet.do("every")
    tracer.wait_for("^Wrote trace.3.json")
    status = (lab.folder / "trace.3.json").stat()
    assert (status.st_uid, status.st_mode & 0o777) == (NOBODY, 0o600)
    assert Trace((lab.folder / "trace.3.json").read_bytes()).is_complete
    assert (lab.folder / "trace.1.json").read_text() == "earlier" and "elsewhere" not in written(lab)
    assert process_status(tracer.pid)["Uid"].split() == ["0"] * 4


def test_a_dump_that_fails_does_not_end_the_recording(lab):
    (lab.folder / "out").mkdir()
    puppet = lab.puppet()
    tracer = lab.tracer("-p", puppet.pid, "--flight", "1h", "-o", "stats:out/s", outputs=False)
    (lab.folder / "out").rmdir()
    puppet.do("every")
    tracer.wait_for("cannot write out/s.1")
    (lab.folder / "out").mkdir()
    tracer.send(signal.SIGUSR1)
    tracer.wait_for("^Wrote out/s.2").send(signal.SIGINT)
    tracer.wait(1)
    assert parse((lab.folder / "out/s.2").read_bytes())["spans"] > 0


@pytest.mark.parametrize("arguments, status, message", [
    ("--flight 1s --trigger request", 2, "'request' has no '>'"),
    ("--flight 1s --trigger >5ms", 2, "no name before"),
    ("--flight 1s --trigger request>5", 2, "no valid time"),
    ("--trigger request>5ms", 2, "add --flight"),
    ("--flight 0s", 2, "above zero"),
    ("--flight 1s --max-dumps 0", 2, "above zero"),
    ("--flight 1s --flight-memory 4K", 2, "from 1M"),
    ("--flight 1s -o -", 2, "numbered file"),
    ("--flight 1s -o missing/trace.json", 1, "cannot write missing/trace.1.json"),
])
def test_bad_input(lab, arguments, status, message):
    result = lab.run(TRACEBPF, "-p", lab.puppet().pid, *arguments.split())
    assert result.returncode == status and message in result.stderr and written(lab) == []
