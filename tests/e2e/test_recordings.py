"""No run destroys a recording or a program, or mixes other output into a trace."""
import gzip
import os
import shutil

import pytest
from harness import NOBODY, ROOT, TRACEBPF
from traces import Trace, work

pytestmark = pytest.mark.host

CAPTURE = ROOT / "tests" / "data" / "version1.tbpf"


def test_a_second_writer_of_a_file_is_refused(lab):
    puppet, tracer = lab.attach()
    puppet.do("spans 3")
    os.symlink(tracer.file(".json"), lab.folder / "link.json")
    for command in ["-p", puppet.pid], ["report", CAPTURE]:
        second = lab.run(TRACEBPF, *command, "-o", "link.json")
        assert second.returncode == 1 and "another tracebpf is writing it" in second.stderr
    assert tracer.stop().whole(12).paths() == work(3)


def test_the_earlier_default_output_is_kept_once_tracing_has_begun(lab):
    binary = lab.shared_binary()
    sudo = {"SUDO_UID": str(NOBODY)}
    for count in 2, 3:
        puppet, tracer = lab.launch(outputs=False, binary=binary, env=sudo)
        puppet.do(f"spans {count}")
        puppet.finish()
        tracer.wait()
    assert "Kept the earlier trace.json as trace.json.old" in tracer.messages
    assert lab.run(TRACEBPF, "--", "./missing").returncode == 127
    assert lab.run(TRACEBPF, "-p", lab.start("cat").pid).returncode == 1
    for name, count in ("trace.json.old", 2), ("trace.json", 3):
        assert Trace((lab.folder / name).read_bytes()).paths() == work(count)
        assert (lab.folder / name).stat().st_uid == NOBODY


@pytest.mark.parametrize("name, pack", [("run1.tbpf", bytes), ("renamed", gzip.compress)])
def test_a_capture_is_kept_whatever_replaces_it(lab, name, pack):
    earlier = pack(CAPTURE.read_bytes())
    (lab.folder / name).write_bytes(earlier)
    assert lab.run(TRACEBPF, "report", "-o", name, CAPTURE).returncode == 0
    assert (lab.folder / f"{name}.old").read_bytes() == earlier
    shutil.copy(CAPTURE, lab.folder / name)
    again = lab.run(TRACEBPF, "report", "-o", name, f"{name}.old")
    assert again.returncode == 1 and (lab.folder / f"{name}.old").read_bytes() == earlier


@pytest.mark.parametrize("name, content, mode", [
    ("app", b"\x7fELF", 0o755), ("lib.so", b"\x7fELF", 0o644), ("run", b"#!/bin/sh\n", 0o644),
    ("bare", b"echo\n", 0o755)])
def test_a_program_is_never_overwritten(lab, name, content, mode):
    path = lab.folder / name
    path.write_bytes(content)
    path.chmod(mode)
    run = lab.run(TRACEBPF, "-o", f"chrome:{name}", "--", "true")
    assert run.returncode == 125 and "it is an executable" in run.stderr
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (content, mode)


@pytest.mark.parametrize("output", ["-", "/dev/fd/1"])
def test_a_commands_output_stays_out_of_a_trace_on_standard_output(lab, output):
    run = lab.run(TRACEBPF, "-o", output, "--", "sh", "-c", f"echo hello; {lab.program('stock')}")
    assert len(Trace(run.stdout.encode()).spans) == 5 and "\nhello\n" in run.stderr
