"""The three libraries, as programs in C and C++ use them."""
import errno
import gzip
import json
import re
import shutil
import signal
from collections import Counter

import pytest
from harness import BUILD, ROOT, Puppet, wait_until
from traces import is_shortened, work

pytestmark = pytest.mark.host

EXAMPLES = ROOT / "tools" / "examples"
STRICT = ["-Wpedantic", "-Wshadow"]
AMD = """BeginMarker EndMarker EndMarkerEx FinalizeActivityLogger InitializeActivityLogger
    ResumeProfiling ResumeProfilingEx StopProfiling StopProfilingEx""".split()
FFI_FUNCTIONS = """arg_double arg_int arg_str async_begin async_end begin begin_ex counter counter_int
    enabled end end_ex flow_in flow_out instant log pause resume snapshot timer_start
    timer_stop""".split()


def private_copy(lab, library):
    for path in BUILD.glob(f"lib{library}.so*"):
        if not (lab.folder / path.name).exists():
            shutil.copy(path, lab.folder, follow_symlinks=False)
    return lab.folder / f"lib{library}.so"


def link(lab, library, compiler, *arguments):
    private_copy(lab, library)
    return lab.compile_once(compiler, *STRICT, f"-I{BUILD}/include", *arguments, f"-L{BUILD}",
                            f"-l{library}", "-Wl,-rpath,$ORIGIN", "-pthread", output=f"uses-{library}")


@pytest.mark.parametrize("soname, exports, needs", [
    ("libCXLActivityLogger.so", [f"amdt{name}" for name in AMD], set()),
    ("libtracebpf-markers.so.1",
     ["TRACEBPF_MARKERS_1"] + [f"tracebpf_{name}@@TRACEBPF_MARKERS_1" for name in FFI_FUNCTIONS] +
     ["TRACEBPF_MARKERS_2"] + [f"tracebpf_async_{name}@@TRACEBPF_MARKERS_2" for name in ("enter", "leave")], set()),
    ("libtracebpf.so.1",
     ["TRACEBPF_1"] + [f"tracebpf_{name}@@TRACEBPF_1" for name in ("read_fd", "read_file", "version")],
     {"libz", "libjson-c", "libm"}),
])
def test_exports(lab, soname, exports, needs):
    path = BUILD / soname.removesuffix(".1")
    symbols = lab.run("nm", "--dynamic", "--defined-only", "--just-symbols", path).stdout
    assert sorted(symbols.split()) == sorted(exports)
    dynamic = lab.run("readelf", "--dynamic", path).stdout
    assert re.findall(r"SONAME.*\[(.*)\]", dynamic) == [soname]
    assert set(re.findall(r"NEEDED.*\[(lib[\w-]+)", dynamic)) <= needs | {"libc"}
    # Static thread-local storage could make dlopen fail.
    assert "STATIC_TLS" not in dynamic


@pytest.mark.parametrize("compiler", ["gcc -xc -std=c99", "clang -xc -std=c99",
                                      "g++ -xc++ -std=c++11", "clang++ -xc++ -std=c++20"])
def test_headers_go_together(lab, compiler):
    codes = """SUCCESS UNINITIALIZED_ACTIVITY_LOGGER FINALIZED_ACTIVITY_LOGGER UNBALANCED_MARKER
        GPU_PROFILER_NOT_DETECTED NULL_MARKER_NAME INTERNAL_ERROR OUT_OF_MEMORY
        FAILED_TO_OPEN_OUTPUT_FILE FAILED_TO_ATTACH_TO_PROFILER WARN_PROFILE_ALREADY_RESUMED
        WARN_PROFILE_ALREADY_PAUSED GPU_PROFILER_MISMATCH""".split()
    values = {f"AL_{name}": -index for index, name in enumerate(codes)} | {
        "AL_APP_PROFILER_NOT_DETECTED": -4, "AL_CODEXL_GPU_PROFILER_NOT_DETECTED": -4,
        "AMDT_TRACE_PROFILING": 1, "AMDT_PERF_COUNTER_PROFILING": 2, "AMDT_CPU_PROFILING": 4,
        "AMDT_ALL_PROFILING": 7}
    headers = ["CXLActivityLogger.h", "tracebpf-markers.h", "tracebpf.h", "tracebpf/trace.h"]
    source = lab.folder / "headers.c"
    source.write_text("".join(f"#include <{header}>\n" for header in headers) + "int main(void) {\n"
                      + "".join(f"if ({name} != {value}) return 1;\n" for name, value in values.items())
                      + "return 0; }\n")
    built = lab.compile(*compiler.split(), *STRICT, f"-I{ROOT}/lib/include", source)
    assert lab.run(built).returncode == 0


