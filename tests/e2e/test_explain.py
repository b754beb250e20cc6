"""`explain`, and the options that ask a trace, on real runs."""
import csv
import fcntl
import json
import os
import re
import shutil
import struct
import termios
from collections import Counter

import pytest
from conda import programs
from harness import BUILD, ROOT, TRACEBPF
from test_presets import own_postgres  # noqa: F401 (a fixture)
from traces import Trace

pytestmark = pytest.mark.host

RELEASED = ROOT / "tests" / "data" / "version1.tbpf"


def output(lab, *arguments, **options):
    run = lab.run(TRACEBPF, *arguments, **options)
    assert run.returncode == 0, run.stderr
    return run.stdout


def explain(lab, *arguments, **options):
    explanations = json.loads(output(lab, "explain", *arguments, "-o", "json:-", **options))
    for one in explanations:
        times = [cause["ns"] for cause in one["causes"]]
        assert times == sorted(times, reverse=True)
        assert not times or sum(times) == one["tail"]["mean_ns"] - one["typical"]["mean_ns"]
    return explanations[0]


def rows(lab, *arguments):
    return list(
        csv.DictReader(output(lab, "report", *arguments, "-o", "csv:-").splitlines(keepends=True))
    )


def record_demo(lab, fault, *options):
    return lab.tracer(
        "-o", "t.tbpf", *options, "--", shutil.copy(BUILD / "demo", lab.folder), "--fault", fault
    ).wait()


def cause_in(explanation, name):
    """Other tests share the CPUs, so the planted cause may have company."""
    return next(cause for cause in explanation["causes"] if cause["path"][-1] == name)


def test_the_demos_huge_image(lab):
    tracer = record_demo(lab, "huge")
    assert re.search(r"(?m)^Next: tracebpf explain t.tbpf request$", tracer.messages)
    one = explain(lab, "t.tbpf", "request", "--where", "id=107", "-o", "one.json", "-o", "one.html")
    assert (one["count"], one["tail"]["count"]) == (200, 1)
    assert cause_in(one, "tile")["path"] == ["request", "thumbnail", "resize", "tile"]
    assert cause_in(one, "tile")["ns"] > 25e6
    assert {
        "key": "width",
        "condition": ">10000",
        "span": "resize",
        "tail_share": 1,
        "rest_share": 0,
    } in one["arguments"]
    alone = Trace((lab.folder / "one.json").read_bytes())
    assert Counter(span.name for span in alone.spans) == {
        "accept": 1,
        "thumbnail": 1,
        "load": 1,
        "resize": 1,
        "tile": 64,
        "encode": 1,
        "reply": 1,
    }
    assert [span.args["id"] for span in alone.async_spans] == [107]
    assert "resize: width=10240" in (lab.folder / "one.html").read_text()


def test_the_demos_lock(lab):
    record_demo(lab, "lock", "--stacks")
    instances = explain(lab, "t.tbpf", "load", "--slowest", "200")["instances"]
    steps = [step for instance in instances for step in instance["steps"]]
    waits = [step["blocked_ns"] for step in steps if step.get("function") == "look_up_cache"]
    assert len(instances) == 200 and max(waits) >= 10e6
    assert "pthread_mutex_lock < look_up_cache" in output(lab, "report", "t.tbpf")
    assert re.search(r"look_up_cache\+0x\w+ \(demo\)\n", output(lab, "report", "t.tbpf", "-v"))


def test_the_demos_hog(lab):
    record_demo(lab, "hog", "--sched")
    assert explain(lab, "t.tbpf", "encode")["causes"][0]["state"] == "runnable"


@pytest.mark.parametrize("options", [[], ["--sched"]])
def test_a_thread_pool_with_a_queue(lab, options):
    tracer = lab.tracer(
        "-o", "t.tbpf", *options, "--", lab.compile_once("cc", "pool.c", "-pthread")
    ).wait()
    with tracer.file(".json").open() as piped:
        for explanation in explain(lab, "t.tbpf", "request"), explain(
            lab, "-", "request", stdin=piped
        ):
            cause = explanation["causes"][0]
            assert (explanation["count"], explanation["tail"]["count"]) == (200, 2)
            assert (cause["state"], cause["from"], cause["to"]) == ("queued", "submit", "handle")
            assert cause["ns"] > 300e6


