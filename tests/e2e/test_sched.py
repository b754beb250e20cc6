"""--sched and --stacks, held against the kernel's own counts."""
import csv
import os
import re
import shutil
import signal

import pytest
from captures import BEGIN, END, TICK, events_of
from harness import BUILD, SOURCES, STATE_TID, TRACEBPF, process_status, wait_until
from test_viewers import FAULTS, IMPORTER, query
from traces import Trace

MS = 1_000_000
TIMES = "cpu_ns", "runnable_ns", "blocked_ns"
MARKERS_A_SCENE = 7


def play(lab, *scenes, options=("--sched",)):
    return lab.undisturbed("waiter", lambda: lab.tracer(*options, "--", lab.program("waiter"), *scenes).wait())


def attach(lab, *scenes, options):
    waiter = lab.start(lab.program("waiter"), "line", *scenes)
    assert waiter.stdout.readline() == b"ready\n"
    return waiter, lab.tracer("-p", waiter.pid, *options)


def proceed(waiter):
    waiter.stdin.write(b"\n")
    return waiter.stdout.readline()


def checked(tracer, name):
    """The span's arguments, once they are known to add up and to match the kernel's counts."""
    (span,) = tracer.trace.named(name)
    row, outer = tracer.table[name], span.parent.args
    assert sum(span.args[key] for key in TIMES) == row["total_ns"]
    assert all(row[key] == span.args[key] for key in (*TIMES, "context_switches"))
    assert span.args["context_switches"] <= outer["kernel_switches"] <= outer["context_switches"]
    # Even a spinner may block for a moment, on a lock in a page fault.
    assert outer["kernel_blocks"] or span.args["blocked_ns"] == 0
    return span.args


def states(trace, span):
    return [state for state in trace.spans if state.tid == span.tid + STATE_TID
            and span.begin < state.end and state.begin < span.end]


def frames(wait):
    """Function names, or else the whole line."""
    return [re.sub(r"\+0x.*", "", line) for line in wait.args["stack"].split("\n")]


def is_in_order(names, *wanted):
    rest = iter(names)
    return all(name in rest for name in wanted)


@pytest.mark.kernel
@pytest.mark.both_modes
def test_a_spinner_never_blocks_and_a_sleeper_does(lab):
    tracer = play(lab, "spin", "sleep")
    trace = tracer.whole(2 * MARKERS_A_SCENE)
    spin, sleep = checked(tracer, "spin"), checked(tracer, "sleep")
    assert spin["blocked_ns"] < spin["cpu_ns"] / 10 and spin["cpu_ns"] > 350 * MS
    assert sleep["blocked_ns"] > 80 * MS and sleep["context_switches"] >= 1
    drawn = states(trace, trace.named("sleep")[0])
    # Only a stock kernel, as in a guest, is sure to run our program for the wake-up.
    woken = ["Runnable"] if "TRACEBPF_TEST_EVIDENCE" in os.environ else []
    assert is_in_order([state.name for state in drawn], "Running", "Sleeping", *woken, "Running")
    assert all(after.begin == before.end + 1 for before, after in zip(drawn, drawn[1:]))
    blocked = ".*" if spin["blocked_ns"] else "0 ns"
    assert re.search(rf"cpu .*, runnable .*, blocked {blocked}, .* context switch", tracer.messages)
    assert not trace.named("(blocked)")


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_a_lock_waiter_is_woken_by_the_holder_which_stays_untraced(lab):
    tracer = play(lab, "lock")
    trace = tracer.whole(MARKERS_A_SCENE)
    (span,) = trace.named("lock")
    assert checked(tracer, "lock")["blocked_ns"] > 80 * MS
    assert "holder" in [state.args.get("woken_by") for state in states(trace, span)]
    assert {other.tid for other in trace.spans} == {span.tid, span.tid + STATE_TID}


@pytest.mark.both_modes
def test_a_spinner_beside_a_hog_waits_for_the_cpu(lab):
    times = checked(play(lab, "crowded"), "crowded")
    assert times["blocked_ns"] < times["cpu_ns"] / 10 and times["runnable_ns"] > times["cpu_ns"] / 2


@pytest.mark.host
@pytest.mark.both_modes
def test_cpu_time_is_the_kernels_also_with_many_switches(lab):
    # Time stolen in the timer tick around a marker cannot be placed. A sleep keeps that stretch
    # short at each begin, and the spinners last a hundred ticks.
    tracer = play(lab, "sleep", "spin", "sleep", "chatter", "sleep", "crowded")
    for name in "spin", "chatter", "crowded":
        kernel = tracer.trace.named(name)[0].parent.args["kernel_cpu"]
        assert checked(tracer, name)["cpu_ns"] == pytest.approx(kernel, rel=0.02)
    assert checked(tracer, "chatter")["context_switches"] > 2500