# libCXLActivityLogger.so

@pytest.fixture
def amd(lab):
    return link(lab, "CXLActivityLogger", "g++", "-std=c++11", "amd.cpp")


def expect(puppet, *steps):
    assert [(act, puppet.do(act).result) for act, _ in steps] == list(steps)


def succeed(puppet, *acts):
    expect(puppet, *((act, 0) for act in acts))


def fields(trace):
    return [(span.path, span.group, span.args.get("text")) for span in trace.spans]


@pytest.mark.parametrize("traced", [False, True])
def test_amd_checks_in_order(lab, amd, traced):
    tracer = lab.tracer("--", amd) if traced else None
    puppet = Puppet(tracer.process) if traced else lab.puppet(amd)
    expect(puppet, ("begin NULL", -1), ("end", -1), ("end_ex NULL", -1), ("finalize", -1),
           ("init", 0), ("init", 0),
           ("begin NULL", -5), ("end_ex NULL", -5), ("end_ex - other", -3), ("end", -3),
           ("begin a io note", 0), ("end_ex - other", -5), ("end_ex NULL", -5),
           ("begin b -", 0), ("end_ex - Default", 0),
           ("begin c old kept", 0), ("end_ex renamed NULL -", 0),
           ("begin d old first", 0), ("end_ex moved new second", 0),
           ("begin e own", 0), ("end_ex - NULL", 0),
           ("end", 0), ("end", -3), ("guards", -3),
           ("finalize", 0), ("finalize", 0), ("init", 0),
           ("begin NULL", -2), ("end", -2), ("end_ex NULL", -2))
    assert puppet.finish() == 0
    if traced:
        assert fields(tracer.wait().whole(14)) == [
            ("a", "io", "note"), ("a/b", "Default", None), ("a/renamed", "Default", "kept"),
            ("a/moved", "new", "second"), ("a/e", "own", None), ("outer", "guards", None),
            ("outer/inner", "Default", "note")]


def test_amd_pause(lab, amd):
    tracer = lab.tracer("--start-paused", "--", amd)
    puppet = Puppet(tracer.process)
    succeed(puppet, "init")
    steps = [("resume 2", 0), ("resume 1", -10), ("stop 2", 0), ("stop 1", 0), ("stop 7", -11),
             ("resume 7", 0), ("stop_ex", 0), ("stop 4", -11), ("resume_ex", 0), ("resume 4", -10)]
    for number, step in enumerate(steps):
        expect(puppet, step, (f"begin {number}", 0), ("end", 0))
    puppet.finish()
    assert [span.name for span in tracer.wait().whole(28).spans] == ["1", "2", "5", "8", "9"]


def test_amd_program_gives_amd_file(lab, amd):
    tracer = lab.tracer("-o", "app.amdtperfmarker", "--", amd)
    puppet = Puppet(tracer.process)
    succeed(puppet, "init", "begin load IO", "begin draft", "end_ex parse CPU", "end", "finalize")
    puppet.finish()
    tracer.wait().whole(4)
    header, thread, count, *lines = (lab.folder / "app.amdtperfmarker").read_text().splitlines()
    assert (header, thread, count) == ("=====Perfmarker Output=====", str(puppet.pid), "4")
    assert [[word for word in line.split() if not word.isdigit()] for line in lines] == [
        ["clBeginPerfMarker", "load", "IO"], ["clBeginPerfMarker", "parse", "CPU"],
        ["clEndPerfMarker"], ["clEndPerfMarker"]]


