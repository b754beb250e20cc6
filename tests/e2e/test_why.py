"""--why against planted faults. Each has a control, which runs the same without the fault."""
import json
import os
import re
import shutil
import socket
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import TIMEOUT, TRACEBPF, exclusively, wait_until
from test_explain import explain, output
from test_presets import own_postgres  # noqa: F401 (a fixture)
from test_viewers import FAULTS, query
from traces import Trace

DELAY_MS = 80
ASLEEP = {"state": "blocked", "on": "sleep", "function": "wait_for_backup"}
REHASHING = {"state": "cpu", "function": "rehash"}
ADDRESS = re.compile("0x[0-9a-f]+")


def blocked(on, function, **more):
    return {"state": "blocked", "on": on, "function": function, **more}


def held(on, by, **more):
    return blocked(on, "look_up", by=by, release_stack=re.compile(r"(?s).*\nhold_.*"), **more)


# By the names in tests/programs/culprits.c.
IN_C = {
    "unmarked": held("cache_lock", "resizer", meanwhile=REHASHING),
    "chain": held(
        "cache_lock",
        "indexer",
        meanwhile=blocked(
            "index_lock", "update_index", by="compactor", meanwhile=ASLEEP, **{"in": "compact"}
        ),
    ),
    "queue": held("cache_lock", "archiver", meanwhile=ASLEEP),
    "timeout": blocked("cache_lock", "try_look_up", by="archiver", meanwhile=ASLEEP),
    "heap": held(ADDRESS, "archiver"),
    "priority": held("priority_lock", "archiver"),
    "robust": held("robust_lock", "archiver"),
    "shared": held(ADDRESS, "backup", meanwhile=None),
    "rwlock": blocked("table_lock", "read_table", by="migrator"),
    "flock": blocked(re.compile("/.*/spool"), "lock_file", call="flock", by="backup"),
    "pipe": blocked(re.compile(r"pipe:\[\d+]"), "fetch", woken_by="producer", meanwhile=ASLEEP),
    "fifo": blocked(re.compile("/.*/queue"), "fetch", call="read", woken_by="producer"),
    "unix": blocked("Unix socket db.sock", "fetch", woken_by="database"),
    "condition": blocked("refilled", "take_token", by=None, woken_by="refiller"),
    "sleep": ASLEEP,
    "page": blocked("page fault", "touch_page"),
    "code": REHASHING,
    "thread": {"state": "runnable", "by": "encoder", "meanwhile": REHASHING},
    "process": {"state": "runnable", "by": "miner", "meanwhile": None},
}
# A guest has neither a disk nor a network.
ON_HOST = {
    "mutex": held("cache_lock", "flusher", **{"in": "flush"}),
    "tcp": blocked(re.compile(r"TCP to 127\.0\.0\.1:\d+"), "fetch"),
}
IN_CPP = {
    "std::mutex": blocked("shop::cart_mutex", "shop::add_to_cart", by="auditor", **{"in": "audit"}),
    "std::shared_mutex": blocked(
        "shop::catalog_mutex", "shop::edit_catalog", by="reader", by_last_reader=True
    ),
    "std::future": blocked(ADDRESS, "shop::await_quote", woken_by="quoter"),
    "std::map": {"state": "cpu", "function": "shop::reprice"},
}


def matches(found, wanted):
    if isinstance(wanted, dict):
        return found and all(matches(found.get(key), value) for key, value in wanted.items())
    return wanted.fullmatch(found or "") if isinstance(wanted, re.Pattern) else found == wanted


def judge(faults, controls, wanted):
    """Takes explanations by fault. Other tests share the CPUs, so a control may wait for one."""
    late = []
    for name, culprit in wanted.items():
        causes = faults[name]["causes"]
        assert any(matches(cause, culprit) for cause in causes), f"{name}: {causes}"
        late += [name] * (not matches(causes[0], culprit))
        for cause in controls[name]["causes"] if controls else []:
            is_large = cause["ns"] > 5e6
            assert not is_large or not matches(cause, culprit), f"{name}: {cause}"
    print("first:", len(wanted) - len(late), "of", len(wanted), "late:", late)
    print("controls:", {name: one["causes"][:1] for name, one in (controls or {}).items()})
    return late


@pytest.fixture(autouse=True)
def one_at_a_time(store):
    with exclusively(store / "favoured"):
        yield


def favour(pid):
    """Keeps the other tests from delaying it by as much as a fault does."""
    os.setpriority(os.PRIO_PROCESS, pid, -15)
    if Path(f"/proc/{pid}/autogroup").exists():
        Path(f"/proc/{pid}/autogroup").write_text("-15")


