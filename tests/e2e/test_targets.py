"""-p, -f, -x and -a find each marker of their processes once, and no other."""
import os
import shutil
import signal
from collections import Counter

import pytest
from harness import TRACEBPF, wait_until
from traces import work


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_several_pids_and_no_bystander(lab):
    first, second, bystander = lab.puppet(), lab.puppet(), lab.puppet()
    tracer = lab.tracer("-p", f"{first.pid},{second.pid},{first.pid}")
    first.do("spans 13")
    second.do("spans 17")
    assert bystander.do("spans 5", "enabled").result == 0
    first.finish()
    second.finish()
    trace = tracer.wait().whole(120)
    assert (trace.paths(first.pid), trace.paths(second.pid)) == (work(13), work(17))
    assert (tracer.stats["processes"], tracer.stats["stop_reason"]) == (2, "exit")


@pytest.mark.parametrize("refused", ["nop", "multi"])
def test_fallback_ways_to_attach(lab, refused):
    puppet = lab.puppet()
    tracer = lab.tracer("-v", "-p", puppet.pid, env={"TRACEBPF_NO_FEATURES": refused})
    puppet.do("threads 3 7")
    assert tracer.stop().whole(84).paths() == work(21)
    assert "optimised" not in tracer.messages
    assert refused == "nop" or "perf uprobes" in tracer.messages


def test_duration(lab):
    puppet, tracer = lab.attach("-d", "250ms")
    assert (tracer.wait().stats["duration_ns"], tracer.stats["stop_reason"]) == (250_000_000, "duration")
    assert puppet.do("enabled").result == 0


def test_a_forking_target_gets_a_hint(lab):
    puppet, tracer = lab.attach()
    puppet.do("fork", "spans 5", "exit 0", "spans 3")
    assert tracer.stop().whole(12).paths() == work(3)
    assert "add -f" in tracer.messages


def test_present_children_get_a_hint(lab):
    puppet = lab.puppet()
    puppet.do("fork")
    assert "add -f" in lab.tracer("-p", puppet.pid).stop().messages


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_follow_takes_present_and_future_descendants_and_names_bystanders(lab):
    puppet, bystander = lab.puppet(), lab.puppet()
    present = puppet.do("fork", "fork").pid
    tracer = lab.tracer("-f", "-p", puppet.pid)
    future = puppet.do("spans 3", "fork", "spans 5").pid
    puppet.do("exit 0", "exit 0", "exit 0", "spans 7")
    bystander.do("spans 11")
    trace = tracer.stop().whole(60)
    assert [trace.paths(pid) for pid in (present, future, puppet.pid)] == [work(3), work(5), work(7)]
    assert f"pid {bystander.pid} (puppet) is not traced" in tracer.messages


@pytest.mark.both_modes
def test_a_library_loaded_before_attach(lab):
    puppet, plugin = lab.puppet(), lab.program("libplugin.so")
    puppet.do(f"plugin 0 {plugin}")
    tracer = lab.tracer("-p", puppet.pid)
    puppet.do("scope", f"plugin 7 {plugin}", "leave")
    assert tracer.stop().whole(16).paths() == {"literal scope": 1, "literal scope/plugin": 7}


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_a_library_loaded_later_has_a_reported_blind_interval(lab):
    puppet, tracer = lab.attach("-v")
    plugin = lab.program("libplugin.so")
    puppet.warm_up()
    tracer.freeze()
    puppet.do("begin 0 outer", f"plugin -1 {plugin}")
    tracer.send(signal.SIGCONT)
    tracer.wait_for_attach(plugin)
    puppet.do("leave", f"plugin 7 {plugin}", "end")
    # The library's end, whose begin was missed, must not close the program's span.
    assert tracer.stop().trace.paths() == {"outer": 1, "outer/(unknown) <no begin>": 1, "outer/plugin": 7}
    (blind,) = tracer.stats["blind_intervals"]
    assert (blind["pid"], blind["file"]) == (puppet.pid, str(plugin))
    assert len(tracer.trace.named("(blind)")) == 1 and "Blind for" in tracer.messages


