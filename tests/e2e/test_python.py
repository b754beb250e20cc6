"""The Python package. `make test` tries the system's Python, and `make test-languages` others."""
import json
import pstats
import shutil
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from conda import programs
from harness import BUILD, ROOT, SOURCES
from scenes import MS, STAGED, Spans, check_culprit, check_markers, end_of, git_url, record
from scenes import record_late

SCENES = BUILD / "programs" / "scenes.py"
host = pytest.mark.host
language = pytest.mark.language


def oldest():
    return programs("python-oldest", "python=3.9") / "python"


def newest():
    return programs("python-newest", "python>=3.14", "uvloop", "greenlet", "pip") / "python"


def with_package(lab, interpreter):
    """A private copy, since the probes are in its extension."""
    shutil.copytree(BUILD / "python", lab.folder / "site")
    return ["env", f"PYTHONPATH={lab.folder}/site", interpreter]


@pytest.fixture
def python(lab):
    return with_package(lab, sys.executable)


@pytest.fixture
def new_python(lab):
    return with_package(lab, newest())


@pytest.fixture(params=["own", *(pytest.param(name, marks=language) for name in ("3.9", "newest"))])
def any_python(lab, request):
    """Where a span can be suspended is read from bytecode, which each version changes."""
    interpreter = {"own": lambda: sys.executable, "3.9": oldest, "newest": newest}[request.param]
    return with_package(lab, interpreter())


@pytest.mark.both_modes(fast=pytest.mark.kernel)
def test_markers(lab, python):
    spans = record(lab, *python, SCENES, "markers")
    assert spans.paths() == {"work": 1, "later": 1, "numbered*": 1, "keyed*": 1}
    assert spans.arguments("numbered") + spans.arguments("keyed") == [
        {"id": 5}, {"key": "('a', 1)"}]
    check_markers(spans)


@host
def test_blocks(lab, any_python):
    spans = record(lab, *any_python, SCENES, "blocks")
    assert spans.paths() == dict.fromkeys("""
        outer outer/leaf outer/generator outer/generator/class outer/generator/class/leaf
        outer/stack outer/stack/leaf fails fails/blocks threaded
        shared shared/shared shared/shared/leaf""".split(), 1)
    assert spans.one("outer")["group"] == "io"
    assert spans.arguments("outer") == [{"name": "n", "id": 7, "rows": 3}]
    assert spans.arguments("fails") == [{"exception": "KeyError"}]
    names = spans.tracer.trace.names("thread_name")
    assert [names[spans.one(name)["tid"]] for name in ("outer", "threaded")] == [
        "MainThread", "a worker with a long name"]


@host
@pytest.mark.both_modes
def test_any_value_is_safe(lab, python):
    *spans, huge, long_list, function, after = record(lab, *python, SCENES, "values")
    expected = [-2**63, str(2**63), 1.5, "True", "None", "é\\x00\\ud800", "\\xff", "/a",
                "[[[...]]]", "Colour.RED", "<Broken>", "marked"]
    assert [span["args"]["value"] for span in spans] == expected
    assert [span["name"] for span in spans] == list(map(str, expected))
    assert huge["args"]["value"] == "x" * 1020 + "…"
    assert long_list["name"] == "[" + "0, " * 16 + "...]"
    assert (function["name"], after["name"], after["parent"]) == ("leaf", "after", None)


@host
def test_suspensions_are_found_in_random_functions(lab, any_python):
    run = lab.run(*any_python, SOURCES / "python" / "random_blocks.py")
    assert run.returncode == 0 and int(run.stdout) > 500, run.stderr


@host
def test_decorators(lab, any_python):
    spans = record(lab, *any_python, SCENES, "decorators")
    assert spans.paths() == dict.fromkeys("""
        decorators.<locals>.bare pair* pair*/leaf method static stream* stream*/leaf stream*/closed
        decorators.<locals>.coroutine* decorators.<locals>.coroutine*/leaf""".split(), 1)
    assert spans.arguments("pair") == [{"kind": "generator"}]


@host
def test_generators(lab, any_python):
    spans = record(lab, *any_python, SCENES, "generators", options=["--sched"])
    expected = Counter({"consume": 1, "consume/use": 2, "consume/between": 1, "last": 1})
    for name, items in ("first", 2), ("second", 2), ("moved", 2), ("dropped", 1):
        expected.update({f"{name}*": 1, f"{name}*/item": items, f"{name}*/item/leaf": items})
        assert spans.arguments(name) == [{"of": name}] and "cpu_ns" not in spans.one(name)
    assert spans.paths() == expected
    ends = [end_of(spans.one(name)) for name in ("first", "between", "second", "consume")]
    assert ends == sorted(ends)