def start(lab, program, *arguments):
    process = lab.start(program, *arguments)
    process.stdout.readline()
    favour(process.pid)
    return process


def record(lab, program, delay, faults, *options):
    process = start(lab, program, delay, *faults)
    capture = f"{Path(program).name}-{delay}.tbpf"
    tracer = lab.tracer(*(options or ["--why"]), "-p", process.pid, "-o", capture)
    process.stdin.write(b"\n")
    assert process.wait(10 * TIMEOUT) == 0
    tracer.wait()
    tracer.capture = capture
    return tracer


def explain_each(lab, program, delay, faults):
    tracer = record(lab, program, delay, faults)
    assert {name: tracer.table[name]["count"] for name in faults} == dict.fromkeys(faults, 200)
    return {name: explain(lab, tracer.capture, name) for name in faults}


@pytest.mark.host
def test_faults_in_c_and_cpp(lab):
    cpp = lab.compile_once("c++", "-std=c++17", "-O2", "culprits.cpp", "-pthread")
    in_c = {**IN_C, **ON_HOST}
    faults, controls = (
        {
            **explain_each(lab, lab.program("culprits"), delay, in_c),
            **explain_each(lab, cpp, delay, IN_CPP),
        }
        for delay in (DELAY_MS, 0)
    )
    assert len(judge(faults, controls, {**in_c, **IN_CPP})) <= len(faults) // 20
    flush = explain(lab, f"culprits-{DELAY_MS}.tbpf", "flush", "--slowest", "2")
    syncing = blocked(str(lab.folder / "log"), "write_log", call="fdatasync")
    assert any(matches(cause, syncing) for cause in flush["causes"])


@pytest.mark.guest
@pytest.mark.kernel
def test_faults_on_a_stock_kernel(lab):
    judge(explain_each(lab, lab.program("culprits"), 2 * DELAY_MS, IN_C), None, IN_C)


@pytest.mark.host
@pytest.mark.parametrize("lab", ["fast"], indirect=True)
def test_a_culprit_in_every_output(lab):
    faults = "chain", "code", "shared"
    tracer = record(lab, lab.program("culprits"), DELAY_MS, faults)
    assert re.search(
        r"blocked on cache_lock in look_up, held by indexer, which was (mostly )?blocked on "
        r'index_lock in update_index, held by compactor in span "compact"',
        tracer.process.stdout.read().decode(),
    )
    waits = [span for span in tracer.trace.named("(blocked)") if span.args.get("held_by")]
    assert Counter(span.args["held_by"] for span in waits if span.end - span.begin > 40e6) == {
        "indexer": 2,
        "compactor": 2,
        "backup": 2,
    }
    folded = output(lab, "report", tracer.capture, "-o", "folded:-")
    assert re.search(r"(?m)^code;.*;rehash \d+$", folded)

    other = record(lab, lab.program("culprits", "other"), 0, ["sleep"]).capture
    output(lab, "report", other, tracer.capture, "-o", "all.tbpf")
    for name in faults:
        assert any(matches(cause, IN_C[name]) for cause in explain(lab, "all.tbpf", name)["causes"])


@pytest.mark.host
def test_a_profile_alone(lab):
    tracer = record(lab, lab.program("culprits"), DELAY_MS, ["code"], "--profile=997")
    causes = explain(lab, tracer.capture, "code")["causes"]
    assert any(matches(cause, REHASHING) for cause in causes)
    assert 0 < tracer.stats["profile"]["samples"] <= 1.1 * tracer.table["code"]["total_ns"] / 1e6


@pytest.mark.host
def test_threads_without_markers_leave_slots_for_those_with(lab):
    tracer = record(lab, lab.program("culprits"), DELAY_MS, ["crowd"])
    assert any(matches(cause, ASLEEP) for cause in explain(lab, tracer.capture, "sleep")["causes"])
    assert "--stacks missed" in tracer.messages


@pytest.mark.host
def test_a_dump_keeps_the_culprit(lab):
    options = "--why", "--flight", "5s", "--trigger", "queue>50ms", "--max-dumps", "1"
    process = start(lab, lab.program("culprits"), DELAY_MS, "queue")
    tracer = lab.tracer(*options, "-p", process.pid, outputs=False)
    process.stdin.write(b"\n")
    tracer.wait()
    assert matches(explain(lab, "trace.1.tbpf", "queue")["causes"][0], IN_C["queue"])


