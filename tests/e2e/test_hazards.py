"""Programs that a breakpoint would kill: those under valgrind, and those that copy their code."""
import platform
import subprocess

import pytest
from harness import TRACEBPF, Puppet, Tracer
from test_pairing import OLD_HEADER
from traces import work

pytestmark = [pytest.mark.host,
              pytest.mark.skipif(platform.machine() != "x86_64", reason="written for x86-64")]
VALGRIND = ["valgrind", "-q", "--tool=none"]
HEADERS = pytest.mark.parametrize("header", [[], OLD_HEADER], ids=["new", "old"])


def build(lab, source, *flags):
    return lab.compile_once("gcc", "-O2", "-D_GNU_SOURCE", *flags, source)


@HEADERS
@pytest.mark.both_modes
@pytest.mark.may_not_stamp
def test_a_launched_valgrind(lab, header):
    tracer = lab.tracer("--", *VALGRIND, build(lab, "untidy.c", *header), "helper").wait(0)
    assert not tracer.stats["whole"] and "valgrind" in tracer.messages
    assert "was idle" not in tracer.messages


@pytest.mark.both_modes
@pytest.mark.may_not_stamp
def test_attaching_to_valgrind(lab):
    puppet = lab.puppet(*VALGRIND, lab.program("puppet"))
    refused = lab.run(TRACEBPF, *["--fast"] * lab.fast, "-p", puppet.pid, "-d", "100ms")
    puppet.do("spans 3")
    assert "valgrind" in refused.stderr and puppet.finish() == 0


@pytest.mark.parametrize("is_first", [True, False])
def test_valgrind_beside_a_traced_process(lab, is_first):
    def start_bystander():
        return lab.puppet(*VALGRIND, lab.program("puppet"))

    bystander = is_first and start_bystander()
    tracer = lab.tracer("--", lab.program("puppet"))
    bystander = bystander or start_bystander()
    bystander.do("spans 5", "every")
    traced = Puppet(tracer.process)
    traced.do("spans 3")
    assert (bystander.finish(), traced.finish()) == (0, 0)
    assert tracer.wait().trace.paths() == work(3)


@pytest.mark.parametrize("is_first", [True, False])
def test_valgrind_on_an_old_binary_that_is_traced_everywhere(lab, is_first):
    old = build(lab, "copier.c", "-DSTAY", *OLD_HEADER)

    def start_bystander():
        process = lab.start(*VALGRIND, old, "wait")
        assert process.stdout.readline() == b"ready\n"
        return process

    bystander = is_first and start_bystander()
    process = lab.start(TRACEBPF, "-x", old, stderr=subprocess.PIPE)
    tracer = Tracer(process, None).wait_for("valgrind" if is_first else "^Tracing ")
    bystander = bystander or start_bystander()
    tracer.wait_for("valgrind")
    bystander.communicate(b"\n")
    assert bystander.returncode == 0


@pytest.mark.both_modes
@pytest.mark.may_not_stamp
def test_markers_stay_out_of_the_code_that_is_copied(lab):
    assert lab.tracer("--", build(lab, "copier.c")).wait(0).whole(6).paths() == {"request": 3}


@pytest.mark.parametrize("flags, options", [
    (["-fuse-ld=lld"], []), (OLD_HEADER, []),
    (["-DTRACEBPF_DISABLE"], ["--function", "built:serve"])],
    ids=["lld", "old", "function"])
def test_other_probes_are_withheld_from_it(lab, flags, options):
    program = build(lab, "copier.c", *flags)
    launched = lab.run(TRACEBPF, *options, "--", program)
    assert launched.returncode == 0 and "may copy its code" in launched.stderr
    refused = lab.run(TRACEBPF, *options, "-x", program)
    assert refused.returncode == 1 and "may copy its code" in refused.stderr