@host
def test_spans_that_are_entered_by_hand(lab, python):
    spans = record(lab, *python, SCENES, "by_hand")
    assert spans.paths() == dict.fromkeys([
        "first*", "first*/second*", "first*/second*/leaf", "free", "class*", "class*/class*",
        "forgotten* <no end>", "last"], 1)
    assert end_of(spans.one("first")) < spans.one("leaf")["start_ns"] < end_of(spans.one("second"))


def check_tasks(lab, *command):
    def attempt():
        return lab.tracer(*STAGED, "--sched", "--", *command).wait()

    spans = Spans(lab, lab.undisturbed(Path(command[2]).name, attempt, ends_all_along=True))
    inside = "", "/shared*", "/shared*/leaf", "/shared*/wrapped*", "/shared*/threaded"
    assert spans.paths() == dict.fromkeys(["cancelled*", *(
        f"{name}*{rest}" for name in ("short", "long")
        for rest in (*inside, "/shared*/wrapped*/child*"))], 1)
    short, long = spans.one("short"), spans.one("long")
    assert short["start_ns"] < long["start_ns"] < end_of(short) < end_of(long)
    # Each burns twice its id, and its child 5 ms more. The other's turns would add 30 or 15.
    assert 24 * MS < short["cpu_ns"] < 45 * MS and 64 * MS < long["cpu_ns"] < 79 * MS
    assert spans.arguments("short") + spans.arguments("shared") + spans.arguments("child") == [
        {"task": "one", "id": 10}, {"of": "short"}, {"of": "long"},
        {"task": "child of short"}, {"task": "child of long"}]
    assert spans.one("cancelled")["args"]["exception"] == "CancelledError"


@host
@pytest.mark.both_modes
def test_tasks(lab, any_python):
    check_tasks(lab, *any_python, SCENES, "tasks")


@host
@language
def test_tasks_under_uvloop(lab, new_python):
    check_tasks(lab, *new_python, SCENES, "tasks", "uvloop")


@host
def test_tasks_that_share_a_span_end_their_own(lab, python):
    short, long = record(lab, *python, SCENES, "shared_by_hand")
    assert (short["args"]["of"], long["args"]["of"]) == ("short", "long")
    assert end_of(short) < end_of(long)


@host
@language
def test_eager_tasks(lab, new_python):
    assert record(lab, *new_python, SCENES, "eager").paths() == {
        "server*": 1, "server*/request*": 1, "server*/request*/leaf": 1}


@host
def test_the_program_is_undisturbed(lab, any_python):
    assert record(lab, *any_python, SCENES, "undisturbed").paths() == {
        "undisturbed.<locals>.<lambda>": 1}


@host
@language
def test_greenlets(lab, new_python):
    spans = record(lab, *new_python, SCENES, "greenlets")
    assert spans.paths() == dict.fromkeys(
        ["first*", "first*/in first*", "second*", "second*/in second*", "between"], 1)
    assert end_of(spans.one("first")) < end_of(spans.one("between")) < end_of(spans.one("second"))


@host
def test_attaching_late(lab, python):
    first, second = record_late(lab, *python, SCENES, "serve")
    requests = {"request*": 3, "request*/leaf": 3}
    assert first.paths() == requests
    assert second.paths() == {**requests, "main* <no begin>": 1, "process <no begin>": 1}
    assert [span["args"]["task"] for span in second.named("request")] == ["Task-1"] * 3
    assert "MainThread" in second.tracer.trace.names("thread_name").values()


@host
@pytest.mark.both_modes
def test_why_and_the_flight_recorder(lab, python):
    check_culprit(lab, "woken_by", *python, SCENES)


@host
@pytest.mark.parametrize("has_extension", [True, False])
def test_programs_run_untraced_and_on_other_platforms(lab, python, has_extension):
    if not has_extension:
        (lab.folder / "site" / "tracebpf" / "_native.abi3.so").unlink()
    every = "blocks markers values decorators generators by_hand tasks undisturbed"
    run = lab.run(*python, "-W", "error", SCENES, "several", *every.split())
    assert (run.returncode, run.stderr) == (0, "")


@host
def test_nothing_leaks(lab, python):
    lab.tracer("--fast", "-o", "t.tbpf", "--", *python, SCENES, "steady", outputs=False).wait()


@host
@language
@pytest.mark.both_modes
def test_every_function(lab, new_python):
    spans = record(lab, *new_python, "-W", "error", "-m", "tracebpf", "--include", "__main__",
                   SCENES, "calls")
    paths = Counter(spans.path(span).replace("calls.<locals>.", "").removeprefix("<module>/calls/")
                    for span in spans)
    assert {path: count for path, count in paths.items() if "<module>" not in path} == {
        "fibonacci": 2, "fibonacci/fibonacci": 2, "fibonacci/fibonacci/fibonacci": 2,
        "count": 3, "fail": 1, "timed": 1, "wrapped*": 1, "wrapped*/leaf": 1, "wrapped*/timed": 1,
        "wrapped*/leaf/leaf": 1, "in_thread": 1, "leaf": 1, "leaf/leaf": 1, "task": 1,
        "request*": 1, "request*/task": 1}
    assert spans.arguments("request") == [{"task": "Task-1", "rows": 1}]
    assert spans.one("calls.<locals>.fail")["group"] == "__main__"
    assert "worker" in spans.tracer.trace.names("thread_name").values()


