"""The Rust crate, as a dependency from a git URL of a program outside the checkout."""
import json
import os
import re
import shutil
import subprocess
from collections import Counter

import pytest
from harness import BUILD, ROOT, SOURCES, exclusively
from scenes import MS, STAGED, Spans, check_culprit, check_markers, end_of, git_url, record
from scenes import record_late
from traces import is_shortened

pytestmark = [pytest.mark.host, pytest.mark.language]

TARGET = BUILD / "cargo-tests"
MANUAL = ROOT / "docs" / "reference" / "rust.md"
EXAMPLES = "with_macros", "with_tracing"


def cargo(folder, *arguments, **variables):
    run = subprocess.run([ROOT / "tools" / "cargo.sh", *arguments], cwd=folder, text=True,
                         env={**os.environ, "CARGO_TARGET_DIR": TARGET, **variables},
                         capture_output=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.fixture
def scenes(lab, store):
    folder = store / "rust"
    with exclusively(folder):
        if not (folder / "scenes").exists():
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(SOURCES / "rust", folder, ignore=shutil.ignore_patterns("Cargo.lock"))
            manifest = folder / "Cargo.toml"
            manifest.write_text(manifest.read_text().replace(
                'path = "../../../usdt/rust"', f'git = "{git_url(folder.with_name("origin"))}"'))
            (folder / "src" / "bin").mkdir()
            blocks = re.findall(r"(?s)```rust\n(.*?)```", MANUAL.read_text())
            for name, code in zip(EXAMPLES, blocks, strict=True):
                (folder / "src" / "bin" / f"{name}.rs").write_text(code)
            cargo(folder, "build")
            for name in *EXAMPLES, "scenes":
                shutil.copy(TARGET / "debug" / name, folder)
    return shutil.copy(folder / "scenes", lab.folder)


def with_times(lab, scenes, scene):
    def attempt():
        return lab.tracer(*STAGED, "--sched", "--", scenes, scene).wait()

    return Spans(lab, lab.undisturbed("tokio-runtime-w", attempt, ends_all_along=True))


@pytest.mark.both_modes
def test_guards(lab, scenes):
    spans = record(lab, scenes, "blocks")
    assert spans.paths() == dict.fromkeys([
        "outer", "outer/leaf", "outer/returned", "outer/returned/shard 7",
        "outer/returned/shard 7/leaf", "panics", "leaf",
        *("/".join(["deep"] * depth) for depth in range(1, 201))], 1)
    (outer,) = spans.tracer.trace.named("outer")
    assert (outer.group, outer.args) == ("io", {"id": 7, "type": "t", "db.rows": 3})
    file, line = outer.location.split(":")
    assert '"outer"' in (SOURCES / "rust" / file).read_text().splitlines()[int(line) - 1]
    needed = lab.run("ldd", scenes).stdout
    assert "libc.so" in needed and "tracebpf" not in needed


def test_markers(lab, scenes):
    spans = record(lab, scenes, "markers")
    assert spans.paths() == {"work": 1, "later": 1}
    check_markers(spans)


@pytest.mark.both_modes
def test_any_value_is_safe(lab, scenes):
    first, *others, huge = record(lab, scenes, "values")
    assert [span["name"] for span in (first, *others)] == [
        'a\\x00"b\n', 'raw "name"', "é, (ok)", "42", "(panicked)"]
    assert is_shortened(huge["name"].replace("\ufffd", ""), "é" * 1000)
    assert first["args"] == {
        "least": -2**63, "most": str(2**64 - 1), "real": 1.5, "flag": "true", "none": "None",
        "nul": "a\\x00b", "huge": "é" * 510 + "…", "list": "[1, 2]", "path": "/a",
        "broken": "(panicked)"}


@pytest.mark.both_modes
def test_guards_that_are_dropped_out_of_order_keep_their_lengths(lab, scenes):
    spans = record(lab, scenes, "disorder")
    assert spans.paths() == {
        "first": 1, "second*": 1, "third*": 1, "leaf": 2, "many": 1, "many*": 299}
    assert end_of(spans.one("third")) - end_of(spans.one("second")) >= 5 * MS
    assert spans.arguments("third") == [{"kept": 1}]
    ends = list(map(end_of, spans.named("many")))
    assert ends == sorted(ends)


def test_futures(lab, scenes):
    spans = with_times(lab, scenes, "futures")
    assert spans.paths() == {
        "job*": 2, "job*/step*": 5, "job*/step*/leaf": 5, "short": 1, "long*": 1}
    for job in spans.named("job"):
        assert 4.5 * MS < job["cpu_ns"] / job["args"]["id"] < 9 * MS and job["group"] == "jobs"
    assert end_of(spans.one("short")) < end_of(spans.one("long"))


def test_the_layers_fields_and_parents(lab, scenes):
    spans = record(lab, scenes, "fields")
    assert spans.paths() == dict.fromkeys(
        "outer* outer*/guard outer*/inner* outer*/inner*/leaf root* root*/adopted*".split(), 1)
    assert spans.arguments("outer") == [
        {"id": 7, "real": 1.5, "text": "a\\x00b", "list": "[1]", "late": "true"}]
    (event,) = spans.tracer.trace.phase("i")
    assert (event["name"], event["cat"], event["args"]) == (
        "a message", "scenes::layered", {"size": 1, "level": "INFO"})


@pytest.mark.both_modes
def test_the_layer_under_a_multi_threaded_tokio(lab, scenes):
    spans = with_times(lab, scenes, "tasks")
    assert spans.paths() == {"handle*": 16, "handle*/respond*": 120, "handle*/respond*/leaf": 120}
    for span in spans.named("respond"):
        assert spans.by_id[span["parent"]]["args"]["id"] == span["args"]["byte"]
    # Each response burns 1 ms. The other handlers' turns would make that several.
    burnt = sum(span["cpu_ns"] for span in spans.named("handle") if span["args"]["id"])
    assert 110 * MS < burnt < 200 * MS


def test_attaching_late(lab, scenes):
    first, second = record_late(lab, scenes, "serve")
    assert first.paths()["main* <no begin>/request*/leaf"] + first.paths()["request*/leaf"] == 3
    assert second.paths() == {
        "process <no begin>": 1, "main* <no begin>": 1, "request*": 1, "request*/leaf": 1,
        "main* <no begin>/request*": 2, "main* <no begin>/request*/leaf": 2}


@pytest.mark.both_modes
def test_why_and_the_flight_recorder(lab, scenes):
    check_culprit(lab, "by", scenes)


def test_h2_has_the_spans_that_another_layer_counts(lab, scenes):
    spans = record(lab, scenes, "http2", options=["--fast"])
    counted = json.loads(spans.tracer.process.stdout.read())
    assert len(counted) > 10 and sum(counted.values()) > 1000
    assert Counter(span["name"] for span in spans) == counted
    assert spans.tracer.stats["incomplete"] == 0


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_manuals_programs(lab, scenes, store, name):
    spans = record(lab, shutil.copy(store / "rust" / name, lab.folder))
    assert spans.paths() == {"request*": 1, "request*/parse": 1}
    assert spans.arguments("request") == [{"id": 7}]


def test_the_documented_examples_run_also_where_markers_do_nothing(lab):
    crate = shutil.copytree(ROOT / "usdt" / "rust", lab.folder / "crate")
    assert "3 passed" in cargo(crate, "test", "--doc")
    build = crate / "build.rs"
    build.write_text(build.read_text().replace('"linux"', '"another"'))
    assert "3 passed" in cargo(crate, "test", "--doc", "--all-features", RUSTDOCFLAGS="-D warnings")
