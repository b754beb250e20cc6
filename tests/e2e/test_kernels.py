"""Where kernels differ: preemption, skipped hooks, CPU hotplug, verifiers and backports."""
import os
import platform
import re
import signal
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from bpf_objects import programs_of
from harness import BUILD, TRACEBPF, children_of, process_status, wait_until
from judges import each_job_is_on_its_own_task, judge
from test_sched import states
from traces import work

EVERY_PROGRAM = ["--why", "--span", "app:begin,end"]
# These run with interrupts off, except the timers' two, whose entries name their timer.
MAY_BE_PER_CPU = {"on_fork", "on_switch", "on_waking", "on_woken", "on_migration", "on_sample",
                  "before_timer", "after_timer"}
PER_CPU_MAPS = {5, 6, 10, 21, 29}  # the per-CPU kinds, and task storage
PRIVATE_STACK = bytes.fromhex("654c030c25")  # add r9, gs:[this_cpu_off]
NO_HOOKS = {"TRACEBPF_NO_FEATURES": "exit-hook,exec-hook"}


@pytest.mark.kernel
def test_no_program_that_can_be_preempted_uses_anything_per_cpu(lab):
    tracer = lab.tracer("--fast=force", *EVERY_PROGRAM, "--name", lab.folder.name)
    programs = programs_of(tracer.pid)
    private = {one.name for one in programs if PRIVATE_STACK in one.machine_code}
    per_cpu = {one.name for one in programs if one.map_types & PER_CPU_MAPS}
    names = {one.name for one in programs}
    assert {"on_marker", "on_usdt", "on_setup", "on_exec", "on_rename"} <= names
    assert (private | per_cpu) - MAY_BE_PER_CPU == set()
    # The hook that rightly has both shows that we can still see them.
    assert "on_switch" in per_cpu
    is_recent = re.search(r"Debian (6\.1[3-9]|[7-9])", platform.version())
    if is_recent and platform.machine() == "x86_64":
        assert "on_switch" in private


@pytest.mark.kernel
def test_a_marker_that_sleeps_for_its_name_keeps_its_record(lab, has_multi_links):
    trace = lab.tracer("--", lab.program("pager"), "name").wait().whole(44)
    threads = trace.names("thread_name")
    # Without multi-links, a marker that waited for the pager would also stop the pager's own.
    cold = "paged in" if has_multi_links else "(unreadable)"
    assert Counter((span.path, threads[span.tid]) for span in trace.spans) == {
        (cold, "faulter"): 11, ("serve", "pager"): 11}


@pytest.mark.kernel
def test_a_wake_up_from_a_page_fault_names_its_waker(lab):
    trace = lab.undisturbed(
        "pager", lambda: lab.tracer("--sched", "--", lab.program("pager"), "touch").wait()).trace
    wakers = [{state.args["woken_by"] for state in states(trace, span) if "woken_by" in state.args}
              for span in trace.named("wait")]
    assert len(wakers) == 11 and all("faulter" in names for names in wakers), wakers


@pytest.mark.kernel
@pytest.mark.guest
@pytest.mark.parametrize("kind, rounds", [("threads", 1500), ("processes", 400)])
def test_tasks_that_preempt_each_other_in_the_hooks(lab, kind, rounds):
    tracer = lab.tracer("--", lab.program("churn"), kind, rounds)
    count = int(tracer.process.stdout.readline())
    stats = tracer.wait().stats
    assert (stats["events"], stats["lost"], stats["blind"]) == (4 * count, 0, 0)
    judge(each_job_is_on_its_own_task, tracer, count)


def test_threads_stay_apart_when_every_exit_is_skipped(lab):
    puppet, tracer = lab.launch(env=NO_HOOKS)
    puppet.do(*["threads 5 1"] * 23)
    puppet.finish()
    trace = tracer.wait().whole(4 * 5 * 23)
    assert trace.paths() == work(5 * 23) and len({span.tid for span in trace.spans}) == 5 * 23


def test_a_skipped_exec_still_ends_the_open_spans(lab):
    puppet = lab.puppet()
    tracer = lab.tracer("-p", puppet.pid, env=NO_HOOKS)
    puppet.do("begin 0 before", "exec 0 ./puppet", "spans 3")
    puppet.finish()
    paths = tracer.wait().whole(13).paths()
    assert paths == work(3) + Counter(["before <no end>"])


def test_a_skipped_exit_of_the_main_thread_is_noticed(lab):
    puppet = lab.puppet()
    tracer = lab.tracer("-v", "-p", puppet.pid, env=NO_HOOKS)
    puppet.do("thread", "exec 0 ./puppet")
    tracer.wait_for("switched to file-wide links")
    puppet.do("spans 3")
    puppet.finish()
    assert tracer.wait().trace.paths() == work(3)


@pytest.mark.kernel
@pytest.mark.guest
def test_a_cpu_that_comes_back_is_watched_again(lab):
    online = Path("/sys/devices/system/cpu/cpu1/online")
    puppet, plugin = lab.puppet(), lab.program("libplugin.so")
    tracer = lab.tracer("-v", "-f", "-p", puppet.pid, prefix=["taskset", "-c", "1"])
    online.write_text("0")
    online.write_text("1")
    tracer.wait_for("watching CPU 1")
    assert lab.run("taskset", "-pc", "1", puppet.pid).returncode == 0
    puppet.do(f"plugin 0 {plugin}")
    tracer.wait_for_attach(plugin)
    puppet.do(f"plugin 5 {plugin}", "spans 3")
    assert tracer.stop().trace.paths() - Counter(["plugin constructor"]) == (
        work(3) + Counter(plugin=5))
    assert any("CPU came online" in blind["reason"] for blind in tracer.stats["blind_intervals"])


