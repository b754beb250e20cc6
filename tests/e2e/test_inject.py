"""--inject, against NVIDIA's and Intel's own headers and Python bindings."""
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, TRACEBPF, exclusively, wait_until
from traces import is_shortened
from test_flight import Dump

pytestmark = pytest.mark.host

PACKAGES = ["python=3.11", "cuda-nvtx-dev=13.2", "nvtx=0.2.15", "ittapi=3.26.7"]
INJECT, AMD = "libtracebpf-inject.so", "libCXLActivityLogger.so"


@pytest.fixture(scope="module")
def vendors():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = cache / "tracebpf-tests" / "vendors"
    stamp = prefix / "-".join(PACKAGES)
    with exclusively(prefix):
        if not stamp.exists():
            if not shutil.which("micromamba"):
                stop = pytest.fail if os.environ.get("CI") else pytest.skip
                stop("micromamba is needed on PATH to install NVTX and ITT")
            shutil.rmtree(prefix, ignore_errors=True)
            subprocess.run(["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge",
                            *PACKAGES], check=True)
            stamp.touch()
    return prefix


def install(lab, programs=".", libraries="."):
    """A private copy of the tracer and its libraries."""
    for name, folder in ("tracebpf", programs), (INJECT, libraries), (AMD, libraries):
        (lab.folder / folder).mkdir(exist_ok=True)
        shutil.copy(BUILD / name, lab.folder / folder)
    return lab.folder / programs / "tracebpf"


def inject(lab, apis, *command, options=()):
    return lab.tracer("--inject", apis, *options, "--", *command, binary=install(lab)).wait()


def build_nvtx(lab, vendors, compiler="gcc", source="inject_nvtx.c"):
    (headers,) = vendors.glob("targets/*/include")
    return lab.compile_once(compiler, "-D_GNU_SOURCE", "-isystem", headers, source, "-pthread", "-ldl",
                            output="nvtx")


@pytest.fixture
def scene(lab, vendors):
    program = build_nvtx(lab, vendors)
    return lambda name, *options: inject(lab, "nvtx", program, name, options=options)


def labels(spans):
    return sorted((span.group, span.name) for span in spans)


def marks(trace):
    return [(e["cat"], e["name"], e.get("args", {})) for e in trace.phase("i")]


def test_ranges_have_scheduler_times_and_reach_top_and_the_flight_recorder(lab, vendors, scene):
    trace = Dump(scene("forms", "--sched", "--flight", "1h", "--trigger", "outer>1ns"), 1).trace
    assert {path: count for path, count in trace.paths().items() if path.startswith("outer")} == {
        "outer": 1, "outer/wïde €😀": 1, "outer/rég": 1, "outer/rég/own": 1}
    assert trace.named("rég")[0].args["cpu_ns"] > 0 and len(trace.async_spans) == 2
    run = lab.run(install(lab), "top", "--interval", "1h", "--inject", "nvtx", "--", build_nvtx(lab, vendors), "forms")
    assert run.returncode == 0 and "rég [net]" in run.stdout


def test_nvtx_forms(scene):
    trace = scene("forms").whole(19)
    assert trace.paths() == {"outer": 1, "outer/wïde €😀": 1, "outer/rég": 1, "outer/rég/own": 1}
    (registered,) = trace.named("rég")
    assert (registered.group, registered.args) == ("net", {"payload": -5, "category": "seven"})
    assert marks(trace) == [("disk", "mark", {"payload": 1.5, "category": 7}),
                            ("Default", "plain", {})]
    first, second = sorted(trace.async_spans, key=lambda span: span.begin)
    assert (first.group, first.args["payload"]) == ("net", str(2**64 - 1))
    assert (second.group, second.args.keys()) == ("Default", {"id"})
    assert first.begin < second.begin < first.end < second.end


def test_domains_overlap(lab, scene):
    tracer = scene("overlap", "-o", "run.tbpf")
    trace = tracer.whole(15)
    assert trace.paths() == {"root": 1, "root/send": 1, "root/copy": 1}
    assert labels(trace.async_spans) == [("disk", "read"), ("disk", "seek")]
    send, read, seek, copy = (trace.named(name)[0] for name in ("send", "read", "seek", "copy"))
    all_open, sent = (int(event["ts"] * 1000) for event in trace.phase("i"))
    times = [send.begin, read.begin, seek.begin, all_open, send.end, sent, seek.end, copy.begin,
             copy.end, read.end]
    assert times == sorted(times)
    assert read.args["payload"] == 9
    assert (tracer.stats["spans"], tracer.stats["incomplete"], tracer.stats["filtered"]) == (5, 0, 0)
    assert lab.run(TRACEBPF, "report", "run.tbpf", "-o", "again.json").returncode == 0
    assert (lab.folder / "again.json").read_bytes() == tracer.file(".json").read_bytes()