def test_ticks_give_the_cpu_time_of_a_running_thread_and_of_no_untraced_one(lab):
    # Only the lone spinner's are counted: beside the hog, it may run just between ticks.
    tracer = play(lab, "spin", "crowded", options=["--sched", "-o", "t.tbpf"])
    events = list(events_of((lab.folder / "t.tbpf").read_bytes()))
    begins, ends = ([at for at, event in enumerate(events) if event[0] == kind] for kind in (BEGIN, END))
    (traced,) = {thread for kind, thread, _ in events if kind in (BEGIN, TICK)}
    ticks = [runtime for kind, _, runtime in events[begins[1]:ends[0]] if kind == TICK]
    kernel = tracer.trace.named("outer")[0].args["kernel_cpu"]
    assert traced and ticks == sorted(set(ticks)) and len(ticks) >= 10
    assert kernel / 2 < ticks[-1] - ticks[0] < kernel * 1.1


def test_a_timer_is_not_blamed_on_the_thread_that_it_interrupted(lab):
    trace = play(lab, "crowded", "sleep", "sleep", "sleep").trace
    wakers = {state.args["woken_by"] for span in trace.named("sleep")
              for before, state in zip(states(trace, span), states(trace, span)[1:])
              if before.name == "Sleeping" and before.end - before.begin > 50 * MS}
    assert wakers and all(re.match(r"\(interrupt\)|ksoftirqd|ktimers", name) for name in wakers)


@pytest.mark.host
@pytest.mark.both_modes
def test_short_spans_that_are_preempted_in_mid_marker_keep_their_times(lab):
    def attempt():
        one_cpu = ["taskset", "-c", min(os.sched_getaffinity(0))]
        tracer = lab.tracer("--sched", "--buffer-size", "64M", "--min-duration", "200us", "--", *one_cpu,
                            lab.program("puppet", "hurried"))
        puppet = lab.puppet_of(tracer)
        puppet.do("enabled", "threads 3 30011")
        puppet.finish()
        return tracer.wait()

    tracer = lab.undisturbed("hurried", attempt, ends_all_along=True)
    stats, row, slow = tracer.stats, tracer.table["work"], tracer.trace.named("work")
    assert stats["lost"] == stats["sched"]["records_lost"] == stats["sched"]["spans_without"] == 0
    assert row["sched_count"] == row["count"] == 3 * 30011 and row["context_switches"] > 0 and slow
    for span in slow:
        assert abs(sum(span.args[key] for key in TIMES) - (span.end - span.begin)) < 10
    assert [span for span in slow if span.args["blocked_ns"] and not span.args["context_switches"]] == []
    assert sum(row[key] for key in TIMES) == row["total_ns"]
    assert row["runnable_ns"] > 0


@pytest.mark.both_modes
def test_lost_switches_void_the_times_and_are_no_events(lab):
    def attempt():
        waiter, tracer = attach(lab, "warm", "line", "chatter", "line", "spin", "line",
                                options=["--sched", "--buffer-size", "64K"])
        proceed(waiter)
        tracer.freeze()
        proceed(waiter)
        tracer.send(signal.SIGCONT)
        wait_until(lambda: b'"thread_name"' in tracer.file(".json").read_bytes(), "the ring is drained")
        proceed(waiter)
        return tracer.stop()

    tracer = lab.undisturbed("waiter", attempt)
    stats, trace = tracer.stats, tracer.trace
    assert stats["events"] + stats["lost"] == 2 * MARKERS_A_SCENE
    assert stats["sched"]["records_lost"] > 0 and "scheduler records lost" in tracer.messages
    assert "cpu_ns" not in trace.named("chatter")[0].args
    assert trace.named("spin")[0].args["cpu_ns"] > 350 * MS


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_stacks_of_a_process_that_exits_at_once(lab):
    tracer = play(lab, "idle", "lock", "idle", "sleep", options=["--stacks=50ms"])
    lock, sleep = (wait for wait in tracer.whole(2 * MARKERS_A_SCENE).named("(blocked)") if wait.parent)
    assert (lock.parent.name, sleep.parent.name) == ("lock", "sleep")
    assert is_in_order(frames(lock), "do_futex", "take_lock", "measure", "main")
    assert is_in_order(frames(sleep), "nap", "shop::Cart::pay", "measure", "main"), sleep.args["stack"]
    assert (lock.args["on"], sleep.args["on"]) == ("lock", "sleep") and "nanosleep" in frames(sleep)[0]
    assert re.search(r"sleep, in 1 wait .*\n +\w*sleep\w* < (\w+ < )*shop::Cart::pay < ", tracer.messages)
    assert tracer.stats["sched"] == {"records_lost": 0, "spans_without": 0, "waits": 2, "stacks_lost": 0}


