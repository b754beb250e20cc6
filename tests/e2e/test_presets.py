"""The presets, on private copies of the real programs."""
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from harness import BUILD, TIMEOUT, ROOT, SOURCES, TRACEBPF, Lab, children_of, process_status, wait_until

pytestmark = pytest.mark.host

JDK = Path("/usr/lib/jvm/default-java")
PHASES = "query", "parse", "plan", "execute", "statement", "transaction"


class Postgres:
    def __init__(self, lab, *root):
        self.lab = lab
        self.process = lab.start(ROOT / "tools" / "postgres.sh", "serve", BUILD / "postgres", lab.folder, *root,
                                 stderr=subprocess.DEVNULL, env={"STATEMENT_STATISTICS": "" if root else "1"})
        self.pid = self.process.pid
        state = lab.folder / "data" / "postmaster.pid"

        def is_ready():
            # initdb's own servers make and remove that file first.
            with contextlib.suppress(FileNotFoundError):
                text = state.read_text()
                return text.startswith(f"{self.pid}\n") and "ready" in text

        wait_until(is_ready, "PostgreSQL is ready")
        self.version = int((lab.folder / "data" / "PG_VERSION").read_text())
        self.run("pgbench", "-i")

    def command(self, program, *arguments):
        return [self.lab.folder / "bin" / program, "-h", self.lab.folder / "data", "-U", "root", *arguments,
                "postgres"]

    def run(self, program, *arguments):
        run = self.lab.run(*self.command(program, *arguments))
        assert run.returncode == 0, run.stderr
        return run.stdout

    def sql(self, *statements):
        return self.run("psql", "-X", *(word for statement in statements for word in ("-c", statement)))

    def tracer(self, lab, *options):
        return lab.tracer("--preset", "postgres", *options, "-f", "-p", self.pid)

    def stop_once_idle(self, tracer):
        """From 18, an I/O worker wakes the backend before its own read ends, so it can outlast the client."""
        def is_idle():
            with contextlib.suppress(OSError):  # A backend has exited since it was listed.
                return all(process_status(child)["State"].startswith("S") for child in children_of(self.pid))

        wait_until(is_idle, "PostgreSQL is idle")
        return tracer.stop()


@pytest.fixture(scope="module", params=["own", "trixie", "testing"])
def postgres(kernel, request):
    yield from serve([] if request.param == "own" else [BUILD / f"postgres-{request.param}"])


@pytest.fixture(scope="module")
def own_postgres(kernel):
    yield from serve([])


def serve(root):
    if root and not root[0].exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this version comes from a Debian mirror")
    with tempfile.TemporaryDirectory(prefix="tracebpf-test-") as folder:
        lab = Lab(Path(folder))
        try:
            server = Postgres(lab, *root)
            yield server
            server.process.send_signal(signal.SIGQUIT)
            server.process.wait(TIMEOUT)
        finally:
            lab.clean_up()


def top_level(trace):
    return [span for span in trace.spans if not span.parent and span.name in PHASES]


@pytest.mark.parametrize("options, counts", [
    (["-M", "simple"], (702, 702, 502, 702, 400, 104)),
    (["-c", "4"], (2802, 2802, 2002, 2802, 1600, 407)),
    (["-M", "prepared"], (2, 9, 32, 702, 400, 105)),
])
def test_pgbench(lab, postgres, options, counts):
    tracer = postgres.tracer(lab)
    postgres.run("pgbench", "-n", "-t", "100", *options)
    postgres.stop_once_idle(tracer)
    assert tuple(tracer.table[name]["count"] for name in PHASES) == counts
    assert (tracer.stats["lost"], tracer.stats["incomplete"], tracer.stats["blind_intervals"]) == (0, 0, [])
    assert Counter(span.args["outcome"] for span in tracer.trace.async_spans) == {"commit": counts[-1]}
    statements = [span.args["sql"] for span in top_level(tracer.trace) if span.name in ("query", "execute")]
    assert sum(sql.startswith("SELECT abalance") for sql in statements) == counts[3] // 700 * 100
    assert re.search("^Never fired: .*deadlock__found", tracer.messages, re.MULTILINE)


def test_postgres_secrets_reach_no_output(lab, postgres):
    tracer = postgres.tracer(lab, "-o", "t.tbpf", "-o", "t.html", "-o", "otlp:t.otlp")
    postgres.sql("create role app password 'hunter2' -- hunter2", "drop role app",
                 f"select $${'hunter2 ' * 200}$$", "select 'hunter2", "select")
    (lab.folder / "script").write_text("select 'hunter2';\n")
    postgres.run("pgbench", "-n", "-t", "1", "-M", "extended", "-f", lab.folder / "script")
    statements = [span.args["sql"] for span in top_level(tracer.stop().trace)]
    assert statements[:4] == ["create role app password ? ?", "drop role app", "select ?…", "select ?"]
    assert statements[-1] == "select ?;" and "hunter2" not in tracer.messages
    for name in "run1.json", "t.tbpf", "t.html", "t.otlp":
        assert b"hunter2" not in (lab.folder / name).read_bytes()