def test_nvtx_misuse(scene):
    trace = scene("misuse").whole(8)
    assert trace.paths() == {"(unnamed)": 1, "(unnamed)/(unnamed)": 2}
    (long,) = trace.async_spans
    assert is_shortened(long.name, "\ufffd" + "€" * 400) and not long.flag


def test_levels_past_the_cap(scene):
    tracer = scene("deep")
    assert (tracer.table["deep"]["count"], tracer.stats["incomplete"]) == (5000, 0)


def test_threads_and_their_names(scene):
    trace = scene("threads").whole(8)
    (here,), (there,), (handed,) = map(trace.named, ("here", "there", "handed"))
    assert trace.names("thread_name") == {here.tid: "the main thread, at length",
                                          there.tid: "worker"}
    assert here.begin < handed.begin < there.begin < handed.end < there.end


def test_fork_beside_a_busy_thread(scene):
    assert scene("forks").table["child"]["count"] == 53


def test_attach_later(lab, vendors):
    install(lab)
    program = lab.start(build_nvtx(lab, vendors), "late",
                        env={"NVTX_INJECTION64_PATH": str(lab.folder / INJECT)})
    program.stdout.readline()
    tracer = lab.tracer("-p", program.pid)
    program.stdin.close()
    trace = tracer.wait().whole(5)
    assert trace.paths() == {"pushed early <no begin>": 1, "pushed early <no begin>/after": 1}
    assert [(span.group, span.path) for span in trace.async_spans] == [
        ("disk", "started early <no begin>")]
    assert trace.names("thread_name") == {program.pid: "early name"}
    assert program.wait() == 0


def test_nvtx_cpp(lab, vendors):
    trace = inject(lab, "nvtx", build_nvtx(lab, vendors, "g++", "inject_nvtx.cpp")).whole(37)
    assert trace.paths() == {"step": 7, "step/inner": 7}
    assert {span.group for span in trace.named("step")} == {"engine"}
    assert [span.args["payload"] for span in trace.named("inner")] == list(range(7))
    assert labels(trace.async_spans) == [("engine", "whole")]


def test_itt(lab, vendors):
    program = lab.compile("gcc", "-isystem", vendors / "include", "inject_itt.c", "-rdynamic",
                          vendors / "lib" / "libittnotify.a", "-ldl", "-pthread")
    tracer = inject(lab, "itt", program)
    trace = tracer.whole(25)
    assert trace.paths().keys() - {"(paused)"} == {"outer", "outer/exported"}
    (outer,), (inner,) = trace.named("outer"), trace.named("exported")
    assert (outer.group, outer.args) == ("early", {"count": -3, "file": "a.txt"})
    assert (inner.group, inner.args) == ("late", {})
    assert marks(trace) == [("late", "marker", {})]
    assert inner.begin < trace.phase("i")[0]["ts"] * 1000 < inner.end
    assert labels(span for span in trace.async_spans if span.group != "tracebpf") == [
        ("Default", "event"), ("early", "first"), ("early", "region"), ("late", "frame"),
        ("late", "second")]
    assert [(e["name"], e["args"]["value"]) for e in trace.phase("C")] == [
        ("queue", 5), ("queue", 4), ("ratio", 0.25)]
    assert trace.names("thread_name") == {outer.tid: "conductor"}
    assert (tracer.stats["incomplete"], tracer.stats["filtered"]) == (0, 2)


PYTHON = """
import ittapi, nvtx

@nvtx.annotate("call", domain="model", category="math")
def call():
    with ittapi.task("task", domain="intel"):
        nvtx.mark("mark", payload=3)

job = nvtx.start_range("job", domain="model")
with ittapi.overlapped_task("overlapped", domain="intel"):
    for _ in range(11):
        call()
nvtx.end_range(job)
"""


def test_python_bindings(lab, vendors):
    trace = inject(lab, "nvtx,itt", vendors / "bin" / "python", "-c", PYTHON).whole(11 * 7 + 4)
    assert trace.paths() == {"call": 11, "call/task": 11}
    assert set(labels(trace.spans)) == {("model", "call"), ("intel", "task")}
    assert trace.named("call")[0].args == {"category": "math"}
    assert marks(trace) == [("Default", "mark", {"payload": 3})] * 11
    assert labels(trace.async_spans) == [("intel", "overlapped"), ("model", "job")]