def test_a_request_across_merged_hosts(lab):
    client, server = lab.puppet(), lab.puppet(lab.program("puppet", "server"))
    tracers = [
        lab.tracer("-p", puppet.pid, "-o", name)
        for puppet, name in ((client, "a.tbpf"), (server, "b.tbpf"))
    ]
    client.do("begin call", "flow_out 1")
    server.do("begin serve", "flow_in 1", "begin query", "end", "flow_out 2", "end")
    client.do("flow_in 2", "end")
    for tracer in tracers:
        tracer.stop()
    output(lab, "report", "a.tbpf", "b.tbpf", "-o", "all.tbpf")
    (instance,) = explain(lab, "all.tbpf", "call", "--slowest", "1")["instances"]
    assert {
        (step["path"][-1], step["pid"] % 10_000_000) for step in instance["steps"] if step["spans"]
    } == {("serve", server.pid), ("query", server.pid)}


def test_our_json_reads_back_with_plain_names_and_the_thread_that_ended_a_request(lab):
    tracer = lab.tracer("--by", "width", "--", shutil.copy(BUILD / "demo", lab.folder)).wait()
    assert len(tracer.trace.named("resize: 640")) == 4
    assert {row["name"]: row["count"] for row in rows(lab, tracer.file(".json"))}["resize"] == "12"
    instances = explain(lab, tracer.file(".json"), "request", "--slowest", "12")["instances"]
    assert (
        sum(step.get("path") == ["request", "reply"] for one in instances for step in one["steps"])
        >= 6
    )


def test_postgres_with_one_bad_statement(lab, own_postgres):  # noqa: F811
    server = own_postgres
    transaction = "begin;\nselect count(*) from pgbench_branches;\n{}\nend;\n"
    for name, statement in ("quick", "select 1;"), ("bad", "select pg_sleep(0.3);"):
        (lab.folder / name).write_text(transaction.format(statement))
    server.sql("create extension pg_stat_statements", "select pg_stat_statements_reset()")
    tracer = server.tracer(lab, "-o", "t.tbpf")
    for script, count in ("quick", "150"), ("bad", "2"), ("quick", "150"):
        server.run("pgbench", "-n", "-t", count, "-f", lab.folder / script)
    tracer.stop()

    listed = server.run(
        "psql", "-X", "--csv", "-t", "-c", "select query, calls from pg_stat_statements"
    )
    theirs = {
        sql.replace("$1", "?"): int(calls)
        for sql, calls in csv.reader(listed.splitlines())
        if "reset" not in sql
    }
    ours = {
        row["sql"].rstrip(";"): int(row["count"])
        for row in rows(lab, "t.tbpf", "--only", "query", "--by", "sql")
    }
    assert ours == theirs and ours["select pg_sleep(?)"] == 2

    explanation = explain(lab, "t.tbpf", "transaction")
    assert explanation["causes"][0]["path"] == ["transaction", "query", "execute"]
    assert "=select pg_sleep(?);" in [mark["condition"] for mark in explanation["arguments"]]
    assert re.findall(
        r'query: sql="(.*)"', output(lab, "explain", "t.tbpf", "transaction", "--slowest", "1")
    ) == ["begin;", "select count(*) from pgbench_branches;", "select pg_sleep(?);", "end;"]


def test_diff_by_finds_the_statement_that_regressed(lab):
    for name, slow in ("before", 100), ("after", 200):
        (lab.folder / name).write_text(
            json.dumps(
                [
                    {
                        "ph": "X",
                        "name": "query",
                        "pid": 1,
                        "tid": 1,
                        "ts": 10000 * number,
                        "args": {"sql": f"s{number % 20}"},
                        "dur": (slow if number % 20 == 3 else 1000) + number % 3,
                    }
                    for number in range(2000)
                ]
            )
        )
    assert lab.run(TRACEBPF, "diff", "before", "after", "--fail-above", "10%").returncode == 0
    run = lab.run(TRACEBPF, "diff", "before", "after", "--fail-above", "10%", "--by", "sql")
    assert run.returncode == 3 and re.findall(r"(?m)^Slower: (.*?):", run.stdout) == [
        "query sql=s3"
    ]


