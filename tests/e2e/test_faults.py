"""Signals, a dead tracer, full disks and closed pipes: the target is safe, and what exists is kept."""
import gzip
import os
import re
import select
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import ROOT, TRACEBPF, children_of, process_status, wait_until
from traces import Trace, work


def flood(lab, *arguments, threads=2, **options):
    puppet = lab.puppet()
    tracer = lab.tracer("-p", puppet.pid, *arguments, **options)
    puppet.warm_up()
    puppet.do(f"flood {threads}")
    return puppet, tracer


def small_disk(lab, size):
    """A file system that only our own mount namespace has; returns its path from outside."""
    holder = lab.start("unshare", "--mount", "sh", "-c",
                       f"mkdir disk && mount -t tmpfs -o size={size} none disk && echo && read line")
    holder.stdout.readline()
    return Path(f"/proc/{holder.pid}/cwd/disk")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.both_modes
def test_a_signal_under_a_flood_finishes_the_files(lab, number):
    puppet, tracer = flood(lab)
    wait_until(lambda: tracer.file(".json").stat().st_size > 100_000, "the flood is being written")
    tracer.send(number)
    assert tracer.wait().stats["stop_reason"] == "signal"
    assert tracer.file(".json").read_bytes().splitlines()[-2].startswith(b'{"ph":"M","name":"tracebpf_complete"')
    assert puppet.do("enabled").result == 0 and puppet.do("ebb").result * 4 >= tracer.stats["events"]


def kill_and_wait_for_repair(tracer):
    keepers = [os.pidfd_open(pid) for pid in children_of(tracer.pid)]
    os.killpg(tracer.pid, signal.SIGKILL)
    tracer.wait(-signal.SIGKILL)
    assert select.select(keepers, [], [], 60)[0]
    os.close(keepers[0])


def flush_seven_spans(puppet, tracer):
    """A flush shows in the file before the tracer has noted it as whole. The next one proves that it has."""
    puppet.do("spans 7")
    wait_until(lambda: tracer.file(".json").read_bytes().count(b'"work"') == 7, "an idle flush")
    puppet.do("instant 0 later")
    wait_until(lambda: b'"later"' in tracer.file(".json").read_bytes(), "the next flush")


def test_a_killed_tracer_leaves_all_but_the_last_moment(lab):
    puppet, tracer = lab.attach()
    flush_seven_spans(puppet, tracer)
    kill_and_wait_for_repair(tracer)
    assert tracer.trace.paths() == work(7) and not tracer.trace.is_complete
    assert puppet.do("spans 1", "enabled").result == 0


def test_a_write_that_the_kill_cut_short_is_mended(lab):
    puppet, tracer = lab.attach()
    flush_seven_spans(puppet, tracer)
    tracer.freeze()
    with tracer.file(".json").open("r+b") as file:
        file.seek(-2, os.SEEK_END)
        file.write(b',\n{"ph":"X","na')
    kill_and_wait_for_repair(tracer)
    assert tracer.trace.paths() == work(7)


def test_a_full_disk_is_reported_and_keeps_a_valid_file(lab):
    path = small_disk(lab, "1m") / "trace.json"
    puppet, tracer = lab.attach("-o", path)
    puppet.do("spans 1000")
    wait_until(lambda: path.read_bytes().count(b'"work"') == 1000, "a flush")
    with pytest.raises(OSError):
        path.with_name("ballast").write_bytes(bytes(2**20))
    puppet.do("spans 100")
    assert "No space left" in tracer.wait(1).messages
    trace = Trace(path.read_bytes())
    assert len(trace.spans) >= 2000 and not trace.is_complete
    assert tracer.stats["stop_reason"] in ("write-error", "disk-reserve") and puppet.do("enabled").result == 0


@pytest.mark.both_modes
def test_the_reserve_stops_a_trace_before_the_disk_is_full(lab):
    path = small_disk(lab, "4m") / "trace.json"
    _, tracer = flood(lab, "-o", path, "--max-size", "1G")
    assert tracer.wait().stats["stop_reason"] == "disk-reserve" and "reserve" in tracer.messages
    assert Trace(path.read_bytes()).is_complete
    assert 3 * 2**20 < path.stat().st_size <= 4 * 2**20 * 0.95


