"""--name, --cgroup and --unit: a service is traced through restarts, upgrades and moves."""

import json
import os
import re
import shutil
import signal
import socket
from collections import Counter
from pathlib import Path

import pytest
from harness import BUILD, TIMEOUT, TRACEBPF, wait_until
from services import Cgroups, mount_of
from test_flight import Dump
from traces import Trace, work


@pytest.fixture
def cgroups(lab):
    made = Cgroups(mount_of("cgroup2"))
    assert made.mount, "these tests need a cgroup2 mount"
    yield made
    lab.clean_up()
    made.remove()


def serve(lab, *command, spans):
    puppet = lab.puppet(*command)
    puppet.do(f"spans {spans}")
    assert puppet.finish() == 0
    return puppet.pid


def deploy(lab, path):
    shutil.copy(BUILD / "programs" / "puppet", lab.folder / "staged")
    os.rename(lab.folder / "staged", path)


def open_files(pid):
    return [os.path.realpath(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()]


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_a_unit_is_followed_through_restarts_and_upgrades(lab, cgroups):
    unit, program = cgroups.unit("shop"), lab.program("puppet")
    first = lab.puppet(*cgroups.prefix(unit), program)
    tracer = lab.tracer("--unit", unit.removesuffix(".service"), "-v")
    first.do("spans 3")
    first.finish()
    expected = {first.pid: 3}
    for spans in 5, 7:
        cgroups.remove(unit)
        expected[serve(lab, *cgroups.prefix(f"{unit}/workers"), program, spans=spans)] = spans
    serve(lab, *cgroups.prefix(unit + "x"), program, spans=100)
    deploy(lab, program)
    tracer.wait_for(r"(?s)has been replaced.*sites? for all processes")
    expected[serve(lab, *cgroups.prefix(unit), program, spans=11)] = 11
    tracer.wait_for("no target maps .* any more")
    wait_until(
        lambda: f"{program} (deleted)" not in open_files(tracer.pid), "the old file is let go"
    )
    program.unlink()
    shutil.copy(BUILD / "programs" / "puppet", program)
    tracer.wait_for(r"(?s)(has been replaced.*sites? for all processes.*){2}")
    expected[serve(lab, *cgroups.prefix(unit), program, spans=13)] = 13
    trace = tracer.stop().trace
    assert {pid: trace.paths(pid) for pid in trace.names("process_name")} == {
        pid: work(spans) for pid, spans in expected.items()
    }
    assert tracer.stats["blind"] == tracer.stats["lost"] == 0


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_a_process_is_traced_while_it_is_in_the_cgroup(lab, cgroups):
    puppet = lab.puppet()
    tracer = lab.tracer("--cgroup", cgroups.folder("in"), "-v", "-o", "spans.jsonl")
    puppet.do("spans 100")
    cgroups.move(puppet.pid, "in/a")
    tracer.wait_for_attach(lab.program("puppet"))
    puppet.do("thread", "spans 3", "begin 0 left open")
    cgroups.move(puppet.pid, "out")
    puppet.do("end", "spans 100", "fork", "spans 100", "exit 0")
    cgroups.move(puppet.pid, "in/a")
    puppet.do("spans 5", "leave")
    cgroups.move(puppet.pid, "in/b")
    puppet.do("spans 7")
    assert tracer.stop().trace.paths() == work(15) + Counter(["left open <no end>"])
    spans = map(json.loads, (lab.folder / "spans.jsonl").read_text().splitlines())
    homes = Counter(span["cgroup"] for span in spans if span["name"] == "work")
    assert homes == {f"{cgroups.root}/in/a": 8, f"{cgroups.root}/in/b": 7}


def test_moves_under_a_flood_leave_a_whole_trace(lab, cgroups):
    puppet = lab.puppet(*cgroups.prefix("in"), lab.program("puppet"))
    tracer = lab.tracer(
        "--cgroup", f"{cgroups.root}/in", "--stacks", "-o", "stats:run1.stats", outputs=False
    )
    puppet.do("flood 2")
    for place in ["out", "in"] * 5:
        before = puppet.do("flooded").result
        wait_until(
            lambda before=before: puppet.do("flooded").result > before + 50, "it has fired some"
        )
        cgroups.move(puppet.pid, place)
    puppet.do("ebb")
    stats = tracer.stop().stats
    assert stats["events"] > 5 * 50 and (stats["capped"], stats["lost"], stats["blind"]) == (
        0,
        0,
        0,
    )


@pytest.mark.parametrize("skipped", [pytest.param("", marks=pytest.mark.kernel), "exec-hook"])
def test_processes_are_chosen_by_name(lab, cgroups, skipped):
    """All are one file, so that only their names tell them apart."""

    def named(name):
        os.link(lab.program("puppet"), lab.folder / f"{cgroups.tag}{name}")
        return lab.folder / f"{cgroups.tag}{name}"

    shop, other = named("-shop1"), named("-other")
    first = lab.puppet(shop)
    tracer = lab.tracer(
        "--name",
        f"{cgroups.tag}-sh?p[0-9]",
        "--name",
        f"{cgroups.tag}-with-a-long-name",
        env={"TRACEBPF_NO_FEATURES": skipped},
    )
    first.do("spans 1", "rename 0 new title", "spans 1")
    child = first.do("fork", "spans 3").pid
    first.do(f"exec 0 {other}", "spans 100", "exit 0")
    late = lab.puppet(other)
    late.do("spans 100", f"rename 0 {cgroups.tag}-shop2", "spans 5")
    expected = {
        first.pid: 2,
        child: 3,
        late.pid: 5,
        serve(lab, shop, spans=7): 7,
        serve(lab, named("-with-a-long-name"), spans=11): 11,
    }
    serve(lab, named("-with-a-long-tail"), spans=100)
    serve(lab, named("-shop12"), spans=100)
    trace = tracer.stop().whole(4 * sum(expected.values()))
    assert {pid: trace.paths(pid) for pid in expected} == {
        pid: work(spans) for pid, spans in expected.items()
    }


@pytest.mark.host
def test_follow_adds_descendants_of_any_name(lab, cgroups):
    puppet = lab.puppet(lab.program("puppet", cgroups.tag))
    os.link(lab.folder / cgroups.tag, lab.folder / "other")
    tracer = lab.tracer("--name", cgroups.tag, "-f")
    puppet.do("fork", f"exec 0 {lab.folder}/other", "spans 3", "exit 0")
    assert tracer.stop().whole(12).paths() == work(3)


@pytest.mark.host
def test_each_process_names_its_service_or_container(lab, cgroups):
    unit, container = cgroups.unit("shop"), f"docker-{'3f2a1b9c0d12' + 'e' * 52}.scope"
    puppets = [
        lab.puppet(*cgroups.prefix(path), lab.program("puppet")) for path in (unit, container)
    ]
    tracer = lab.tracer(
        "--unit", unit, "--cgroup", f"{cgroups.root}/docker-3f2a*", "--flight", "1m", "-o", "t.tbpf"
    )
    top = lab.start(TRACEBPF, "top", "--cgroup", cgroups.root, "--by", "process", stderr=-1)
    top = lab.follow(top, lab.folder / "top")
    for puppet in puppets:
        puppet.do("spans 2")
    tracer.send(signal.SIGUSR1)
    titles = [f"puppet [{unit}]", "puppet [docker-3f2a1b9c0d12.scope]"]
    assert list(Dump(tracer, 1).trace.names("process_name").values())[:2] == titles
    tracer.stop()
    table = top.stop().process.stdout.read().decode()
    assert all(f"{puppet.pid} {title}" in table for puppet, title in zip(puppets, titles))
    chosen = lab.run(TRACEBPF, "report", "t.1.tbpf", "--where", "cgroup=*.scope", "-o", "-")
    assert (
        Trace(chosen.stdout.encode()).paths()
        == Trace(chosen.stdout.encode()).paths(puppets[1].pid)
        == work(2)
    )


@pytest.mark.host
def test_a_path_in_a_version_1_hierarchy_means_that_one(lab, cgroups):
    if not mount_of("cgroup", "pids"):
        pytest.skip("this machine has only cgroup version 2")
    old = Cgroups(mount_of("cgroup", "pids"))
    old.root = cgroups.root
    try:
        puppets = [lab.puppet(*one.prefix("shop"), lab.program("puppet")) for one in (old, cgroups)]
        tracer = lab.tracer("--cgroup", old.folder("shop"))
        for puppet, spans in zip(puppets, (3, 100)):
            puppet.do(f"spans {spans}")
        assert tracer.stop().whole(12).paths() == work(3)
    finally:
        lab.clean_up()
        old.remove()


@pytest.mark.host
def test_paths_are_those_of_the_tracers_cgroup_namespace(lab, cgroups):
    puppets = [
        lab.puppet(*cgroups.prefix(path), lab.program("puppet")) for path in ("box/shop", "shop")
    ]
    tracer = lab.tracer("--cgroup", "/shop", prefix=[*cgroups.prefix("box"), "unshare", "--cgroup"])
    for puppet, spans in zip(puppets, (3, 100)):
        puppet.do(f"spans {spans}")
    assert tracer.stop().whole(12).paths() == work(3)


@pytest.mark.host
def test_the_tracer_is_no_target_of_its_own(lab, cgroups):
    puppet = lab.puppet(*cgroups.prefix("all"), lab.program("puppet"))
    tracer = lab.tracer("--cgroup", cgroups.folder("all"), "--why", prefix=cgroups.prefix("all"))
    puppet.do("spans 3", "timed 30000000")
    assert set(tracer.stop().trace.names("process_name")) == {puppet.pid}


@pytest.mark.host
def test_what_is_not_there_is_awaited_and_the_nearest_named(lab, cgroups):
    unit = cgroups.unit("shop")
    lab.puppet(*cgroups.prefix(unit), lab.program("puppet", cgroups.tag))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(lab.folder / "notify"))
        manager.settimeout(TIMEOUT)
        tracer = lab.tracer(
            "--unit",
            cgroups.unit("shpo"),
            "--cgroup",
            f"{cgroups.root}/{unit}x",
            "--name",
            cgroups.tag + "x",
            "--unit",
            unit,
            env={"NOTIFY_SOCKET": str(lab.folder / "notify")},
        )
        assert manager.recv(64) == b"READY=1"
    nearest = re.findall(r"the nearest are ([^,;]*).*; waiting for it", tracer.stop().messages)
    assert nearest == [unit, f"{cgroups.root}/{unit}", cgroups.tag]


