"""What only --fast can get wrong. Tests marked `both_modes` also run with it; see conftest.py."""
import os
import re
import resource
import signal
from collections import Counter
from pathlib import Path

import pytest
from harness import TRACEBPF, wait_until
from traces import is_shortened, work

BLOCK = 65536
EMULATED = "TRACEBPF_TEST_CYCLES" in os.environ


@pytest.fixture(autouse=True)
def fast(lab, kernel):
    if "without a system call" in kernel:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("--fast cannot use this machine's clock source")
    lab.fast = True


def heat(puppet, tracer):
    """Returns once the puppet stamps its own markers, with how many spans that took."""
    count = 0

    def stamps():
        nonlocal count
        count += 20
        puppet.do("spans 20")
        return f"pid {puppet.pid} stamps its own" in tracer.messages

    wait_until(stamps, "the process has a pool")
    return count


def attach_hot(lab, *arguments, **options):
    puppet = lab.puppet()
    tracer = lab.tracer("-v", "-p", puppet.pid, *arguments, **options)
    return puppet, tracer, heat(puppet, tracer)


def pools_of(pid):
    """The range of each pool but for its last block, and how many KiB of it are in memory."""
    found = re.findall(r"^(\w+)-(\w+) rw-s .*/dev/zero \(deleted\)\n", Path(f"/proc/{pid}/maps").read_text(), re.M)
    ranges = [f"{start}-{end}" for start, end in found if int(end, 16) - int(start, 16) > BLOCK]
    return {name: os.stat(f"/proc/{pid}/map_files/{name}").st_blocks // 2 for name in ranges}


@pytest.mark.parametrize("without", [pytest.param("", marks=pytest.mark.kernel), "counter", "multi"])
def test_most_markers_stay_out_of_the_kernel(lab, without):
    puppet, tracer, before = attach_hot(lab, env={"TRACEBPF_NO_FEATURES": without})
    puppet.do("spans 3001", *["timed 100000"] * 11)
    trace = tracer.stop().whole(4 * (before + 3001) + 11 * 8)
    assert trace.paths() == work(before + 3001) + Counter(timed=11, clock=11)
    assert tracer.stamped > 0.9 * 4 * 3001 and "warning" not in tracer.messages
    slack = int(os.environ.get("TRACEBPF_TEST_CLOCK_SLACK", "1000"))
    for span, clock in zip(trace.named("timed"), trace.named("clock")):
        assert clock.args["before"] - slack <= trace.origin + span.begin <= clock.args["inside"] + slack
        assert clock.args["last"] - slack <= trace.origin + span.end <= clock.args["after"] + slack


@pytest.mark.host
def test_a_time_namespace_does_not_shift_the_clock(lab):
    tracer = lab.tracer("-v", "--", "unshare", "--time", "--monotonic=1000", "--fork", lab.program("puppet"),
                        env={"TRACEBPF_NO_FEATURES": "counter"})
    puppet = lab.puppet_of(tracer)
    heat(puppet, tracer)
    puppet.do("timed 100000")
    puppet.finish()
    (span,), (clock,) = tracer.wait().trace.named("timed"), tracer.trace.named("clock")
    assert clock.args["before"] <= tracer.trace.origin + span.begin + 10**12 <= clock.args["inside"]


@pytest.mark.parametrize("ending", ["exit 0", f"die {signal.SIGSEGV}", f"die {signal.SIGKILL}", "exec 0 /bin/true"])
def test_no_tail_is_lost_even_while_the_tracer_is_stopped(lab, ending):
    puppet, tracer, before = attach_hot(lab)
    puppet.do("spans 1")
    tracer.freeze()
    puppet.do("spans 1009", "begin 0 open")
    puppet.tell(ending)
    puppet.process.wait()
    tracer.send(signal.SIGCONT)
    assert tracer.wait().whole(4 * (before + 1010) + 1).paths() == work(before + 1010) + Counter(["open <no end>"])
    assert tracer.stamped > 0


def test_an_idle_threads_markers_reach_the_file(lab):
    puppet, tracer, before = attach_hot(lab)
    puppet.do("spans 7")
    wait_until(lambda: tracer.file(".json").read_bytes().count(b'"work"') == before + 7, "an idle flush")
    assert tracer.stop().stamped > 0


def test_a_full_pool_sends_markers_through_the_kernel(lab):
    puppet, tracer, before = attach_hot(lab, "--buffer-size", "256K")
    puppet.do("spans 1")
    tracer.freeze()
    puppet.do("spans 5003")
    assert max(pools_of(puppet.pid).values()) <= 256 + 3 * BLOCK // 1024
    tracer.send(signal.SIGCONT)
    stats = tracer.stop().stats
    assert stats["events"] + stats["lost"] == 4 * (before + 5004)
    assert 0 < tracer.stamped < stats["events"] - 1000


def test_markers_stamped_while_the_kernels_ring_is_full_are_counted(lab):
    puppet, tracer, before = attach_hot(lab, "--buffer-size", "256K")
    puppet.do("begin 0 first")
    tracer.freeze()
    puppet.do("threads 7 503", "spans 5003", "end", "begin 0 second")
    tracer.send(signal.SIGCONT)
    wait_until(lambda: b"(gap)" in tracer.file(".json").read_bytes(), "the ring is drained")
    puppet.do("end", "spans 3")
    stats = tracer.stop().stats
    assert stats["lost"] > 0 and stats["events"] + stats["lost"] == 4 * (before + 7 * 503 + 5006) + 4
    assert not {"first", "second"} & set(tracer.trace.paths())


@pytest.mark.kernel
def test_signal_handlers_in_the_middle_of_markers(lab):
    puppet, tracer, before = attach_hot(lab)
    spans = puppet.do("storm 211").result
    paths = tracer.stop().whole(4 * (before + spans + 211)).paths()
    assert {path: count for path, count in paths.items() if "handler" not in path} == work(before + spans)
    assert sum(count for path, count in paths.items() if path.endswith("handler/inner")) == 211


def test_a_handler_forks_and_the_child_returns_into_the_marker(lab):
    puppet, tracer, before = attach_hot(lab)
    spans = puppet.do("storm 53 fork").result
    assert tracer.stop().whole(4 * (before + spans)).paths() == work(before + spans)


def test_a_forked_child_gets_a_pool_of_its_own_only_if_it_is_traced(lab):
    for follow in [], ["-f"]:
        puppet, tracer, before = attach_hot(lab, *follow)
        parent, puppet.pid = puppet.pid, puppet.do("fork").pid
        own = heat(puppet, tracer) if follow else puppet.do("spans 1009").result
        assert puppet.do("has_pool").result == bool(follow)
        puppet.do("leave", "spans 3")
        trace = tracer.stop().whole(4 * (before + own + 3))
        assert trace.paths(parent) == work(before + 3) and trace.paths(puppet.pid) == +work(own)


def test_bystanders_allocate_nothing(lab):
    bystander = lab.puppet()
    puppet, tracer, before = attach_hot(lab, "-f")
    bystander.do("spans 1009")
    assert bystander.do("enabled").result and not pools_of(bystander.pid)
    tracer.stop().whole(4 * before)


def test_thousands_of_short_threads_keep_their_own_markers(lab):
    puppet, tracer, before = attach_hot(lab)
    count, at_once = (23, 11) if EMULATED else (2003, 307)
    puppet.do(f"churn {count} 101", f"threads {at_once} 101")
    trace = tracer.stop().whole(4 * (before + 101 * (count + at_once)))
    assert Counter(Counter(span.tid for span in trace.spans if span.tid != puppet.pid).values()) == {202: count + at_once}


def test_async_spans_pair_across_threads(lab):
    puppet, tracer, before = attach_hot(lab)
    puppet.do("relay 2003")
    assert Counter(span.flag for span in tracer.stop().whole(4 * before + 4006).async_spans) == {None: 2003}


@pytest.mark.kernel
def test_strings_beside_an_unmapped_page(lab):
    puppet, tracer, before = attach_hot(lab, "--exclude", "work", "--exclude", "step")
    for _ in range(3):
        puppet.do("edges 300")
    trace = tracer.stop().whole(4 * before + 3 * 602)

    def cut(size, limit):
        return "x" * size if size <= limit else "x" * (limit - 3) + "…"

    expected = [("x" * size, cut(4 * size, 1023)) for size in range(1, 301)] + [("(unreadable)", None)]
    for span, (name, text) in zip(trace.spans, 3 * expected, strict=True):
        assert (span.name == name or is_shortened(span.name, name)) and span.args.get("text") == text


def test_a_string_past_the_end_of_a_mapped_file(lab):
    (lab.folder / "name").write_text("in the file")
    puppet, tracer, before = attach_hot(lab)
    puppet.do(*["file_end 202 name"] * 7)
    assert tracer.stop().whole(4 * before + 2828).paths() == work(before) + Counter({"in the file": 707, "(unreadable)": 707})


def test_a_thread_recovers_from_jumping_out_of_a_marker(lab):
    puppet, tracer, warm = attach_hot(lab, "--exclude", "tick")
    returned = puppet.do("jump 31").result
    # A marker that a handler jumps out of may have been recorded by then.
    assert 0 <= tracer.stop().stats["events"] - 4 * warm - returned <= 31, tracer.messages
    assert tracer.stats["events"] - tracer.stamped < 50_000 and "warning" not in tracer.messages


def test_idle_threads_do_not_use_up_a_small_pool(lab):
    puppet, tracer, _ = attach_hot(lab, "--buffer-size", "256K", "--exclude", "*")
    puppet.do(*["thread", "spans 3"] * 9, *["spans 101"] * 101)
    assert tracer.stop().stamped > 4 * 101 * 50


@pytest.mark.host
@pytest.mark.parametrize("compiler, flags, stamps", [
    ("gcc", "-O0 -static", True), ("clang", "-O2 -fuse-ld=lld -flto=thin", True), ("musl-gcc", "-O2", True),
    ("gcc", "-O1 -fsanitize=address,undefined", True), ("g++", "-O2", True),
    pytest.param("gcc", "-O2 -DNO_LIBC -nostdlib -static", False, marks=pytest.mark.may_not_stamp)])
def test_other_builds_stamp_or_are_refused(lab, compiler, flags, stamps):
    tracer = lab.tracer("--exclude", "*", "--", lab.compile(compiler, *flags.split(), "busy.c")).wait()
    assert tracer.stats["events"] + tracer.stats["lost"] == 400_000 and bool(tracer.stamped) == stamps
    assert stamps or "not made by glibc or musl" in tracer.messages


@pytest.mark.host
def test_handlers_and_stock_probes_nest_with_stamped_markers(lab):
    built = lab.compile("gcc", "-O2", "-DWITH_STOCK", "busy.c")
    tracer = lab.tracer("-o", "folded:paths", "--min-duration", "1m", "--", built).wait()
    paths = {line.split()[0] for line in (lab.folder / "paths").read_text().splitlines()}
    assert {path.removesuffix("handler").strip(";") for path in paths} <= {"", "outer", "outer;stock"}
    assert tracer.stats["incomplete"] == 0 and tracer.stamped


def test_libraries_share_one_pool_and_may_be_unloaded(lab):
    plugin = lab.program("libplugin.so")
    puppet, tracer = lab.launch("-v")
    before, loads, calls = heat(puppet, tracer), 11, 0

    def has_joined():
        nonlocal calls
        calls += 101
        puppet.do(f"plugin 101 {plugin}")
        return calls > 1000 * (load + 1) and len(pools_of(puppet.pid)) == 1

    for load in range(loads):
        wait_until(has_joined, "the library has given up its candidate")
        puppet.do(f"plugin -1 {plugin}", "spans 5", "leave", f"unload 0 {plugin}", "close_all")
    puppet.finish()
    assert tracer.wait().trace.paths() == work(before) + work(5 * loads, "plugin pair/") + Counter(
        {"plugin": calls, "plugin pair": loads, "plugin constructor": loads})
    assert tracer.stamped > calls / 2


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_pool_is_reused_and_its_memory_freed(lab, ending):
    puppet, tracer, _ = attach_hot(lab)
    pools = pools_of(puppet.pid).keys()
    for _ in range(3):
        puppet.do("spans 1009")
        tracer.send(ending)
        tracer.wait(0 if ending == signal.SIGINT else -ending)
        assert ending == signal.SIGKILL or max(pools_of(puppet.pid).values()) <= 2 * BLOCK // 1024
        wait_until(lambda: not re.search(rf"OFDLCK.*:{lab.program('puppet').stat().st_ino} ", Path("/proc/locks").read_text()),
                   "the kernel has closed the last tracer's files")
        tracer = lab.tracer("-v", "-p", puppet.pid)
        count = heat(puppet, tracer)
    puppet.do("spans 1009")
    assert tracer.stop().whole(4 * (count + 1009)).paths() == work(count + 1009)
    assert pools_of(puppet.pid).keys() == pools and len(pools) == 1


def test_a_second_tracer_falls_back_and_both_get_every_marker(lab):
    puppet, first, before = attach_hot(lab)
    second = lab.tracer("-p", puppet.pid)
    other, third, _ = attach_hot(lab)
    puppet.do("spans 1009")
    assert second.stop().whole(4036).paths() == work(1009) and second.stamped == 0
    assert first.stop().whole(4 * before + 4036).paths() == work(before + 1009) and first.stamped > 0
    assert "another tracer is using --fast" in second.messages and "another" not in third.messages


@pytest.mark.parametrize("before", [0, 17, 101, 401])
@pytest.mark.may_not_stamp
def test_a_filter_installed_after_attach_kills_nothing(lab, before):
    puppet = lab.puppet()
    tracer = lab.tracer("-p", puppet.pid)
    puppet.do(f"sandbox {before} deadly", *["cold_spans 11"] * 31)
    assert tracer.stop().whole(4 * (before + 341)).paths() == work(before + 341)
    assert before or ("seccomp" in tracer.messages and "--fast=force" in tracer.messages)


@pytest.mark.parametrize("follow", [[], ["-f"]])
@pytest.mark.parametrize("in_child, frozen", [(False, False), (True, False), (False, True)])
@pytest.mark.may_not_stamp
def test_a_filter_installed_while_invited_kills_nothing(lab, follow, in_child, frozen):
    puppet = lab.puppet()
    tracer = lab.tracer("-p", puppet.pid, *follow)
    tracer.freeze()  # Or the last of these markers could already begin the setup.
    puppet.do("cold_spans 17")
    tracer.send(signal.SIGCONT)
    wait_until(lambda: puppet.do("setup_raised").result, "the setup semaphore is raised")
    if frozen:
        tracer.freeze()
    puppet.do(*["fork"] * in_child, "sandbox 0 deadly", "cold_spans 101")
    tracer.send(signal.SIGCONT)
    assert not puppet.do("has_pool").result
    tracer.stop().whole(4 * (17 + (101 if follow or not in_child else 0)))


def test_force_stamps_in_a_sandbox(lab):
    puppet = lab.puppet()
    puppet.do("sandbox 0 harmless")
    tracer = lab.tracer("-v", "--fast=force", "-p", puppet.pid)
    count = heat(puppet, tracer)
    puppet.do("spans 101")
    assert tracer.stop().whole(4 * (count + 101)) and tracer.stamped > 0


@pytest.mark.parametrize("act, note", [("no_counter", "may not read the CPU's counter"), ("confined", "strict seccomp")])
def test_threads_that_may_not_read_the_counter(lab, act, note):
    puppet, tracer, before = attach_hot(lab, "--exclude", "work", "--exclude", "step")
    puppet.do("churn 1 5003", f"{act} 5003")
    # Only on x86 does strict seccomp take the counter away.
    is_refused = act == "no_counter" or os.uname().machine == "x86_64"
    assert tracer.stop().whole(4 * (before + 10006)) and (note in tracer.messages) == is_refused


@pytest.mark.parametrize("limit", ["locked", "address space"])
@pytest.mark.may_not_stamp
def test_a_process_without_room_is_traced_through_the_kernel(lab, limit):
    puppet = lab.puppet()
    if limit == "locked":
        puppet.do("lock_memory")
    else:
        resource.prlimit(puppet.pid, resource.RLIMIT_AS, (16 << 20, 16 << 20))
    tracer, count = lab.tracer("-p", puppet.pid, "--exclude", "*"), 0
    while "32 MiB" not in tracer.messages:
        puppet.do("spans 1")
        count += 1
        assert count < 200_000
    assert tracer.stop().whole(4 * count) and not pools_of(puppet.pid)


@pytest.mark.parametrize("harm", ["scribble 0", "scribble 255", "scribble 17", "truncate"])
@pytest.mark.may_not_stamp
def test_a_wrecked_pool_shows_as_a_gap(lab, harm):
    puppet, tracer, _ = attach_hot(lab)
    puppet.do("spans 1")
    tracer.freeze()
    puppet.do("spans 3001", "begin 0 open")
    if harm == "truncate":
        os.truncate(f"/proc/{puppet.pid}/map_files/{next(iter(pools_of(puppet.pid)))}", 0)
    else:
        puppet.do(harm)
    tracer.send(signal.SIGCONT)
    assert tracer.stop().trace.named("(gap)") and "overwrote the memory" in tracer.messages


@pytest.mark.may_not_stamp
def test_a_header_of_another_version_is_traced_through_the_kernel(lab):
    path = lab.program("puppet")
    head, name, tail = path.read_bytes().partition(b"tracebpf\0fast\0")
    path.write_bytes(head + name + tail.replace(b"1952579587", b"1952579586", 1))
    tracer = lab.perform("spans 101")
    assert tracer.whole(404).paths() == work(101) and tracer.stamped == 0
    assert "--fast needs markers from this version" in tracer.messages


@pytest.mark.parametrize("options, named", [(["--fast", "--memory"], "--memory cannot work with --fast"),
                                            (["--fast=yes"], "--fast=force")])
@pytest.mark.may_not_stamp
def test_bad_options_are_refused_by_name(lab, options, named):
    refused = lab.run(TRACEBPF, *options, "--", "true")
    assert refused.returncode == 2 and named in refused.stderr