def check_deadlock(deadlocks):
    ((left, right),) = (sorted(cycle, key=lambda one: one["thread"]) for cycle in deadlocks)
    assert (left["on"], left["by_tid"]) == ("index_lock", right["tid"])
    assert (right["on"], right["by_tid"]) == ("cache_lock", left["tid"])
    assert "\ntake_both+" in left["stack"] and "\ntake_both+" in right["stack"]


@pytest.mark.kernel
def test_a_deadlock(lab):
    process = start(lab, lab.program("culprits"), 0, "deadlock")
    tracer = lab.tracer("--stacks", "-p", process.pid, "-o", "t.tbpf")
    process.stdin.write(b"\n")
    tracer.wait_for("warning: deadlock").stop()
    check_deadlock(tracer.stats["deadlocks"])
    assert "waits for index_lock, held by right" in output(lab, "explain", "t.tbpf")


@pytest.mark.host
def test_a_deadlock_from_before_the_trace_is_dumped_and_in_top(lab):
    process = start(lab, lab.program("culprits"), 0, "deadlock")
    process.stdin.write(b"\n")
    tasks = Path(f"/proc/{process.pid}/task")
    wait_until(lambda: len(list(tasks.iterdir())) == 3, "both threads run")
    options = "--stacks", "--flight", "5s", "--max-dumps", "1", "-o", "t.tbpf"
    lab.tracer(*options, "-p", process.pid, outputs=False).wait()
    check_deadlock(json.loads(output(lab, "report", "t.1.tbpf", "-o", "stats:-"))["deadlocks"])

    top = lab.start(
        TRACEBPF, "top", "--stacks", "--interval", "200ms", "-d", "20s", "-p", process.pid
    )
    assert any(b"waits for cache_lock, held by left" in line for line in top.stdout)