def test_where_and_by_in_a_recording(lab):
    tracer = lab.tracer(
        "--where",
        "width>600",
        "--by",
        "parent",
        "-o",
        "t.tbpf",
        "--",
        shutil.copy(BUILD / "demo", lab.folder),
    ).wait()
    with tracer.file(".csv").open() as table:
        assert [(row["name"], row["parent"], row["count"]) for row in csv.DictReader(table)] == [
            ("resize", "thumbnail", "4"),
            ("tile", "resize", "16"),
        ]
    assert {row["name"]: row["count"] for row in rows(lab, "t.tbpf")}["resize"] == "12"


def test_an_idle_span_fires_no_trigger(lab):
    tracer = lab.tracer(
        "--flight",
        "1s",
        "--trigger",
        "*>100ms",
        "--idle",
        "backup",
        "--idle",
        "request",
        "--",
        lab.compile_once("cc", "pool.c", "-pthread"),
    ).wait()
    assert not re.search(r"(backup|request) (took|has been open)", tracer.messages)
    assert re.search(r"(?m)^backup +2 ", tracer.messages)


def test_duckdb_reads_spans_as_they_are(lab):
    lab.tracer("-o", "spans.jsonl", "--", shutil.copy(BUILD / "demo", lab.folder)).wait()
    manual = (ROOT / "docs/reference/asking.md").read_text()
    (query,) = re.findall(r"(?s)```sql\n(.*?)```", manual)
    run = lab.run(programs("duckdb", "duckdb-cli") / "duckdb", "-csv", "-noheader", "-c", query)
    assert run.stdout.split() == ["160,8", "320,12", "640,16"], run.stderr


@pytest.mark.parametrize("command", [["report"], ["explain", "--slowest", "1"]])
@pytest.mark.parametrize("width", [60, 80])
def test_text_fits_the_terminal(lab, command, width):
    lab.tracer("-o", "t.tbpf", "--sched", "--", shutil.copy(BUILD / "demo", lab.folder)).wait()
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, width, 0, 0))
    assert lab.run(TRACEBPF, *command, "t.tbpf", stdout=theirs).returncode == 0
    os.write(theirs, b"\0")
    text = b""
    while not text.endswith(b"\0"):
        text += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert "ms" in text.decode() and max(map(len, text.decode().splitlines())) <= width


def test_a_released_capture_is_explained(lab):
    assert explain(lab, RELEASED, "outer", "--slowest", "1")["instances"][0]["steps"]


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        (["explain", RELEASED, "outr"], 1, "no span is named 'outr'; the nearest are outer"),
        (["explain", RELEASED, "--where", "duration>1h"], 1, "no span matches --where"),
        (
            ["explain", RELEASED, "--by", "thred"],
            1,
            "no span has the key 'thred'; the nearest are thread",
        ),
        (["explain", RELEASED, RELEASED], 1, "merge them first"),
        (["explain", RELEASED, "a", "b"], 2, "too many words"),
        (["explain", RELEASED, "-o", "t.tbpf"], 2, "a capture always has every event"),
        (["explain", RELEASED, "--percentiles", "50"], 2, "75 or more"),
        (["explain"], 2, "no trace to explain"),
        (["report", RELEASED, "--by", "thred"], 1, "the nearest are thread"),
        (["report", RELEASED, "--where", "duration>1h"], 0, "no span matches --where"),
        (
            ["report", RELEASED, "--only", "outr"],
            0,
            "no span is named 'outr'; the nearest are outer",
        ),
        (
            ["report", RELEASED, "--where", "duration>5"],
            2,
            "at column 10: expected a time.*\n.*duration>5\n {13}\\^",
        ),
        (["report", RELEASED, "--percentiles", "101"], 2, "or 100"),
        (["report", RELEASED, "--slowest", "0"], 2, "from 1 to 1000"),
        (["report", RELEASED, "-o", "json:out"], 2, "is for `tracebpf explain`"),
    ],
)
def test_bad_input(lab, arguments, status, message):
    run = lab.run(TRACEBPF, *arguments)
    assert run.returncode == status and re.search(message, run.stderr), run.stderr


def test_a_failed_question_leaves_an_earlier_output_alone(lab):
    (lab.folder / "kept.html").write_text("earlier")
    assert lab.run(TRACEBPF, "explain", RELEASED, "none", "-o", "kept.html").returncode == 1
    assert (lab.folder / "kept.html").read_text() == "earlier"