def assert_reserve_kept(tracer, disk):
    assert tracer.wait().stats["stop_reason"] == "disk-reserve"
    space = os.statvfs(disk)
    assert space.f_bavail >= space.f_blocks / 20


def test_outputs_on_one_disk_share_its_reserve(lab):
    disk = small_disk(lab, "4m")
    names = ["a.json", "b.json", "c.json", "d.json", "e.json.gz", "f.pftrace", "g.tbpf"]
    _, tracer = flood(lab, *(word for name in names for word in ("-o", disk / name)))
    assert_reserve_kept(tracer, disk)
    assert len(Trace((disk / "a.json").read_bytes()).spans) > 1000


def test_the_reserve_allows_for_spans_that_are_still_open(lab):
    disk = small_disk(lab, "1m")
    puppet, tracer = lab.attach("-o", disk / "trace.json")
    puppet.do("hoard 20000")
    assert_reserve_kept(tracer, disk)
    assert Trace((disk / "trace.json").read_bytes()).is_complete


@pytest.mark.both_modes
def test_the_reserve_holds_for_a_burst_of_long_strings(lab):
    disk = small_disk(lab, "1m")
    puppet, tracer = lab.attach("-o", disk / "trace.json")
    puppet.do("controls 2000")
    assert_reserve_kept(tracer, disk)
    assert Trace((disk / "trace.json").read_bytes()).is_complete


def test_a_disk_below_the_reserve_is_refused(lab):
    disk = small_disk(lab, "1m")
    (disk / "ballast").write_bytes(bytes(2**20 - 8192))
    run = lab.run(TRACEBPF, "-p", lab.puppet().pid, "-o", disk / "trace.json")
    assert run.returncode == 1 and "reserve" in run.stderr and not (disk / "trace.json").exists()


@pytest.mark.parametrize("name, unpack", [("t.json", bytes), ("t.json.gz", gzip.decompress)])
def test_max_size(lab, name, unpack):
    _, tracer = flood(lab, "-o", name, "--max-size", "64K", outputs=False)
    assert "stopped early" in tracer.wait().messages
    data = (lab.folder / name).read_bytes()
    assert 56 * 1024 < len(data) <= 64 * 1024
    assert Trace(unpack(data)).events[-1]["args"]["stop_reason"] == "max-size"


@pytest.mark.parametrize("name", ["t.md", "t.amdtperfmarker"])
def test_max_size_holds_for_formats_that_are_written_at_the_end(lab, name):
    _, tracer = flood(lab, "-o", name, "--max-size", "64K", outputs=False)
    assert "stopped early" in tracer.wait().messages
    assert 32 * 1024 < (lab.folder / name).stat().st_size <= 64 * 1024


def test_a_closed_pipe_ends_a_trace_that_has_no_other_output(lab):
    puppet, tracer = flood(lab, "-o", "-", outputs=False)
    tracer.process.stdout.close()
    assert "Broken pipe" in tracer.wait(1).messages and puppet.do("enabled").result == 0


def test_a_closed_pipe_costs_the_other_outputs_nothing(lab):
    puppet, tracer = lab.attach("-o", "-")
    tracer.process.stdout.close()
    wait_until(lambda: puppet.do("instant") and "going on" in tracer.messages, "the pipe fails")
    puppet.do("spans 1009")
    puppet.finish()
    assert "Broken pipe" in tracer.wait(1).messages and tracer.trace.paths() == work(1009)


def test_a_failed_output_does_not_end_a_launched_command(lab):
    puppet, tracer = lab.launch("-o", "chrome:/dev/full")
    tracer.wait_for("waiting for the command|No space left")
    puppet.do("spans 1")
    assert puppet.finish() == 125


def fill_the_pipe(lab, *options):
    puppet, tracer = lab.attach("-o", "-", *options)
    puppet.do("spans 5003")
    wait_until(lambda: tracer.file(".json").read_bytes().count(b'"work"') == 5003, "the file has all")
    return puppet, tracer


def test_a_stuck_reader_keeps_neither_the_other_outputs_nor_the_tracer_waiting(lab):
    _, tracer = fill_the_pipe(lab)
    tracer.send(signal.SIGTERM)
    assert "stopped reading" in tracer.wait(1).messages and tracer.whole(20012)