@pytest.mark.both_modes
def test_stacks_of_a_forked_child_and_none_below_the_threshold(lab):
    (wait,) = play(lab, "fork", "sleep", options=["--stacks=50ms"]).trace.named("(blocked)")
    assert "shop::Cart::pay" in frames(wait)
    assert not play(lab, "sleep", options=["--stacks=1m"]).trace.named("(blocked)")


@pytest.mark.both_modes
def test_a_thread_that_never_wakes_in_a_deleted_binary(lab):
    waiter, tracer = attach(lab, "hang", options=["--stacks=1us"])
    lab.program("waiter").unlink()
    assert proceed(waiter) == b"hanging\n"
    wait_until(lambda: process_status(waiter.pid)["State"].startswith("S"), "it hangs")
    trace = tracer.stop().trace
    wait, (span,) = trace.named("(blocked)")[-1], trace.named("hang")
    assert span.flag == "no end" and wait.parent is span and span.args["blocked_ns"] > 0
    assert frames(wait).count("descend") >= 3


@pytest.mark.host
def test_frame_pointers_lead_beyond_the_copy_and_stripped_code_has_addresses(lab):
    def stack(*flags):
        program = lab.compile("gcc", "-D_GNU_SOURCE", "-O2", *flags, SOURCES / "waiter.c", "-pthread")
        tracer = lab.tracer("--stacks=1us", "--", program, "hang")
        tracer.process.stdout.readline()
        pid = wait_until(lambda: re.search(rb'"pid":([1-9]\d*)', tracer.file(".json").read_bytes()),
                         "it is in the trace")[1].decode()
        wait_until(lambda: process_status(pid)["State"].startswith("S"), "it hangs")
        tracer.send(signal.SIGTERM)
        return frames(tracer.wait(128 + signal.SIGTERM).trace.named("(blocked)")[-1])

    deep = stack("-fno-omit-frame-pointer")
    assert deep.count("descend") == 11 and is_in_order(deep, "descend", "measure", "main")
    assert sum(bool(re.fullmatch(r"0x\w+ \(built\)", line)) for line in stack("-s")) >= 3


@pytest.mark.both_modes
def test_a_capture_gives_the_same_and_json_gives_the_same_table(lab):
    tracer = play(lab, "lock", "sleep", options=["--stacks", "-o", "t.tbpf", "-o", "t.txt"])

    def report(source):
        run = lab.run(TRACEBPF, "report", source, "-o", "r.json", "-o", "r.csv", "-o", "r.txt")
        assert run.returncode == 0 and "warning" not in run.stderr, run.stderr
        return [(lab.folder / name).read_text() for name in ("r.json", "r.csv", "r.txt")]

    live = [path.read_text() for path in (tracer.file(".json"), tracer.file(".csv"), lab.folder / "t.txt")]
    assert [a == b for a, b in zip(report("t.tbpf"), live)] == [True] * 3
    timeline, table, _ = report(tracer.file(".json"))
    assert Trace(timeline.encode()).paths() == {"outer": 2, "outer/lock": 1, "outer/sleep": 1}
    assert set(Trace(timeline.encode()).names("thread_name").values()) == {"waiter"}
    assert {row["name"]: int(row["blocked_ns"]) for row in csv.DictReader(table.splitlines())} == {
        name: row["blocked_ns"] for name, row in tracer.table.items()}


@pytest.mark.parametrize("value", ["0ms", "5", "soon"])
def test_a_bad_threshold(lab, value):
    run = lab.run(TRACEBPF, f"--stacks={value}", "--", "true")
    assert run.returncode == 2 and "--stacks=50ms" in run.stderr


@pytest.mark.viewer
def test_perfetto_has_native_states_and_the_waker(lab):
    tracer = play(lab, "lock", "sleep", options=["--stacks", "-o", "t.pftrace"])
    for path in "t.pftrace", tracer.file(".json"):
        assert lab.run(IMPORTER, "--check", path).returncode == 0
        assert query(lab, path, FAULTS) == [("0",)]
    native = query(lab, "t.pftrace", """select ts, dur, state, ifnull(w.name, '') from thread_state s
        left join thread w on w.utid = waker_utid where dur > 0 order by ts""")
    letters = {"Running": "Running", "Runnable": "R", "Sleeping": "S", "Uninterruptible sleep": "D"}
    drawn = [state for state in tracer.trace.spans if state.tid > STATE_TID]
    # Perfetto follows a thread only from its first time on a CPU.
    first = {state.tid: state.begin for state in reversed(drawn) if state.name == "Running"}
    drawn = [state for state in drawn if state.begin >= first[state.tid]]
    assert [row[:3] for row in native] == [
        (str(state.begin), str(state.end + 1 - state.begin), letters[state.name]) for state in drawn]
    assert "holder" in [row[3] for row in native]