ON_REQUEST = """
import nvtx, sys

for _ in sys.stdin:
    for _ in range(101):
        with nvtx.annotate("outer", domain="model"), nvtx.annotate("inner", domain="data"):
            pass
    print(flush=True)
"""


def test_ranges_are_stamped_in_the_process(lab, vendors):
    lab.fast, rounds = True, 0
    tracer = lab.tracer("-v", "--inject", "nvtx", "--", vendors / "bin" / "python", "-c", ON_REQUEST,
                        binary=install(lab))

    def fire_a_round():
        nonlocal rounds
        has_stamped = "first stamped markers" in tracer.messages
        tracer.process.stdin.write(b"\n")
        assert tracer.process.stdout.readline()
        rounds += 1
        return has_stamped

    wait_until(fire_a_round, "the library stamps")
    tracer.process.stdin.close()
    assert tracer.wait().whole(404 * rounds).paths() == {"outer": 101 * rounds, "outer/inner": 101 * rounds}


def test_amd_replaces_the_library_in_an_rpath(lab):
    (lab.folder / "vendor").mkdir()
    (lab.folder / "vendor.c").write_text("""int amdtInitializeActivityLogger(void) { return -4; }
        int amdtBeginMarker(void) { return -1; } int amdtEndMarker(void) { return -1; }""")
    (lab.folder / "app.c").write_text("""#include <CXLActivityLogger.h>
        int main(void) { return amdtInitializeActivityLogger() ||
                                amdtBeginMarker("draw", "gpu", 0) || amdtEndMarker(); }""")
    vendor = lab.compile("gcc", "-shared", f"-Wl,-soname,{AMD}", lab.folder / "vendor.c",
                         output=f"vendor/{AMD}")
    app = lab.compile("gcc", lab.folder / "app.c", vendor,
                      f"-Wl,--disable-new-dtags,-rpath,{vendor.parent}")
    assert lab.run(app).returncode == 1
    assert labels(inject(lab, "amd", app).whole(2).spans) == [("gpu", "draw")]


def test_variables_in_an_installed_layout(lab):
    tracer = install(lab, "bin", "lib")
    ours = lab.folder / "lib"
    own = lab.program("libplugin.so")
    run = lab.run(tracer, "--inject", "nvtx,amd", "--inject", "itt", "--", "printenv",
                  "NVTX_INJECTION64_PATH", "INTEL_LIBITTNOTIFY64", "LD_PRELOAD",
                  env={"LD_PRELOAD": str(own), "INTEL_LIBITTNOTIFY64": f"lib/{INJECT}"})
    assert run.stdout.split() == [str(ours / INJECT), str(ours / INJECT), f"{own}:{ours / AMD}"]


def refusal(lab, status, *command, **options):
    run = lab.run(*command, "--", "touch", "ran", **options)
    assert run.returncode == status, run.stderr
    assert not (lab.folder / "ran").exists() and not (lab.folder / "trace.json").exists()
    return run.stderr


def test_refusals(lab):
    tracer = install(lab, "hidden", "hidden")
    assert "'cuda' is not nvtx, itt or amd" in refusal(lab, 2, tracer, "--inject", "nvtx,cuda")
    assert "'' is not" in refusal(lab, 2, tracer, "--inject", "itt,")
    assert "NVTX_INJECTION64_PATH is already set to /opt/other.so" in refusal(
        lab, 125, tracer, "--inject", "nvtx", env={"NVTX_INJECTION64_PATH": "/opt/other.so"})
    tracer.parent.chmod(0o700)
    assert f"cannot read {tracer.parent / INJECT}" in refusal(
        lab, 125, tracer, "--inject", "itt", "--user", "nobody")
    (tracer.parent / AMD).unlink()
    assert f"needs {AMD}" in refusal(lab, 125, tracer, "--inject", "amd")
    assert "a space or a colon" in refusal(lab, 125, install(lab, "a b", "a b"), "--inject", "amd")
    attach = lab.run(tracer, "--inject", "nvtx", "-p", lab.puppet().pid)
    assert attach.returncode == 2 and "only to a launched command" in attach.stderr


def test_exports(lab):
    symbols = lab.run("nm", "--dynamic", "--defined-only", "--just-symbols", BUILD / INJECT).stdout
    assert set(symbols.split()) == {
        "InitializeInjectionNvtx2", "InitializeInjectionNvtxExtension", "__itt_api_init"}