def test_amd_threads_and_fork(lab, amd):
    tracer = lab.tracer("--", amd)
    puppet = Puppet(tracer.process)
    succeed(puppet, "init", "begin main", "threads 251")
    expect(puppet, ("fork", 1), ("end", 0), ("end", -3))
    puppet.finish()
    trace = tracer.wait().whole(4 * 251 * 4 + 3)
    assert trace.paths() == work(4 * 251) + Counter(["main", "main <no begin>"])
    assert len({span.tid for span in trace.named("work")}) == 4


def test_amd_threads_stamp_their_own_markers(lab, amd):
    lab.fast = True
    tracer = lab.tracer("-v", "--", amd)
    puppet, rounds = Puppet(tracer.process), 0
    succeed(puppet, "init")

    def fire_a_round():
        nonlocal rounds
        has_stamped = "first stamped markers" in tracer.messages
        succeed(puppet, "threads 251")
        rounds += 1
        return has_stamped

    wait_until(fire_a_round, "the library stamps")
    puppet.finish()
    assert tracer.wait().whole(4 * 251 * 4 * rounds).paths() == work(4 * 251 * rounds)


def test_amd_late_attach(lab, amd):
    puppet = lab.puppet(amd)
    succeed(puppet, "init", "begin outer io", "begin gone", "end", "begin draft", "begin inner")
    tracer = lab.tracer("-p", puppet.pid)
    succeed(puppet, "begin seen", "end", "end", "end_ex final new", "end", "begin between tracers")
    assert fields(tracer.stop().whole(6)) == [
        ("outer <no begin>", "io", None),
        ("outer <no begin>/final <no begin>", "new", None),
        ("outer <no begin>/final <no begin>/inner <no begin>", "Default", None),
        ("outer <no begin>/final <no begin>/inner <no begin>/seen", "Default", None),
        ("between <no end>", "tracers", None)]
    tracer = lab.tracer("-p", puppet.pid)
    succeed(puppet, "end")
    assert fields(tracer.stop().whole(1)) == [("between <no begin>", "tracers", None)]


@pytest.mark.parametrize("width, kept", [(2, 64), (254, 8)])
def test_amd_names_beyond_its_memory(lab, amd, width, kept):
    names = [f"{level:0{width}}" for level in range(70)]
    puppet = lab.puppet(amd)
    succeed(puppet, "init", *(f"begin {name}" for name in names))
    tracer = lab.tracer("-p", puppet.pid)
    succeed(puppet, "begin traced", *["end"] * 71)
    expect(puppet, ("end", -3))
    assert [span.name for span in tracer.stop().whole(72).spans] == (
        names[:kept] + ["(unknown)"] * (70 - kept) + ["traced"])


def test_amd_long_names_are_cut_once(lab, amd):
    puppet = lab.puppet(amd)
    succeed(puppet, "init", f"begin {'a' * 300}")
    tracer = lab.tracer("-p", puppet.pid)
    succeed(puppet, f"begin {'b' * 300}", "end", "end")
    first, second = tracer.stop().whole(3).spans
    assert is_shortened(first.name, "a" * 300) and is_shortened(second.name, "b" * 300)
    assert tracer.stats["truncated"] == 2


# libtracebpf-markers.so

@pytest.fixture
def functions(lab):
    return link(lab, "tracebpf-markers", "gcc", "-std=c99", "functions.c")


