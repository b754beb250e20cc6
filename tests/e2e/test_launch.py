"""A launched command is traced from its first marker, and behaves as if it ran alone."""
import fcntl
import os
import pty
import re
import select
import signal
import termios
import time
from collections import Counter
from pathlib import Path

import pytest
from harness import TRACEBPF, Puppet, children_of, process_status, wait_until
from traces import work

BRIEF = Counter({"plugin constructor": 1, "constructor": 1, "main": 1, "main/plugin": 3})


def test_constructors_of_a_program_that_lives_a_millisecond(lab):
    lab.program("libplugin.so")
    assert lab.tracer("--", lab.program("brief")).wait().whole(12).paths() == BRIEF


@pytest.mark.kernel
def test_the_constructor_of_a_library_loaded_later(lab):
    tracer = lab.perform(f"plugin 3 {lab.program('libplugin.so')}")
    assert tracer.whole(8).paths() == {"plugin constructor": 1, "plugin": 3}


@pytest.mark.kernel
def test_through_scripts_and_exec_to_files_that_did_not_exist(lab):
    lab.program("libplugin.so"), lab.program("brief")
    script = lab.folder / "script"
    script.write_text("#!/bin/sh\n./brief\nmkdir new\ncp brief libplugin.so new\nexec new/brief\n")
    script.chmod(0o755)
    assert lab.tracer("--", script).wait().whole(24).paths() == BRIEF + BRIEF


def test_a_program_overwritten_between_two_runs(lab):
    lab.program("libplugin.so"), lab.program("brief"), lab.program("stock")
    tracer = lab.tracer("--", "sh", "-c", "cp stock it && ./it && cat brief > it && ./it")
    assert tracer.wait().whole(22).paths() >= BRIEF


def test_a_file_system_that_the_command_mounts(lab):
    lab.program("libplugin.so"), lab.program("brief")
    script = "mkdir new && mount -t tmpfs none new && cp brief libplugin.so new && new/brief"
    assert lab.tracer("--", "sh", "-c", script).wait().whole(12).paths() == BRIEF


@pytest.mark.parametrize("propagation", ["private", "shared"])
def test_a_mount_of_the_commands_is_kept_or_else_named(lab, propagation):
    # A peer group of its own, so that no mount reaches the machine.
    script = (f"mount --make-r{propagation} / && mkdir new && {TRACEBPF} -- mount -t tmpfs none new && "
              "grep -c $PWD/new /proc/self/mounts")
    run = lab.run("unshare", "--mount", "--propagation=private", "sh", "-c", script)
    is_named = f"{lab.folder}/new is mounted for the command alone" in run.stderr
    assert (run.stdout, is_named) == (("0\n", True) if propagation == "private" else ("1\n", False))


def test_a_program_that_is_deleted_at_once_leaves_no_doubt(lab):
    lab.program("stock")
    tracer = lab.tracer("--", "sh", "-c", "for i in 1 2 3 4 5; do cp stock $i && ./$i && rm $i; done")
    assert len(tracer.wait().whole(50).spans) == 25


@pytest.mark.both_modes
def test_a_daemon_is_followed_to_its_end(lab):
    puppet, tracer = lab.launch()
    daemon = puppet.do("spans 2", "daemon").pid
    tracer.wait_for("tracing its descendants")
    puppet.do(f"plugin 3 {lab.program('libplugin.so')}")
    puppet.finish()
    assert tracer.wait().whole(16).paths(daemon) == {"plugin constructor": 1, "plugin": 3}


@pytest.mark.parametrize("act, status", [("exit 7", 7), ("die 15", 143), ("die 11", 139)])
def test_the_exit_status_is_the_commands(lab, act, status):
    puppet, tracer = lab.launch()
    puppet.do("spans 3")
    puppet.tell(act)
    assert tracer.wait(status).whole(12).paths() == work(3)
    ending = {7: "exited with status 7", 143: "was killed by SIGTERM", 139: "was killed by SIGSEGV"}[status]
    assert tracer.messages.count(ending) == 1 and f"Process {puppet.pid} (puppet) {ending}" in tracer.messages


def test_a_death_after_the_trace_is_named_too(lab):
    puppet, tracer = lab.launch("-d", "1ms")
    tracer.wait_for("Detached")
    puppet.tell("die 9")
    assert "the command was killed by SIGKILL" in tracer.wait(137).messages