@pytest.mark.kernel
@pytest.mark.guest
@pytest.mark.skipif(platform.machine() != "x86_64", reason="built only for x86-64")
def test_sites_that_share_a_file_page_with_data_leave_no_count_behind(lab):
    path = lab.program("puppet-lld")
    tracer = lab.tracer("-x", path)
    puppet = lab.puppet(path)
    puppet.do("spans 3")
    assert tracer.stop().whole(12).paths() == work(3)
    assert puppet.do("enabled").result == 0
    assert "ref_ctr" not in lab.run("dmesg").stdout


def is_waiting_for_a_lease(pid):
    return re.search(rf"-> LEASE +BREAKER +WRITE +{pid} ", Path("/proc/locks").read_text())


@pytest.mark.kernel
def test_a_copy_over_a_traced_file_waits_until_the_probes_are_off(lab):
    path = lab.program("puppet")
    tracer = lab.tracer("-v", "-x", path)
    tracer.freeze()
    copy = lab.start("cp", lab.program("brief"), path)
    wait_until(lambda: is_waiting_for_a_lease(copy.pid), "cp waits")
    tracer.send(signal.SIGCONT)
    assert copy.wait() == 0 and "has a writer" in tracer.wait_for("was rewritten").messages
    tracer.wait_for(r"was rewritten[\s\S]*\d sites? for")
    lab.program("libplugin.so")
    assert lab.run(path).returncode == 0
    assert tracer.stop().trace.named("main")


@pytest.mark.parametrize("flags", [0, os.O_NONBLOCK])
def test_a_mapped_file_that_is_only_opened_for_writing_gets_its_probes_back(lab, flags):
    puppets, plugin = [lab.puppet(), lab.puppet()], lab.program("libplugin.so")
    for puppet in puppets:
        puppet.do(f"plugin 0 {plugin}")
    tracer = lab.tracer("-v", "-p", puppets[0].pid, "-p", puppets[1].pid)

    def open_plugin():
        with suppress(BlockingIOError):
            return os.open(plugin, os.O_WRONLY | flags)

    fd = wait_until(open_plugin, "the writer gets in")
    puppet.do(f"plugin 3 {plugin}")
    os.close(fd)
    tracer.wait_for(r"was rewritten([\s\S]*\d sites? for){2}")
    puppet.do(f"plugin 5 {plugin}")
    assert tracer.stop().trace.paths() == {"plugin": 5}
    assert {(blind["pid"], blind["file"]) for blind in tracer.stats["blind_intervals"]
            if "open for writing" in blind["reason"]} == {(one.pid, str(plugin)) for one in puppets}


@pytest.mark.kernel
def test_a_launched_commands_leases_and_opens_behave_as_untraced(lab):
    holder = lab.start(lab.program("leaser"), "hold", "held outside")
    assert holder.stdout.readline() == b"held\n"
    tracer = lab.tracer("--", lab.program("leaser"), "try", "held outside").wait()
    assert tracer.process.stdout.read().decode().splitlines() == [
        "leases granted: 200", "own lease: would block", "other lease: would block", "fifo: opened"]


def test_an_open_that_waits_for_a_lease_delays_no_other(lab):
    tracer = lab.tracer("--", "sh", "-c", "read go; cat leased & read go; echo >other; echo done")
    holder = lab.start(lab.program("leaser"), "hold", "leased")
    assert holder.stdout.readline() == b"held\n"
    tracer.process.stdin.write(b"\n")
    (gate,) = [pid for pid in children_of(tracer.pid) if process_status(pid)["Name"] == "tbpf-gate"]
    wait_until(lambda: re.search(rf"BREAKER +READ +{gate} ", Path("/proc/locks").read_text()),
               "the gate waits for the lease")
    tracer.process.stdin.write(b"\n")
    wait_until((lab.folder / "other").exists, "the other file is made")
    assert tracer.process.stdout.readline() == b"done\n"
    assert f" {holder.pid} " in Path("/proc/locks").read_text()


def test_a_kernel_is_judged_by_its_features_and_not_by_its_version(lab):
    doctor = lab.run("setarch", "--uname-2.6", TRACEBPF, "doctor")
    assert doctor.returncode == 0 and re.search(r"^ok +kernel 2\.6\.", doctor.stdout, re.M)


@pytest.mark.kernel
@pytest.mark.guest
@pytest.mark.parametrize("binary", sorted(BUILD.glob("clangs/*")), ids=lambda path: path.name)
@pytest.mark.parametrize("option", ["--fast", "--memory"])
def test_the_object_from_another_clang_loads(lab, binary, option):
    puppet = lab.puppet()
    target = ["--name", "puppet"] if option == "--fast" else ["-f", "-p", puppet.pid]
    tracer = lab.tracer(option, *EVERY_PROGRAM, *target, binary=binary)
    puppet.do("spans 3")
    assert tracer.stop().table["step"]["count"] == 3