def test_every_twin(lab, functions):
    assert lab.run(functions).returncode == 10
    tracer = lab.tracer("--", functions).wait(11)
    trace = tracer.whole(27)
    assert [(span.path, span.group, span.args) for span in trace.spans] == [
        ("outer", "Default", {"int": -2**63, "double": 0.5, "str": "value"}),
        ("outer/inner", "group", {"text": "text"}), ("receiver", "Default", {})]
    assert [(span.name, span.flag, span.args.get("entered")) for span in trace.async_spans
            if span.name in ("async", "timer")] == [("async", None, 1), ("timer", None, None)]
    assert {event["name"]: list(event["args"].values()) for event in trace.phase("C")} == {
        "real": [2.5], "whole": [2**63 - 1]}
    instants = str(trace.phase("i"))
    assert len(trace.phase("i")) == 3 and all(word in instants for word in ("instant", "100%s", "reason"))
    assert len(trace.phase("s")) == len(trace.phase("f")) == 1 and tracer.stats["filtered"] == 2


# libtracebpf.so

EVENTS = [
    {"ph": "X", "name": "child", "cat": "io", "pid": 7, "tid": 8, "ts": 1010, "dur": 30,
     "args": {"bytes": 5, "share": 0.25, "file": "a.txt"}},
    {"ph": "X", "name": "parent", "pid": 7, "tid": 8, "ts": 1000, "dur": 100},
    {"ph": "B", "name": "open", "pid": 7, "tid": 8, "ts": 1200}]


@pytest.fixture
def sample(lab):
    path = lab.folder / "sample.json"
    path.write_text(json.dumps(EVENTS))
    return path


@pytest.fixture
def read(lab):
    """Gives the spans, the totals and the messages."""
    reader = link(lab, "tracebpf", "gcc", "-std=c99", "-fsanitize=address,undefined", "reader.c")

    def run(path, limit=0, mask=0, **options):
        done = lab.run(reader, path, limit, mask, **options)
        assert done.returncode == 0, done.stderr
        *spans, totals = map(json.loads, done.stdout.splitlines())
        return spans, totals, done.stderr.splitlines()
    return run


def record(lab, *command, status=0):
    capture = lab.folder / "recorded.tbpf"
    return capture, lab.tracer("-o", capture, "--", *command).wait(status)


def record_work(lab, count):
    capture = lab.folder / "work.tbpf"
    return capture, lab.perform(f"spans {count}", options=("-o", capture))


def test_capture_equals_the_live_trace(lab, functions, read):
    capture, tracer = record(lab, functions, status=11)
    spans, totals, messages = read(capture)
    assert totals == {"result": 0, "version": lab.run(BUILD / "tracebpf", "--version").stdout.split()[1],
                      "events": 27, "spans": 5, "incomplete": 0, "lost": 0, "whole": 1}
    assert not messages
    assert [(s["name"], s["group"], s["text"], s["depth"], s["args"], s.get("key")) for s in spans] == [
        ("inner", "group", "text", 2, {}, None),
        ("outer", "Default", "", 1, {"int": -2**63, "double": 0.5, "str": "value"}, None),
        ("receiver", "Default", "", 1, {}, None),
        ("async", "Default", "", 0, {"entered": 1}, 2**40), ("timer", "Default", "", 0, {}, "a.ts")]
    for span in spans:
        (live,), row = tracer.trace.named(span["name"]), tracer.table[span["name"]]
        assert (span["duration"], span["self"], span["pid"]) == (row["total_ns"], row["self_ns"], live.pid)
        assert (span["overhead"], span["location"]) == (row["overhead_ns"], "")
        if span["depth"]:
            origin = tracer.trace.origin
            assert (span["begin"] - origin, span["end"] - origin, span["tid"]) == (live.begin, live.end, live.tid)


def test_json_from_a_file_and_a_pipe(lab, sample, read):
    spans, totals, _ = read(sample)
    assert [(s["name"], s["pid"], s["tid"], s["depth"], s["incomplete"]) for s in spans] == [
        ("child", 7, 8, 2, 0), ("parent", 7, 8, 1, 0), ("open", 7, 8, 1, 2)]
    assert [(s["duration"], s["self"]) for s in spans[:2]] == [(30_000, 30_000), (100_000, 70_000)]
    assert (spans[0]["group"], spans[0]["args"]) == ("io", EVENTS[0]["args"])
    assert (totals["spans"], totals["incomplete"], totals["whole"]) == (3, 1, 1)
    (lab.folder / "packed").write_bytes(gzip.compress(sample.read_bytes()))
    assert read("-", stdin=lab.start("cat", "packed").stdout)[:2] == (spans, totals)