def test_the_command_inherits_nothing_from_the_tracer(lab):
    def ignore_and_block():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    for command in (["grep", "-E", "^(Sig(Blk|Ign)|Umask|Cap)", "/proc/self/status"],
                    ["ls", "/proc/self/fd"], ["cat", "/proc/self/limits"], ["env"]):
        alone = lab.run(*command, preexec_fn=ignore_and_block).stdout
        assert alone and lab.run(TRACEBPF, "--", *command, preexec_fn=ignore_and_block).stdout == alone


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_command_once(lab, number, send):
    puppet, tracer = lab.launch()
    puppet.do(f"catch {number}", "spans 3")
    send(tracer.pid, number)
    if number != signal.SIGUSR1:
        tracer.wait_for("waiting for the command")
    assert wait_until(lambda: puppet.do("catch 0").result, "the signal arrives") == 1
    puppet.finish()
    assert tracer.wait().whole(12).paths() == work(3)


def test_the_command_has_the_terminal_and_ctrl_c(lab):
    master, slave = pty.openpty()
    lab.program("puppet")
    process = lab.start(TRACEBPF, "--", "sh", "-c", "test -t 0 && test -t 2 && exec ./puppet",
                        stdin=slave, stderr=slave,
                        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
    puppet = Puppet(process)
    os.write(master, b"spans 3\n")
    puppet.hear()
    os.write(master, b"\x03")
    assert process.wait(60) == 130
    assert (lab.folder / "trace.json").read_text().count('"work"') == 3
    os.close(master), os.close(slave)


def test_duration_detaches_and_waits(lab):
    puppet, tracer = lab.launch("-d", "50ms")
    tracer.wait_for("waiting for the command")
    assert tracer.trace.is_complete and puppet.do("enabled").result == 0
    puppet.tell("exit 5")
    tracer.wait(5)


def unanswered_holds(tracer):
    """Each hold sends the tracer a descriptor, which stays queued while it is stopped."""
    return sum(int(count) for info in Path(f"/proc/{tracer.pid}/fdinfo").iterdir()
               for count in re.findall(r"^scm_fds:\s*(\d+)", info.read_text(), re.M))


def test_a_stopped_tracer_holds_the_command_once_and_owns_up(lab):
    puppet, tracer = lab.launch()
    plugins = [lab.program("libplugin.so", f"lib{i}.so") for i in range(7)]
    puppet.do("spans 1")  # Under --fast, the puppet's warm-up needs a running tracer.
    tracer.freeze()
    began = time.monotonic()
    puppet.do(*(f"plugin 1 {plugin}" for plugin in plugins))
    # The limit is 0.8 s in all; a hold for each file would take seven times that.
    assert time.monotonic() - began < 4
    assert unanswered_holds(tracer) == 1
    tracer.send(signal.SIGCONT)
    puppet.finish()
    assert {blind["file"] for blind in tracer.wait().stats["blind_intervals"]} == set(map(str, plugins))


def test_a_tracer_blocked_on_its_first_message_does_not_hold_the_command(lab):
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    puppet = Puppet(lab.start(TRACEBPF, "--", lab.program("puppet"), stderr=writer))
    puppet.do("spans 3")
    os.read(reader, 1 << 20)
    assert puppet.finish() == 0
    assert (lab.folder / "trace.json").read_text().count('"work"') == 3
    os.close(reader), os.close(writer)


@pytest.mark.kernel
def test_a_killed_tracer_leaves_the_command_running_and_no_helper(lab):
    puppet, tracer = lab.launch()
    wait_until(lambda: len(children_of(tracer.pid)) == 4, "the command and three helpers run")
    helpers = [os.pidfd_open(pid) for pid in children_of(tracer.pid) if pid != puppet.pid]
    tracer.send(signal.SIGKILL)
    wait_until(lambda: len(select.select(helpers, [], [], 0)[0]) == 3, "the helpers exit")
    puppet.do(f"plugin 1 {lab.program('libplugin.so')}")
    wait_until(lambda: puppet.do("enabled").result == 0, "the semaphore is lowered")
    assert process_status(puppet.pid)["State"][0] in "RS"
    for helper in helpers:
        os.close(helper)


def test_without_the_gate_known_files_are_whole_and_others_are_reported(lab):
    without_gate = ["setpriv", "--bounding-set=-sys_admin"]
    doctor = lab.run(*without_gate, TRACEBPF, "doctor").stdout
    lab.program("libplugin.so")
    if "MISSING" in doctor:
        run = lab.run(*without_gate, TRACEBPF, "--", lab.program("brief"))
        assert "CAP_SYS_ADMIN" in run.stderr and run.returncode == 125
        return
    tracer = lab.tracer("--", lab.program("brief"), prefix=without_gate)
    assert tracer.wait().trace.paths() == BRIEF
    assert "attached a moment late" in tracer.messages

    puppet, tracer = lab.launch(prefix=without_gate)
    puppet.do(f"plugin 1 {lab.program('libplugin.so')}")
    puppet.finish()
    # Where perf events are refused too, the whole trace is marked.
    unseen = puppet.pid if "ok       later processes" in doctor else 0
    assert [blind["pid"] for blind in tracer.wait().stats["blind_intervals"]] == [unseen]