@contextmanager
def quota(pid, percent):
    """Gives the cgroup's path as the kernel has it, and a function that reads its cpu.stat."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    old = next((path for _, names, path in lines if "cpu" in names.split(",")), None)
    name = f"{(old or '').rstrip('/')}/tracebpf-test-{pid}"
    folder = Path(f"/sys/fs/cgroup{'/cpu' if old else ''}{name}")
    if not old:
        (folder.parent / "cgroup.subtree_control").write_text("+cpu")
    folder.mkdir()

    def throttled_ns():
        stat = dict(line.split() for line in (folder / "cpu.stat").read_text().splitlines())
        return int(stat["throttled_time"]) if old else 1000 * int(stat["throttled_usec"])

    try:
        (folder / ("cpu.cfs_quota_us" if old else "cpu.max")).write_text(str(1000 * percent))
        (folder / "cgroup.procs").write_text(str(pid))
        yield name, throttled_ns
    finally:
        for member in (folder / "cgroup.procs").read_text().split():
            (folder.parent / "cgroup.procs").write_text(member)
        folder.rmdir()


def check_throttling(tracer, name, by_kernel):
    (site,) = (site for site in tracer.stats["stalls"] if site["state"] == "throttled")
    assert site["on"] == name and site["ns"] == pytest.approx(by_kernel, rel=0.15)
    return site


@pytest.mark.guest
@pytest.mark.kernel
def test_a_quota_on_a_stock_kernel(lab):
    process = start(lab, lab.program("culprits"), 500, "code")
    os.sched_setaffinity(process.pid, [0])
    tracer = lab.tracer("--why", "-p", process.pid, "-o", "t.tbpf")
    with quota(process.pid, 20) as (name, throttled_ns):
        process.stdin.write(b"\n")
        process.wait(TIMEOUT)
        check_throttling(tracer.wait(), name, throttled_ns())
    assert matches(explain(lab, "t.tbpf", "code")["causes"][0], {"state": "throttled", "on": name})


class Redis:
    def __init__(self, lab):
        self.lab = lab
        # Debian's redis-server is a link to this file, which goes by the name that it is run as.
        server = shutil.copy("/usr/bin/redis-check-rdb", lab.folder / "redis-server")
        options = "--port 0 --unixsocket r.sock --enable-debug-command yes --appendonly no"
        self.pid = lab.start(server, *options.split(), "--save", "").pid
        favour(self.pid)
        os.sched_setaffinity(self.pid, [min(os.sched_getaffinity(0))])
        self.socket = socket.socket(socket.AF_UNIX)
        wait_until(lambda: not self.socket.connect_ex(str(lab.folder / "r.sock")), "Redis listens")
        self.replies = self.socket.makefile("rb")
        self.ask("debug populate 400000")

    def ask(self, command):
        """For commands whose reply is one line."""
        self.socket.sendall(command.encode() + b"\r\n")
        assert self.replies.readline()[:1] in b"+:*"

    def serve(self, odd_one):
        for i in range(1, 201):
            self.ask("exists key:1" if i % 100 else odd_one)

    def trace(self, odd_one):
        options = "--why", "--function", "processCommand", "-o", "t.tbpf"
        self.tracer = self.lab.tracer(*options, "-p", self.pid)
        self.serve(odd_one)
        assert self.tracer.stop().table["processCommand"]["count"] == 200
        return explain(self.lab, "t.tbpf", "processCommand")

    def hottest_by_perf(self, command):
        os.mkfifo(self.lab.folder / "control")
        os.mkfifo(self.lab.folder / "ack")
        options = (
            "record -o perf.data -q -N -B -e cpu-clock -D -1 --control fifo:control,ack -p".split()
        )
        perf = self.lab.start("perf", *options, self.pid)
        with open(self.lab.folder / "control", "w", 1) as control:
            control.write("enable\n")
            with open(self.lab.folder / "ack") as ack:
                ack.readline()
                self.serve(command)
                control.write("stop\n")
                perf.wait(TIMEOUT)
        report = self.lab.run(
            "perf", "report", "-i", "perf.data", "-q", "--sort", "symbol", "--stdio"
        ).stdout
        return {
            name: float(share) / 100 for share, name in re.findall(r"([\d.]+)% +\[.] (\S+)", report)
        }


@pytest.mark.host
def test_faults_in_redis(lab):
    redis = Redis(lab)
    keys = "keys *x*y*z*"
    faults = {"keys": redis.trace(keys), "sleep": redis.trace("debug sleep 0.1")}
    control = redis.trace("ping")
    with quota(redis.pid, 20) as (name, throttled_ns):
        faults["quota"] = redis.trace(keys)
        check_throttling(redis.tracer, name, throttled_ns())
    wanted = {
        "keys": {"state": "cpu"},
        "sleep": blocked("sleep", "debugCommand"),
        "quota": {"state": "throttled", "on": name},
    }
    assert not judge(faults, dict.fromkeys(faults, control), wanted)

    hot, by_perf = faults["keys"]["causes"][0], redis.hottest_by_perf(keys)
    print(hot, list(by_perf.items())[:5])
    assert hot["functions"][0]["share"] == pytest.approx(by_perf[hot["function"]], abs=0.25)
    assert "keysCommand" in (hot["function"], hot.get("under"))


class Session:
    """A connection to PostgreSQL that stays open."""

    def __init__(self, postgres):
        self.process = postgres.lab.start(*postgres.command("psql", "-XAtq"))
        self.pid = int(self.ask("select pg_backend_pid()"))

    def send(self, statement):
        self.process.stdin.write(f"{statement};\n\\echo done\n".encode())

    def hear(self):
        return b"".join(iter(self.process.stdout.readline, b"done\n")).decode().strip()

    def ask(self, statement):
        self.send(statement)
        return self.hear()


ROW = "update pgbench_branches set bbalance = 1 where bid = 1"
REDACTED_ROW = "update pgbench_branches set bbalance = ? where bid = ?;"
# What the holder runs, what then waits, and for which lock.
IN_POSTGRES = {
    "row": (ROW, ROW, r"ShareLock on transaction \d+"),
    "table": (
        "lock table pgbench_tellers",
        "select count(*) from pgbench_tellers",
        r"AccessShareLock on relation \d+ of database \d+",
    ),
    "advisory": (
        "select pg_advisory_xact_lock(7)",
        "select pg_advisory_xact_lock(7)",
        r"ExclusiveLock on advisory lock \[\d+,0,7,1]",
    ),
    "tuple": (ROW, ROW, r"ExclusiveLock on tuple \(\d+,\d+\) of relation \d+ of database \d+"),
}


@pytest.mark.host
def test_faults_in_postgres(lab, own_postgres):  # noqa: F811
    holder, middle, waiter, observer = (Session(own_postgres) for _ in range(4))
    tracer = own_postgres.tracer(lab, "--why", "-o", "t.tbpf")
    wanted, ranges = {}, {}

    def block(session, statement):
        session.send(statement)
        question = f"select unnest(pg_blocking_pids({session.pid}))"
        return int(wait_until(lambda: observer.ask(question), "it blocks"))

    for name, (taking, waiting, lock) in IN_POSTGRES.items():
        for is_planted in True, False:
            waiter.ask(f"select 1 as {name}_{is_planted}")
            for _ in range(30):
                waiter.ask(waiting)
            holder.ask("begin")
            holder.ask(taking)
            if is_planted:
                is_queued = name == "tuple" and block(middle, waiting)
                wanted[name] = {"on": re.compile(lock), "by_pid": block(waiter, waiting)}
                # Sleeping is the fault here. The first holder is idle in its transaction instead.
                (observer if name == "row" else holder).ask("select pg_sleep(0.2)")
            holder.ask("commit")
            if is_planted:
                waiter.hear()
                assert not is_queued or middle.hear() == ""
    waiter.ask("select 1 as the_end")
    marks = [span for span in tracer.stop().trace.named("query") if " as " in span.args["sql"]]
    for mark, following in zip(marks, marks[1:]):
        name = mark.args["sql"].split()[-1].rstrip(";")
        limits = "--from", f"{round(mark.end)}ns", "--to", f"{round(following.begin)}ns"
        waiting = IN_POSTGRES[name.split("_")[0]][1]
        conditions = "--where", f"sql={waiting[:12]}*", "--where", f"thread={waiter.pid}"
        ranges[name] = explain(lab, "t.tbpf", "query", *limits, *conditions)

    sleeping = {"statement": "select pg_sleep(?);"}
    wanted["row"].update(last_statement=REDACTED_ROW, statement=None)
    wanted["table"].update(sleeping, last_statement="lock table pgbench_tellers;")
    wanted["advisory"].update(sleeping)
    wanted["tuple"].update(statement=REDACTED_ROW, meanwhile={"by_pid": holder.pid, **sleeping})
    faults, controls = ({name: ranges[f"{name}_{on}"] for name in wanted} for on in (True, False))
    assert not judge(faults, controls, wanted)
    locks = [span.args["blocked_on"] for span in tracer.trace.named("lock wait")]
    assert re.fullmatch(IN_POSTGRES["row"][2], locks[0])


# Runs a command with a seccomp filter that answers EPERM to one system call.
FORBID = """
import ctypes, os, struct, sys
rules = [(0x20, 0, 0, 0), (0x15, 0, 1, int(sys.argv[1])), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
assert not ctypes.CDLL(None).prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code)))
os.execv(sys.argv[2], sys.argv[2:])
"""


@pytest.mark.host
def test_without_perf_events(lab, has_multi_links):
    if not has_multi_links:
        pytest.skip("on this kernel, markers need perf events too")
    prefix = sys.executable, "-c", FORBID, {"x86_64": 298, "aarch64": 241}[os.uname().machine]
    process = start(lab, lab.program("culprits"), DELAY_MS, "queue")
    refused = lab.run(*prefix, TRACEBPF, "--profile", "-p", process.pid)
    assert refused.returncode == 1 and "let perf_event_open through" in refused.stderr
    assert re.search(
        "limited  --profile: .*perf_event_open", lab.run(*prefix, TRACEBPF, "doctor").stdout
    )

    tracer = lab.tracer("--why", "-p", process.pid, prefix=prefix, outputs=False)
    process.stdin.write(b"\n")
    assert re.search("without CPU samples.*let perf_event_open through", tracer.wait().messages)
    assert b"blocked on cache_lock in look_up, held by archiver" in tracer.process.stdout.read()
    assert len(Trace((lab.folder / "trace.json").read_bytes()).named("queue")) == 200
    assert explain(lab, "trace.tbpf", "queue")["count"] == 200


@pytest.mark.viewer
def test_perfetto_has_native_samples_and_arrows_from_holders(lab):
    options = "--why", "-o", "t.pftrace"
    tracer = record(lab, lab.program("culprits"), DELAY_MS, ["code", "queue"], *options)
    for path in "t.pftrace", tracer.file(".json"):
        assert query(lab, path, FAULTS) == [("0",)]
        arrows = """select count(*) from flow join slice a on a.id = slice_out
            join slice b on b.id = slice_in join thread_track on a.track_id = thread_track.id
            join thread using (utid)
            where a.name = '(release)' and b.name = '(blocked)' and thread.name = 'archiver'
            and b.dur > 40e6"""
        assert query(lab, path, arrows)[0][0] != "0"
    samples = """select f.name from perf_sample p
        join stack_profile_callsite c on c.id = callsite_id
        join stack_profile_frame f on f.id = frame_id join thread_track using (utid)
        join slice s on track_id = thread_track.id and p.ts between s.ts and s.ts + s.dur
        where s.name = 'code' and s.dur > 40e6"""
    assert Counter(query(lab, "t.pftrace", samples)).most_common(1)[0][0] == ("rehash",)
    ((count,),) = query(lab, "t.pftrace", "select count(*) from perf_sample")
    assert int(count) >= tracer.stats["profile"]["samples"] > 0