def test_a_child_that_came_and_went_unseen_is_reported(lab):
    puppet, tracer = lab.attach("-f")
    lab.program("libplugin.so")
    tracer.freeze()
    puppet.do("fork", f"exec 0 {lab.program('brief')}")
    tracer.send(signal.SIGCONT)
    files = {os.path.basename(blind["file"]) for blind in tracer.stop().stats["blind_intervals"]}
    assert files == {"brief", "libplugin.so"}


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_file_takes_present_and_later_processes_from_their_first_marker(lab):
    present, other = lab.puppet(), lab.puppet(lab.program("puppet", "other"))
    tracer = lab.tracer("-x", lab.program("puppet"))
    later = lab.puppet()
    for puppet, count in (present, 3), (later, 5), (other, 7):
        puppet.do(f"spans {count}")
    later.do(f"exec 0 {lab.program('puppet', 'other')}", "spans 11")
    trace = tracer.stop().whole(32)
    assert (trace.paths(present.pid), trace.paths(later.pid)) == (work(3), work(5))


DEPLOYMENTS = {
    "rename": "cp next/app live/new && mv live/new live/app",
    "copy": "rm live/app && cp next/app live/app",
    "link": "ln -s next new && mv -T new current",
    "folder": "mv live earlier && mv next live",
    "mount": "mount --bind next live",
}


@pytest.mark.parametrize("how", [pytest.param(how, marks=[pytest.mark.kernel] * (how == "copy"))
                                 for how in DEPLOYMENTS])
def test_file_follows_its_path_through_a_deployment(lab, how):
    lab.program("puppet", "live/app"), lab.program("puppet", "next/app")
    (lab.folder / "current").symlink_to("live")
    inside = lab.namespace()
    old = lab.puppet(*inside, "current/app")
    tracer = lab.tracer_in(inside, "-v", "-x", "current/app")
    assert lab.run(*inside, "sh", "-c", DEPLOYMENTS[how]).returncode == 0
    tracer.wait_for(r"^Tracing [\s\S]*\d sites? for[\s\S]*has been replaced")
    new = lab.puppet(*inside, "current/app")
    old.do("spans 3")
    new.do("spans 5")
    trace = tracer.stop().whole(32)
    assert (trace.paths(old.pid), trace.paths(new.pid)) == (work(3), work(5))


def test_a_run_of_a_new_file_that_the_tracer_was_too_late_for_is_reported(lab):
    path = lab.program("stock")
    tracer = lab.tracer("-v", "-x", path)
    tracer.freeze()
    lab.program("stock", "next").rename(path)
    missed = lab.start(path)
    missed.wait()
    tracer.send(signal.SIGCONT)
    wait_until(lambda: b"(blind)" in tracer.file(".json").read_bytes(), "the run is reported")
    assert {blind["pid"] for blind in tracer.stop().stats["blind_intervals"]} == {missed.pid}


def test_file_takes_the_libraries_of_an_executable(lab):
    lab.program("libplugin.so")
    tracer = lab.tracer("-x", lab.program("brief"))
    for _ in range(7):
        lab.run(lab.program("brief"))
    assert tracer.stop().whole(84).paths() == {
        "plugin constructor": 7, "constructor": 7, "main": 7, "main/plugin": 21}


