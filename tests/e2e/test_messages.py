"""Bad input gets its own message and exit status, and costs the user nothing."""
import fcntl
import os
import pty
import re
import select
import signal

import pytest
from harness import TIMEOUT, TRACEBPF, wait_until, with_capabilities

LAUNCH = ["--", "touch", "launched"]


@pytest.mark.parametrize("arguments, status, message", [
    ([], 2, "nothing to trace"),
    (["./app"], 2, "tracebpf -- ./app"),
    (["--"], 2, "no command after --"),
    (["--frobnicate", *LAUNCH], 2, "unknown option --frobnicate"),
    (["-Z", *LAUNCH], 2, "unknown option -Z"),
    (["--shed", *LAUNCH], 2, "the nearest is --sched"),
    (["--sched=1", *LAUNCH], 2, "--sched takes no value"),
    (["--fast", "-stacks", *LAUNCH], 2, "unknown option -s"),
    (["report", "trace.json", "--sched"], 2, "--sched here; it belongs to another subcommand"),
    (["diff", "--depth", "1"], 2, "--depth here; it belongs to another subcommand"),
    (["diff", "a.json", "b.json", "-o", "new.csv"], 2, "cannot be written as csv; write -o FILE.html"),
    (["--stacks", "5ms", *LAUNCH], 2, "write --stacks=5ms"),
    (["--fast", "force", *LAUNCH], 2, "write --fast=force"),
    (["--fast", "./app"], 2, "tracebpf -- ./app"),
    (["-p", "4194305", "4194306"], 2, "-p PID,4194306"),
    (["trace.json"], 2, "tracebpf report trace.json"),
    (["run.tbpf.gz"], 2, "tracebpf report run.tbpf.gz"),
    (["html", "trace.json"], 2, "-o html:FILE"),
    (["reprot", "trace.json"], 2, "are top, report, explain"),
    (["-p"], 2, "-p needs a value"),
    (["-p", "12x"], 2, "not a PID"),
    (["-p", "1,"], 2, "not a PID"),
    (["-p", "0"], 2, "not a PID"),
    (["-p", "4194305", *LAUNCH], 2, "more than one target"),
    (["-p", "4194305", "--user", "nobody"], 2, "only to a launched command"),
    (["-p", "4194305"], 1, "no such process"),
    (["-d", "5", *LAUNCH], 2, "a number and a unit"),
    (["-d", "-1s", *LAUNCH], 2, "a number and a unit"),
    (["--min-duration", "fast", *LAUNCH], 2, "a number and a unit"),
    (["--buffer-size", "12Q", *LAUNCH], 2, "64K or 32M"),
    (["--max-size", "1", *LAUNCH], 2, "at least 4K"),
    (["--depth", "0", *LAUNCH], 2, "not a depth"),
    (["-o", "trace.xyz", *LAUNCH], 2, "FORMAT:FILE"),
    (["-o", "jason:out.json", *LAUNCH], 2, "FORMAT:FILE"),
    (["-o", "trace.json", "-o", "csv:./trace.json", *LAUNCH], 125, "the same file"),
    (["-o", "trace.json", "-o", "new.csv", "-o", "no/folder.json", *LAUNCH], 125, "cannot write no/folder.json"),
    (["--user", "no-such-user", *LAUNCH], 125, "no user is named"),
    (["--", "no-such-command"], 127, "command not found"),
    (["--", "./trace.json"], 126, "cannot execute"),
    (["--", "./orphan-script"], 127, "interpreter"),
    (["-x", "absent"], 1, "No such file"),
    (["-x", "trace.json"], 1, "not an ELF"),
    (["list"], 2, "nothing to list"),
])
def test_bad_input(lab, arguments, status, message):
    (lab.folder / "trace.json").write_text("earlier")
    (lab.folder / "orphan-script").write_text("#!/no/such/interpreter\n")
    (lab.folder / "orphan-script").chmod(0o755)
    run = lab.run(TRACEBPF, *arguments)
    assert (run.returncode, run.stdout) == (status, "") and message in run.stderr
    assert sorted(os.listdir(lab.folder)) == ["orphan-script", "trace.json"]
    assert (lab.folder / "trace.json").read_text() == "earlier"


def test_no_markers(lab):
    path = lab.program("puppet")
    path.write_bytes(path.read_bytes().replace(b"\0tracebpf\0", b"\0somebody\0"))
    (lab.folder / "trace.json").write_text("earlier")
    for target in ["-p", lab.puppet().pid], ["-x", path]:
        run = lab.run(TRACEBPF, *target)
        assert run.returncode == 1 and "no markers" in run.stderr and "tracebpf.h" in run.stderr
        assert "--function" in run.stderr
    assert (lab.folder / "trace.json").read_text() == "earlier"
    assert "--function" in lab.run(TRACEBPF, "--", "true").stderr