def test_postgres_errors(lab, postgres):
    caught = "do $$ begin perform 1/0; exception when others then null; end $$"
    outcomes = [("selec 1", "no end"), ("select 1", None), ("select 1/0", "no end"), (caught, None),
                ("begin", None), ("select 1/g from generate_series(0, 1) g", "no end"), ("select 2", "no end"),
                ("rollback", None), ("select 3", None)]
    tracer = postgres.tracer(lab, "--raw-sql")
    postgres.sql(*(sql for sql, _ in outcomes))
    trace = tracer.stop().trace
    assert [(span.args["sql"], span.flag) for span in top_level(trace)] == outcomes
    paths = trace.paths()
    assert paths["query <no end>/parse <no end>"] == paths["query <no end>/plan <no end>"] == 1
    assert paths["query <no end>/execute <no end>"] == 1
    assert [span.parent.name for span in trace.named("plan") if span.flag] == ["query", "execute"]
    # A backend in a chroot may exit before plpgsql.so is read, which is drawn as a blind interval.
    assert [span.args["outcome"] for span in trace.async_spans if span.name == "transaction"].count("abort") == 3


def test_postgres_errors_in_the_extended_protocol(lab, postgres):
    # pgbench goes on after a serialization failure.
    (lab.folder / "script").write_text("select 1;\ndo $$ begin raise serialization_failure; end $$;\n")
    tracer = postgres.tracer(lab)
    postgres.run("pgbench", "-n", "-t", "5", "-M", "extended", "-f", lab.folder / "script")
    executed = [(span.args["sql"][:2], span.flag) for span in top_level(tracer.stop().trace)
                if span.name == "execute"]
    assert executed == 5 * [("se", None), ("do", "no end")]
    assert sum(span.name == "parse" for span in top_level(tracer.trace)) == 10


def test_postgres_lock_waits_io_and_checkpoints(lab, postgres):
    holder = lab.start(*postgres.command("psql", "-X"))
    holder.stdin.write(b"begin; lock pgbench_tellers;\n")
    assert holder.stdout.readline() + holder.stdout.readline() == b"BEGIN\nLOCK TABLE\n"
    tracer = postgres.tracer(lab)
    postgres.sql("set lock_timeout = 20", "select * from pgbench_tellers", "create table t as select 1",
                 "checkpoint", "vacuum full t", "table t")
    trace = postgres.stop_once_idle(tracer).trace
    (wait,) = trace.named("lock wait")
    assert re.fullmatch(r"AccessShareLock on relation \d+ of database \d+", wait.args["blocked_on"])
    assert wait.flag == "no end" and wait.end - wait.begin >= 19_000_000
    assert [span.flag for span in top_level(trace)] == [None, "no end", None, None, None, None]
    (checkpoint,) = trace.named("checkpoint")
    written = [span for span in trace.named("write") if span.path == "checkpoint/buffer sync/write"]
    assert [span.args["written"] for span in trace.named("buffer sync")] == [len(written)]
    assert checkpoint.args["written"] >= len(written) > 0 and checkpoint.args["buffers"] == 16384
    assert {span.flag for span in trace.named("read")} == {None}
    assert postgres.version > 17 or {span.args["bytes"] % 8192 for span in trace.named("read")} == {0}
    assert "cannot read" not in tracer.messages


def test_postgres_buffers_agree_with_explain_in_a_new_backend(lab, postgres):
    # A rewritten table is not in the buffers.
    postgres.sql("create table cold as select generate_series(1, 50000)", "vacuum full cold")
    relation = int(postgres.run("psql", "-XAt", "-c", "select pg_relation_filenode('cold')"))
    tracer = postgres.tracer(lab, "--preset", "postgres-buffers", "-v")
    client = lab.start(*postgres.command("psql", "-XAt"))
    client.stdin.write(b"select pg_backend_pid();\n")
    backend = int(client.stdout.readline())
    tracer.wait_for(f"hot sites for pid {backend}: Success")
    query = b"explain (analyze, buffers, format json) table cold;\n"
    answers = client.communicate(2 * query, timeout=TIMEOUT)[0].replace(b"]\n[", b",")
    hits, misses = (sum(answer["Plan"][f"Shared {kind} Blocks"] for answer in json.loads(answers))
                    for kind in ("Hit", "Read"))
    reads = [span for span in postgres.stop_once_idle(tracer).trace.named("buffer read")
             if span.args.get("relation") == relation]
    assert {(span.pid, span.flag) for span in reads} == {(backend, None)}
    assert Counter(span.args["hit"] for span in reads if span.args["fork"] == 0) == {0: misses, 1: hits}
    assert tracer.table["buffer read"]["incomplete"] == 0 and tracer.table["read"]["count"] > 1
    assert [blind["pid"] for blind in tracer.stats["blind_intervals"]] == [backend]