@host
@language
def test_functions_are_monitored_only_while_a_tracer_is_attached(lab, new_python):
    program = lab.start(*new_python, SCENES, "watched")

    def call(state):
        program.stdin.write(state + b"\n")
        assert program.stdout.readline()

    pid = int(program.stdout.readline())
    for _ in range(2):
        call(b"off")
        tracer = lab.tracer("-p", pid)
        call(b"on")
        row = tracer.stop().table["fibonacci"]
        assert (row["count"], row["incomplete"]) == (15, 0)
    call(b"off")


@host
@language
def test_a_script_runs_as_under_python_itself(lab, new_python):
    (lab.folder / "app").mkdir()
    (lab.folder / "app" / "__main__.py").write_bytes(
        b"\xef\xbb\xbfimport pickle, sys\r\nclass A: pass\r\n"
        b"print(__name__, sys.argv[1:], pickle.dumps(A()))\r\nraise KeyError\r\n")
    for command in ["app/__main__.py"], ["app"], ["-m", "app"]:
        own, plain = (lab.run(*new_python, *runner, *command, "--include", "-m")
                      for runner in (["-m", "tracebpf"], []))
        assert (own.returncode, own.stdout) == (plain.returncode, plain.stdout)
        assert own.stderr.splitlines()[-3:] == plain.stderr.splitlines()[-3:]
        assert "tracebpf/" not in own.stderr
    missing = lab.run(*new_python, "-m", "tracebpf", "absent.py")
    assert missing.returncode == 2 and "cannot open absent.py" in missing.stderr


@host
@language
def test_an_old_python_is_told_what_to_use_instead(lab):
    run = lab.run(*with_package(lab, oldest()), "-m", "tracebpf", SCENES)
    assert run.returncode == 2 and "3.12 or later" in run.stderr and "python-calls" in run.stderr


@host
@language
def test_a_wheel_from_a_git_url_traces_pip_as_cprofile_does(lab):
    url = git_url(lab.folder / "repository")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-index", "-w", lab.folder,
                    "--no-build-isolation", f"git+{url}#subdirectory=usdt/python"], check=True)
    shutil.rmtree(lab.folder / "repository")
    (wheel,) = lab.folder.glob("tracebpf-*-cp39-abi3-linux_*.whl")
    assert "tracebpf/py.typed" in zipfile.ZipFile(wheel).namelist()
    assert lab.run(BUILD / "tracebpf", "--version").stdout.split()[1] == wheel.name.split("-")[1]
    subprocess.run([newest(), "-m", "venv", "--system-site-packages", "--without-pip",
                    lab.folder / "venv"], check=True)
    python = lab.folder / "venv" / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "-q", "--no-index", wheel], check=True)

    tracer = lab.tracer("--fast", "-o", "pip.jsonl", "-o", "stats:stats", "--", python, "-m",
                        "tracebpf", "--include", "pip", "--exclude", "pip._vendor.rich", "-m",
                        "cProfile", "-o", "profile", "-m", "pip", "freeze", outputs=False)
    tracer.wait()
    stats = json.loads((lab.folder / "stats").read_text())
    assert (stats["lost"], stats["incomplete"]) == (0, 0)
    # By files and modules, the two differ on generated code, and on the modules that start pip.
    profiled = Counter()
    for (file, _, name), (_, calls, *_) in pstats.Stats(str(lab.folder / "profile")).stats.items():
        if "/pip/" in file and "/rich/" not in file and "__main__" not in file:
            profiled[name] += calls
    traced = Counter(span["name"].rpartition(".")[2] for span in Spans(lab, name="pip.jsonl"))
    names = [name for name in profiled if name[0] not in "<_"]
    assert len(names) > 200
    assert {name: traced[name] for name in names} == {name: profiled[name] for name in names}


@host
@language
def test_the_types_reach_a_users_program(lab):
    shutil.copytree(ROOT / "usdt" / "python" / "tracebpf", lab.folder / "tracebpf")
    (lab.folder / "app.py").write_text(
        "import tracebpf\n"
        "@tracebpf.span\ndef bare(a: int) -> str: return ''\n"
        "@tracebpf.span('x', size=1)\ndef named(a: int) -> str: return ''\n"
        "with tracebpf.span(1, group='io'): reveal_type((bare, named))\n")
    run = lab.run(sys.executable, "-m", "mypy", "--strict", "app.py")
    assert run.returncode == 0 and run.stdout.count("def (a: builtins.int) -> builtins.str") == 2