@pytest.mark.host
def test_a_32_bit_program_is_not_told_to_add_markers(lab):
    path = lab.program("puppet")
    image = bytearray(path.read_bytes())
    image[4] = 1  # The class, which the kernel's loader of 64-bit programs does not look at.
    path.write_bytes(image)
    for arguments in ["-p", lab.puppet().pid], ["-x", path], ["list", path], ["--", path]:
        run = lab.run(TRACEBPF, *arguments)
        assert "only 64-bit programs" in run.stderr and "tracebpf.h" not in run.stderr


def test_an_unreadable_file_is_not_said_to_have_no_markers(lab):
    pid = lab.puppet().pid
    lab.program("puppet").chmod(0o700)
    run = lab.run(*with_capabilities("bpf", "perfmon", "sys_admin", "sys_ptrace"), lab.shared_binary(),
                  "-p", pid, "-o", "summary:-")
    assert run.returncode == 1 and "puppet could not be read (Permission denied)" in run.stderr
    assert "no markers" not in run.stderr


def test_no_privileges(lab):
    nobody = [*with_capabilities(), lab.shared_binary()]
    for target, status in (["-p", lab.puppet().pid], 1), (LAUNCH, 125):
        run = lab.run(*nobody, *target)
        assert run.returncode == status and "sudo" in run.stderr
    assert sorted(os.listdir(lab.folder)) == ["puppet", "tracebpf"]
    doctor = lab.run(*nobody, "doctor")
    assert doctor.returncode == 1 and re.search("MISSING +capabilities: .*sudo", doctor.stdout)
    assert lab.run(*nobody, "list", "puppet").returncode == 0


@pytest.mark.parametrize("setup, message", [
    ("mount -t tmpfs none /sys/kernel", "CONFIG_DEBUG_INFO_BTF"),
    ("mount -t tmpfs none /sys/kernel && mkdir /sys/kernel/security && "
     "echo 'none integrity [confidentiality]' > /sys/kernel/security/lockdown", "lockdown=integrity"),
    ("echo 4 > level && mount --bind level /proc/sys/kernel/perf_event_paranoid", "set that sysctl to 2"),
])
def test_doctor_explains(lab, setup, message):
    """The settings are faked with mounts in a private namespace; the real ones are untouched."""
    script = f"{setup} && exec setpriv --bounding-set=-sys_admin {TRACEBPF} doctor"
    assert message in lab.run("unshare", "--mount", "sh", "-c", script).stdout


def test_a_run_without_events_says_why(lab):
    assert "the target was idle" in lab.attach()[1].stop().messages
    assert "no markers were found" in lab.tracer("--", "true").wait().messages
    assert "TRACEBPF_RESUME" in lab.perform("spans 1", options=["--start-paused"]).messages


def test_help_version_and_log_level(lab):
    assert "--min-duration TIME" in lab.run(TRACEBPF, "--help").stdout
    assert re.fullmatch(r"tracebpf \d+\.\d+\.\d+\n", lab.run(TRACEBPF, "--version").stdout)
    assert lab.run(TRACEBPF, "-v", "--", "true", env={"TRACEBPF_LOG_LEVEL": "error"}).stderr == ""
    assert lab.run(TRACEBPF, "--", "true", env={"TRACEBPF_LOG_LEVEL": "loud"}).returncode == 2


def test_the_status_line_is_only_for_terminals(lab):
    puppet, tracer = lab.attach("-d", "600ms")
    assert "events/s" not in tracer.wait().messages

    master, slave = pty.openpty()
    process = lab.start(TRACEBPF, "-p", puppet.pid, stderr=slave, env={"TERM": "xterm"})
    screen = b""
    while not re.search(rb"\r\x1b\[K[\d.]+ s  [1-9][\d,]* events/s  0 lost  [\d.]+ \w+ written", screen):
        assert select.select([master], [], [], TIMEOUT)[0]
        screen += os.read(master, 4096)
        puppet.do("spans 1")
    process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT) == 0
    os.close(master), os.close(slave)


def test_a_stalled_standard_error_does_not_hold_up_the_trace(lab):
    puppet = lab.puppet()
    reader, writer = os.pipe()
    filling = b"." * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)
    os.write(writer, filling)
    process = lab.start(TRACEBPF, "-p", puppet.pid, "-o", "t.json", stderr=writer)
    os.close(writer)

    def written(name):
        path = lab.folder / "t.json"
        return path.read_text().count(f'"name":"{name}"') if path.exists() else 0

    def is_tracing():
        puppet.do("begin 0 probe", "end")
        return written("probe")

    wait_until(is_tracing, "the first span is written")
    puppet.do("spans 101")
    wait_until(lambda: written("work") == 101, "every span is written")
    with open(reader, "rb") as messages:
        assert messages.read(len(filling)) == filling
        process.send_signal(signal.SIGINT)
        said = messages.read().decode()
    assert process.wait(TIMEOUT) == 0
    assert said.startswith("Tracing ") and "t.json" in said