def test_spans_deeper_than_a_timeline(lab, amd, read):
    tracer = lab.tracer("-o", "deep.tbpf", "--", amd)
    puppet = Puppet(tracer.process)
    succeed(puppet, "init", *(f"begin deep{level}" for level in range(257)), *["end"] * 257)
    puppet.finish()
    tracer.wait()
    spans, totals, _ = read("deep.tbpf")
    assert [span["depth"] for span in spans] == list(range(257, 0, -1))
    assert (totals["whole"], tracer.stats["whole"], tracer.stats["capped"]) == (0, False, 14)


def test_sink_stops_the_reading(lab, sample, read):
    for path in (record_work(lab, 101)[0], sample):
        spans, totals, messages = read(path, limit=2)
        assert (len(spans), totals["result"], totals["whole"], messages) == (2, -errno.ECANCELED, 0, [])


def test_cut_capture_is_not_whole(lab, read):
    capture, _ = record_work(lab, 101)
    capture.write_bytes(capture.read_bytes()[:-1])
    _, totals, messages = read(capture)
    assert (totals["result"], totals["whole"]) == (0, 0)
    assert {message[0] for message in messages} == {"2"}


def test_losses_are_told(lab, read):
    puppet, tracer = lab.attach("--buffer-size", "64K", "-o", "lossy.tbpf")
    tracer.freeze()
    puppet.do("spans 5003")
    tracer.send(signal.SIGCONT)
    tracer.stop()
    for path in (tracer.file(".json"), "lossy.tbpf"):
        _, totals, messages = read(path)
        assert totals["lost"] == tracer.stats["lost"] == 4 * 5003 - tracer.stats["events"] > 0
        assert totals["whole"] == 0 and f"{totals['lost']} events lost" in messages[-1]


@pytest.mark.parametrize("content, error", [(None, errno.ENOENT), ("", errno.EINVAL),
                                            ("\x1b[31m no trace", errno.EINVAL)])
def test_errors(lab, read, content, error):
    if content is not None:
        (lab.folder / "bad").write_text(content)
    spans, totals, (message,) = read("bad")
    assert (spans, totals["result"], totals["whole"]) == ([], -error, 0)
    assert message.startswith("1 ") and message.isprintable()


def test_log_mask(sample, read):
    def kinds(path, mask, level=""):
        return {int(line.split()[0]) for line in read(path, mask=mask, env={"TRACEBPF_LOG_LEVEL": level})[2]}

    assert [kinds(sample, mask) for mask in (0, 4, 8, 15)] == [set(), {4}, {8}, {4, 8}]
    assert [kinds(sample, 8, level) for level in ("error", "warn", "INFO", "debug", "loud")] == [
        set(), set(), {4}, {4, 8}, {8}]
    assert [kinds("absent", 2, level) for level in ("", "error", "loud")] == [set(), {1}, {2}]


def test_reader_as_cplusplus(lab, sample):
    reader = link(lab, "tracebpf", "clang++", "-xc++", "-std=c++11", "reader.c")
    assert [json.loads(line).get("name") for line in lab.run(reader, sample, 0, 0).stdout.splitlines()] == [
        "child", "parent", "open", None]


def test_c_example(lab, sample):
    example = link(lab, "tracebpf", "gcc", "-std=c99", EXAMPLES / "over_budget.c")
    done = lab.run(example, sample, 30)
    assert (done.returncode, done.stdout.splitlines()) == (0, [
        "child (io): 30000 ns, 30000 its own bytes=5 share=0.25 file=a.txt",
        "parent (Default): 100000 ns, 70000 its own", "2 of 3 spans over budget"])
    done = lab.run(example, record_work(lab, 101)[0], 0)
    assert done.returncode == 0
    assert Counter(line.split()[0] for line in done.stdout.splitlines()) == {"work": 101, "step": 101, "202": 1}