def test_file_may_be_a_library_and_takes_the_whole_process(lab):
    plugin = lab.program("libplugin.so")
    puppet, bystander = lab.puppet(), lab.puppet()
    tracer = lab.tracer("-v", "-x", plugin)
    puppet.do(f"plugin 3 {plugin}")
    tracer.wait_for_attach(lab.program("puppet"))
    puppet.do("spans 5")
    bystander.do("spans 7")
    assert tracer.stop().trace.paths() == work(5) + Counter({"plugin constructor": 1, "plugin": 3})
    assert [blind["file"] for blind in tracer.stats["blind_intervals"]] == [str(lab.program("puppet"))]


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_all_takes_its_own_namespace_now_and_later(lab):
    inside = lab.namespace()
    present, outsider = lab.puppet(*inside, lab.program("puppet")), lab.puppet()
    tracer = lab.tracer_in(inside, "-v", "-a")
    later, novel = (lab.puppet(*inside, lab.program("puppet", name)) for name in ("puppet", "novel"))
    tracer.wait_for_attach(lab.folder / "novel")
    for puppet, count in (present, 3), (later, 5), (novel, 7), (outsider, 11):
        puppet.do(f"spans {count}")
    trace = tracer.stop().trace
    assert [trace.paths(puppet.pid) for puppet in (present, later, novel)] == [work(3), work(5), work(7)]
    assert (tracer.stats["events"], tracer.stats["lost"]) == (60, 0)
    assert [blind["pid"] for blind in tracer.stats["blind_intervals"]] == [novel.pid]
    assert "outside this PID namespace" in tracer.messages


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.both_modes
def test_deleted_and_replaced_files(lab, replaced):
    puppet, plugin = lab.puppet(), lab.program("libplugin.so")
    puppet.do(f"plugin 0 {plugin}")
    for name in "puppet", "libplugin.so":
        (lab.folder / name).unlink()
        if replaced:
            lab.program("stock", name)
    tracer = lab.tracer("-p", puppet.pid)
    puppet.do("spans 3", f"plugin 5 {plugin}")
    assert tracer.stop().whole(22).paths() == work(3) + Counter(plugin=5)


@pytest.mark.kernel
def test_a_file_overwritten_in_place_loses_its_probes(lab):
    path = lab.program("puppet")
    tracer = lab.tracer("-v", "-x", path)
    shutil.copyfile(lab.program("many"), path)
    tracer.wait_for("was rewritten")
    puppet = lab.puppet(path)
    tracer.wait_for(r"was rewritten[\s\S]*\d sites? for")
    puppet.do("fire")
    assert puppet.finish() == 0
    assert tracer.stop().trace.paths() == {"pair": 5000}


@pytest.mark.both_modes
def test_two_tracers_watch_one_process(lab):
    puppet, first = lab.attach()
    puppet.do("spans 3")
    second = lab.tracer("-f", "-p", puppet.pid)
    puppet.do("spans 5")
    assert first.stop().whole(32).paths() == work(8)
    puppet.do("spans 7")
    assert second.stop().whole(48).paths() == work(12)
    assert puppet.do("enabled").result == 0


def test_list(lab):
    plugin, puppet = lab.program("libplugin.so"), lab.puppet()
    puppet.do(f"plugin 0 {plugin}")
    of_file = lab.run(TRACEBPF, "list", lab.program("brief")).stdout
    assert of_file.count("tracebpf:begin  1 site,") == 2 and str(plugin) in of_file
    assert "tracebpf:begin  5 sites, from sys/sdt.h" in lab.run(TRACEBPF, "list", lab.program("stock")).stdout
    of_process = lab.run(TRACEBPF, "list", "-p", puppet.pid).stdout
    assert of_process.startswith(f"pid {puppet.pid} (puppet)") and str(plugin) in of_process
    inside = lab.namespace()
    only = lab.puppet(*inside, lab.program("puppet"))
    of_all = lab.run(*inside, TRACEBPF, "list", "-a").stdout
    assert [line for line in of_all.splitlines() if line.startswith("pid")] == [f"pid {only.pid} (puppet)"]


def test_ten_thousand_markers_take_three_sites(lab):
    many = lab.puppet(lab.program("many"))
    tracer = lab.tracer("-v", "-p", many.pid).wait_for_attach(lab.program("many"))
    many.do("fire")
    wait_until(lambda: tracer.file(".json").read_bytes().count(b'"pair"') == 5000, "all is flushed")
    assert tracer.stop().whole(10_000).paths() == {"pair": 5000}
