"""Threads and processes that come, go and change."""
import os
import signal
from collections import Counter

import pytest
from harness import Puppet, wait_until
from traces import work


def leave_thread(puppet):
    """A join returns a moment before the kernel is done with the thread."""
    tid = puppet.do("enabled").tid
    puppet.do("leave")
    wait_until(lambda: not os.path.exists(f"/proc/{puppet.pid}/task/{tid}"), "the thread is gone")


@pytest.mark.both_modes
def test_threads_carry_their_own_ids_and_last_names(lab):
    puppet, tracer = lab.attach()
    puppet.do("spans 3")
    tid = puppet.do("thread", "rename 0 early", "spans 2", "rename 0 later", "spans 3").tid
    puppet.do("rename 0 last")
    leave_thread(puppet)
    trace = tracer.stop().whole(32)
    assert Counter((span.pid, span.tid) for span in trace.spans) == {
        (puppet.pid, puppet.pid): 6, (puppet.pid, tid): 10}
    assert trace.names("thread_name") == {puppet.pid: "puppet", tid: "last"}


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_threads_that_come_and_go(lab):
    tracer = lab.perform("spans 1", *["threads 29 3"] * 7)
    assert tracer.whole(4 + 7 * 29 * 12).paths() == work(1 + 7 * 29 * 3)
    assert tracer.stats["threads"] == 1 + 7 * 29


@pytest.mark.both_modes
def test_a_span_ends_with_its_thread(lab):
    puppet, tracer = lab.attach()
    puppet.do("thread", "spans 3", "begin 0 cut", "spans 5")
    leave_thread(puppet)
    puppet.do("begin 0 later", "end")
    trace = tracer.stop().whole(35)
    assert trace.paths() == work(3) + work(5, "cut <no end>/") + Counter(["cut <no end>", "later"])
    assert trace.named("cut")[0].end < trace.named("later")[0].begin


@pytest.mark.kernel
@pytest.mark.both_modes
def test_a_fork_inside_an_open_span(lab):
    puppet, tracer = lab.launch()
    child = puppet.do("scope", "spans 2", "fork", "spans 3", "leave").pid
    puppet.do("exit 0", "leave")
    puppet.finish()
    trace = tracer.wait().whole(23)
    assert trace.paths(puppet.pid) == work(2, "literal scope/") + Counter(["literal scope"])
    assert trace.paths(child) == work(3, "literal scope <no begin>/") + Counter(["literal scope <no begin>"])


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_exec_cuts_open_spans(lab):
    puppet, tracer = lab.attach()
    puppet.do("begin 0 before", "async_begin 1", f"exec 0 {lab.program('puppet')}", "spans 3", "async_end 1")
    trace = tracer.stop().whole(15)
    assert trace.paths() == work(3) + Counter(["before <no end>"])
    assert [span.flag for span in trace.async_spans] == ["no end", "no begin"]
    assert (tracer.stats["processes"], tracer.stats["threads"]) == (1, 1)


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_attaching_after_the_main_thread_has_exited(lab):
    puppet = lab.puppet()
    puppet.do("orphan")
    tracer = lab.tracer("-p", puppet.pid)
    puppet.do("spans 7")
    puppet.finish()
    assert tracer.wait().whole(28).paths() == work(7)


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_the_main_thread_exits_while_traced(lab, has_multi_links):
    puppet, tracer = lab.attach("-v")
    puppet.do("spans 3", "orphan")
    tracer.wait_for("switched to file-wide links")
    plugin = lab.program("libplugin.so")
    tracer.freeze()
    puppet.do("spans 5", f"plugin 0 {plugin}")
    tracer.send(signal.SIGCONT)
    tracer.wait_for_attach(plugin)
    puppet.do(f"plugin 7 {plugin}")
    assert tracer.stop().trace.paths() == work(8) + Counter(plugin=7)
    assert ("its main thread exited" in tracer.messages) != has_multi_links


@pytest.mark.both_modes(default=pytest.mark.kernel)
def test_exec_from_another_thread(lab, has_multi_links):
    puppet, tracer = lab.attach("-v")
    puppet.do("thread", "spans 3", f"exec 0 {lab.program('puppet')}")
    tracer.wait_for("switched to file-wide links")
    puppet.do("spans 5")
    trace = tracer.stop().trace
    assert trace.paths() == work(8) + Counter([] if has_multi_links else ["(gap)"])
    assert trace.spans[-1].tid == puppet.pid


def end_before_the_switch(lab, *acts):
    """Gives how many of 20 events were recorded, and the file of each blind interval."""
    puppet, tracer = lab.attach()
    tracer.freeze()
    puppet.do(*acts, "spans 5")
    puppet.finish()
    tracer.send(signal.SIGCONT)
    stats = tracer.wait().stats
    assert stats["lost"] == 0 and {blind["pid"] for blind in stats["blind_intervals"]} <= {puppet.pid}
    return stats["events"], sorted(blind["file"] for blind in stats["blind_intervals"])


@pytest.mark.kernel
def test_an_orphan_that_ends_before_the_switch_is_whole_only_with_multi_links(lab, has_multi_links):
    assert end_before_the_switch(lab, "orphan") == ((20, []) if has_multi_links else (0, [""]))


@pytest.mark.kernel
def test_a_threads_exec_that_ends_before_the_switch_is_reported(lab, has_multi_links):
    blind = [""] * (not has_multi_links) + [str(lab.program("puppet"))]
    assert end_before_the_switch(lab, "thread", "exec 0 ./puppet") == (0, blind)


@pytest.mark.parametrize("acts", [["orphan"], ["thread", "exec 0 ./puppet"]])
@pytest.mark.both_modes
def test_a_launched_command_loses_nothing_with_its_main_thread(lab, acts):
    assert lab.perform("spans 3", *acts, "spans 5").whole(32).paths() == work(8)


@pytest.mark.kernel
def test_a_reused_id_is_a_new_thread_and_process(lab):
    tracer = lab.tracer("--", lab.program("puppet"), prefix=lab.namespace())
    puppet = Puppet(tracer.process)
    puppet.do("fork_as 500", "begin 0 first", "async_begin 1", "pause", "exit 0",
              "fork_as 500", "end", "async_end 1", "exit 0")
    puppet.finish()
    trace = tracer.wait().whole(5)
    assert trace.paths(500) == Counter(["first <no end>", "(unknown) <no begin>"])
    assert [span.flag for span in trace.named("request")] == ["no end", "no begin"]
    assert tracer.stats["processes"] == 2


def test_a_stranger_that_takes_a_targets_pid_is_not_traced(lab):
    inside = lab.namespace()
    parent, kept = (lab.puppet(*inside, lab.program("puppet")) for _ in range(2))
    parent.do("fork_as 500")
    tracer = lab.tracer_in(inside, "-f", "-p", f"500,{kept.pid}")
    parent.do("spans 3", "exit 0", "fork_as 500", "spans 5", "exit 0")
    assert tracer.stop().whole(12).paths() == work(3)


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL])
@pytest.mark.both_modes
def test_all_that_a_dying_target_fired_is_there(lab, number):
    puppet, tracer = lab.attach()
    puppet.do("scope", "spans 101")
    puppet.tell(f"die {number}")
    assert tracer.wait().whole(405).paths() == work(101, "literal scope <no end>/") + Counter(
        ["literal scope <no end>"])