@pytest.mark.host
def test_a_late_reader_gets_all_of_a_backlog_larger_than_memory_holds(lab):
    puppet, tracer = fill_the_pipe(lab)
    puppet.do("spans 100000")
    puppet.finish()
    wait_until(lambda: tracer.file(".stats").stat().st_size, "the files are finished")
    piped = tracer.process.stdout.read()
    assert len(piped) > 16 * 2**20 and piped == tracer.wait().file(".json").read_bytes()


def test_a_stuck_reader_does_not_outlast_the_duration(lab):
    puppet, tracer = flood(lab, "-o", "-", "-d", "500ms", "--buffer-size", "64K")
    assert tracer.wait(1).stats["stop_reason"] == "duration" and puppet.do("enabled").result == 0


@pytest.mark.kernel
def test_strict_seccomp(lab):
    puppet, tracer = lab.attach()
    assert puppet.do("confined 101").result == 1
    assert tracer.stop().whole(404).paths() == work(101)


def test_ten_thousand_markers_detach_quickly(lab, capsys):
    tracer = lab.tracer("-p", lab.puppet(lab.program("many")).pid)
    began = time.monotonic()
    tracer.stop()
    with capsys.disabled():
        print(f"\n10,000 markers: {time.monotonic() - began:.2f} s from SIGINT to exit")
    # Far above the target, and far below the 1,000 s that a probe for each marker would take.
    assert time.monotonic() - began < 20


def footprint(pid):
    maps = [line for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "[uprobes" not in line]
    return maps, sorted(os.listdir(f"/proc/{pid}/fd")), process_status(pid)["Threads"]


def code_of(pid, path):
    line = next(line for line in footprint(pid)[0] if "r-xp" in line and line.endswith(str(path)))
    start, end = (int(address, 16) for address in line.split()[0].split("-"))
    with open(f"/proc/{pid}/mem", "rb") as memory:
        memory.seek(start)
        # A kernel that optimised a long nop restores it with other, ignored operand bytes.
        return re.sub(rb"(?s)(\x90\x66\x2e\x0f\x1f\x84).{5}", rb"\1", memory.read(end - start))


@pytest.mark.host
def test_attaching_outlasts_a_lock_on_the_tracers_mappings(lab):
    shim = lab.compile("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", f"-I{ROOT}", "contended.c")
    puppet = lab.puppet()
    tracer = lab.tracer("-p", puppet.pid, prefix=["env", f"LD_PRELOAD={shim}"])
    puppet.do("spans 7")
    assert tracer.stop().whole(28).paths() == work(7) and "contended" in tracer.messages


def attach_and_detach(lab, cycles):
    options = ["--fast", "-d", "50ms"] if lab.fast else ["-d", "1ms"]
    puppet = lab.puppet()
    puppet.do("flood 1")
    if lab.fast:
        # The pool is made once, and stays.
        cycles //= 5
        lab.tracer("-v", "-p", puppet.pid, "--exclude", "*").wait_for("stamps its own").stop()
    before, code = footprint(puppet.pid), code_of(puppet.pid, lab.program("puppet"))

    def cycle(_):
        return subprocess.run([TRACEBPF, "-q", "-p", str(puppet.pid), *options, "--buffer-size", "1M",
                               "-o", "stats:/dev/null"], capture_output=True, text=True)

    with ThreadPoolExecutor(3) as pool:
        assert [run.stderr for run in pool.map(cycle, range(cycles)) if run.returncode] == []
    assert footprint(puppet.pid) == before
    assert puppet.do("enabled").result == 0 and puppet.do("ebb").result > 0
    assert code_of(puppet.pid, lab.program("puppet")).hex() == code.hex()
    tracer = lab.tracer("-p", puppet.pid)
    puppet.do("spans 7")
    assert tracer.stop().whole(28).paths() == work(7)


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_attach_and_detach_cycles_on_a_busy_target(lab):
    attach_and_detach(lab, int(os.environ.get("TRACEBPF_TEST_CYCLES", "20")))


@pytest.mark.slow
@pytest.mark.host
@pytest.mark.both_modes
def test_a_thousand_attach_and_detach_cycles(lab):
    attach_and_detach(lab, 1000)