@pytest.mark.host
def test_a_restart_makes_no_dump_but_a_crash_does(lab, cgroups):
    program = lab.program("puppet", cgroups.tag)
    puppets = [lab.puppet(program), lab.puppet(program)]
    tracer = lab.tracer("--name", cgroups.tag, "--flight", "1m")
    for puppet, number in zip(puppets, (signal.SIGTERM, signal.SIGSEGV)):
        puppet.do("spans 1")
        puppet.process.send_signal(number)
        puppet.process.wait()
    Dump(tracer, 1)
    assert re.findall(r"^Dump.*by (\w+)", tracer.stop().messages, re.MULTILINE) == ["SIGSEGV"]


@pytest.mark.host
def test_hot_probes_reach_only_the_targets(lab, cgroups):
    program = lab.program("puppet")
    inside, outside = lab.puppet(*cgroups.prefix("in"), program), lab.puppet(program)
    tracer = lab.tracer("--cgroup", cgroups.folder("in"), "--function", "fire_spans", "-v")
    for puppet in inside, outside:
        puppet.do("spans 1")
    assert [span.pid for span in tracer.stop().trace.named("fire_spans")] == [inside.pid]
    assert re.findall(r"hot sites for pid (\d+)", tracer.messages) == [str(inside.pid)]


@pytest.mark.host
def test_a_copy_over_the_file_keeps_fast_mode(lab, cgroups):
    lab.fast = True
    program = lab.program("puppet", cgroups.tag)
    first = lab.puppet(program)
    tracer = lab.tracer("--name", cgroups.tag, "-v")
    first.finish()
    shutil.copy(BUILD / "programs" / "puppet", program)
    tracer.wait_for(r"(?s)has a writer.*sites? for all processes")
    serve(lab, program, spans=3)
    assert tracer.stop().trace.paths() == work(3) and tracer.stamped