def test_postgres_advice(lab, own_postgres):
    postgres = own_postgres
    run = lab.run(TRACEBPF, "-p", postgres.pid)
    assert run.returncode == 1 and "--preset postgres" in run.stderr
    assert "--preset postgres" in lab.tracer("-f", "-p", postgres.pid).stop().messages
    assert "add -f" in lab.tracer("--preset", "postgres", "-p", postgres.pid).stop().messages
    listed = lab.run(TRACEBPF, "list", "-p", postgres.pid).stdout
    assert "--span 'postgresql:query__start,query__done'" in listed and "fits: --preset postgres" in listed
    assert not re.search("postgresql:.*unreadable", listed)


@pytest.fixture
def python(lab):
    return Path(shutil.copy("/usr/bin/python3", lab.folder / "python3"))


@pytest.fixture
def python_with_calls(lab, python):
    if "python:function__entry" not in lab.run(TRACEBPF, "list", python).stdout:
        pytest.skip("this Python has no function probes")
    return python


def test_python_gc_and_imports(lab, python):
    code = "import gc, json\ngc.disable()\nfor _ in range(7): gc.collect(1)\ntry: import absent\nexcept ImportError: pass"
    tracer = lab.tracer("--preset", "python", "--", python, "-S", "-c", code).wait()
    trace = tracer.trace
    assert sum(span.args["generation"] == 1 for span in trace.named("gc") if not span.parent) == 7
    assert trace.paths()["import json/import json.decoder"] == 1
    assert [span.args for span in trace.named("import absent")] == [{"found": 0}]
    assert tracer.stats["incomplete"] == 0
    assert "--preset python" in lab.tracer("--", python, "-S", "-c", "").wait().messages


CALLS = """
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def fails(): raise ValueError
def counts(): yield 1; yield 2
def main():
    try: fails()
    except ValueError: list(counts())
    fib(10)
print(flush=True)
input()
main()
"""


@pytest.mark.parametrize("attach", [False, True])
def test_python_calls(lab, python_with_calls, attach):
    command = [python_with_calls, "-S", "-c", CALLS]
    process = lab.start(*command) if attach else None
    if attach:
        process.stdout.readline()
    tracer = lab.tracer("--preset", "python-calls", *(["-p", process.pid] if attach else ["--", *command]))
    (process or tracer.process).stdin.write(b"\n")
    table = tracer.wait().table
    assert [table[name]["count"] for name in ("fib", "fails", "counts", "main")] == [177, 1, 3, 1]
    assert max(span.path.count("fib") for span in tracer.trace.named("fib")) == 10
    assert tracer.trace.named("fib")[0].args == {"file": "<string>", "line": 2}
    assert [span.name for span in tracer.trace.spans if span.flag] == (["<module>"] if attach else [])


def test_python_calls_is_refused_where_it_would_crash(lab, python_with_calls):
    python = python_with_calls
    symbols = lab.run("readelf", "-W", "--dyn-syms", "--segments", python).stdout
    address = int(re.search(r": (\w+) .* Py_Version", symbols)[1], 16)
    segments = [[int(word, 16) for word in found] for found in re.findall(r"LOAD +(\w+) (\w+)", symbols)]
    with python.open("r+b") as file:
        file.seek([address - start + offset for offset, start in segments if start <= address][-1])
        file.write((0x030B00F0).to_bytes(4, "little"))
    run = lab.run(TRACEBPF, "--preset", "python-calls", "--", python, "-c", "print(1)")
    assert (run.returncode, run.stdout) == (125, "") and "before 3.11.2" in run.stderr
    later = lab.tracer("--preset", "python-calls", "--", "sh", "-c", f"exec {python} -S -c ''").wait()
    assert "before 3.11.2" in later.messages and later.stats["events"] == 0
    assert lab.tracer("--preset", "python", "--", python, "-S", "-c", "").wait().stats["events"]


def test_hotspot_against_its_gc_log(lab):
    def copy_or_link(source, target):
        (shutil.copy if Path(source).name in ("java", "libjli.so", "libjvm.so") else os.symlink)(source, target)

    shutil.copytree(JDK, lab.folder / "jdk", copy_function=copy_or_link, ignore_dangling_symlinks=True,
                    ignore=shutil.ignore_patterns("docs", "legal", "src.zip"))
    tracer = lab.tracer("--preset", "hotspot", "--preset", "hotspot-threads", "--", lab.folder / "jdk/bin/java",
                        "-XX:+UseG1GC", "-XX:-UsePerfData", "-Xmx64m", "-Xlog:gc:file=gc.log",
                        SOURCES / "Garbage.java").wait()
    log = (lab.folder / "gc.log").read_text()
    trace = tracer.trace
    collections = trace.named("gc")
    assert len(collections) == log.count(" Pause ") > 3
    assert {(span.parent.parent.path, span.flag) for span in collections} == {("safepoint", None)}
    assert trace.paths()["safepoint/vmop G1CollectFull/gc"] == log.count("Pause Full (System.gc())") == 3
    assert {span.flag for span in trace.named("pool G1 Eden Space")} == {None}
    assert ("java/lang/String", "hashCode") in {(s.args["class"], s.args["method"]) for s in trace.named("compile")}
    assert (tracer.table["vm init"]["count"], tracer.table["sleep"]["count"]) == (1, 3)
    assert (tracer.stats["lost"], tracer.stats["blind_intervals"]) == (0, [])
