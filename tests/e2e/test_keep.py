"""--keep: dumps for ever, in bounded space, each with its explanation."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from harness import NOBODY, TRACEBPF
from services import await_metrics

pytestmark = pytest.mark.host

KEEP_TWO = ["--flight", "1ms", "--keep", "2"]


def dump(tracer, number, outcome=r"^Wrote \S+\.{}\.tbpf"):
    tracer.send(signal.SIGUSR1)
    tracer.wait_for(outcome.format(number))


def numbers(folder, extension=".tbpf"):
    return sorted(int(path.name.split(".")[1]) for path in Path(folder).glob(f"shop.*{extension}"))


def test_only_the_tracers_own_dumps_are_removed_also_after_a_restart(lab):
    puppet, folder = lab.puppet(), lab.folder / "new"
    arguments = ["-p", puppet.pid, *KEEP_TWO, "-o", "new/shop.tbpf"]
    tracer = lab.tracer(*arguments, "-o", "new/shop.txt", outputs=False)
    (folder / "shop.2.tbpf").write_text("someone else's")
    for number in 1, *range(3, 23):
        dump(tracer, number)
    assert numbers(folder) == [2, 21, 22] and numbers(folder, ".txt") == [21, 22]
    assert "another tracebpf is keeping" in lab.run(TRACEBPF, *arguments).stderr
    tracer.send(signal.SIGKILL)
    tracer.wait(-signal.SIGKILL)

    shutil.copy2(folder / "shop.22.tbpf", folder / "shop.5.tbpf")
    shutil.copy2(folder / "shop.21.tbpf", folder / "copy")
    os.rename(folder / "copy", folder / "shop.21.tbpf")
    tracer = lab.tracer(*arguments, outputs=False)
    for number in 23, 24:
        dump(tracer, number)
    assert numbers(folder) == [2, 5, 21, 23, 24]
    tracer.stop()


def test_dumps_and_metrics_come_back_after_their_folder_is_deleted(lab):
    arguments = ["-p", lab.puppet().pid, *KEEP_TWO, "-o", "state/shop.tbpf"]
    tracer = lab.tracer(*arguments, "-o", "state/shop.prom", "--interval", "100ms", outputs=False)
    dump(tracer, 1)
    tracer.freeze()
    shutil.rmtree(lab.folder / "state")
    tracer.send(signal.SIGCONT)
    dump(tracer, 2)
    assert "another tracebpf is keeping" in lab.run(TRACEBPF, *arguments).stderr
    tracer.stop()
    await_metrics(lab.folder / "state/shop.prom", lambda now: now.sum("dumps_total") == 2)


def test_a_full_disk_costs_dumps_and_nothing_else(lab):
    namespace = lab.namespace()
    (lab.folder / "disk").mkdir()
    assert (
        lab.run(*namespace, "mount", "-t", "tmpfs", "-o", "size=4M", "none", "disk").returncode == 0
    )
    puppet = lab.puppet(*namespace, lab.program("puppet"))
    tracer = lab.tracer(
        "-p",
        puppet.pid,
        *KEEP_TWO,
        "-o",
        "disk/shop.tbpf",
        "-o",
        "disk/shop.prom",
        "--interval",
        "100ms",
        outputs=False,
        prefix=namespace,
    )
    disk = Path(f"/proc/{namespace[2]}/root{lab.folder}/disk")
    (tracer.pid,) = map(
        int, Path(f"/proc/{tracer.pid}/task/{tracer.pid}/children").read_text().split()
    )
    dump(tracer, 1)
    await_metrics(disk / "shop.prom", lambda now: now.sum("dumps_total") == 1)
    assert "No space" in lab.run("dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k").stderr
    dump(tracer, 2, "dump {} is lost, as its disk is full; recording goes on")
    puppet.do("spans 3")
    await_metrics(
        disk / "shop.prom", lambda now: (now.sum("dumps_failed_total"), now.spans("work")) == (1, 3)
    )
    assert numbers(disk) == [1]
    (disk / "filler").unlink()
    dump(tracer, 3)
    assert numbers(disk) == [1, 3] and "1 of 3 dumps could not be written" in tracer.stop().messages


def test_under_sudo_dumps_and_metrics_can_go_to_system_folders(lab):
    puppet = lab.puppet()
    tracer = lab.tracer(
        "-p",
        puppet.pid,
        *KEEP_TWO,
        "-o",
        "state/shop.tbpf",
        "-o",
        "shop.prom",
        outputs=False,
        env={"SUDO_UID": str(NOBODY)},
    )
    dump(tracer, 1)
    tracer.stop()
    assert [(lab.folder / name).stat().st_uid for name in ("state/shop.1.tbpf", "shop.prom")] == [
        0,
        0,
    ]


@pytest.mark.parametrize("limit", ["200ms", "p99"])
def test_the_log_line_has_the_arguments_and_the_first_cause(lab, limit):
    puppet, tracer = lab.attach("--why", "--flight", "1m", "--trigger", f"work>{limit}")
    puppet.do("spans 101", "begin 0 work", "argument 7 id", "timed 400000000", "end")
    tracer.wait_for(
        rf"^Dump \d+, trigger work>{limit}: work .* in pid {puppet.pid}, tid \d+\. "
        r"Arguments: id=7\..* First cause: \S+ ms in timed, (on|waiting for) a CPU"
    )
    assert bool(re.search("(?m)^Learned work>p99: .* for work", tracer.messages)) == (
        limit == "p99"
    )
