"""--function. Every glob here names a private file, or matches only the tests' own functions."""
import os
import platform
import re
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest
from harness import BUILD, TRACEBPF, children_of
from test_flight import Dump
from traces import work

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="--function is x86-64 only")

BUILDS = [("gcc", "-O0"), ("gcc", "-O2 -no-pie -fno-pie"), ("gcc", "-O2 -fcf-protection -static"),
          ("clang", "-Os -fuse-ld=lld")]


def trace(lab, globs, *command, options=()):
    """The target must exit with 0."""
    wanted = [word for glob in globs.split() for word in ("--function", glob)]
    return lab.tracer(*wanted, *options, "--", *command).wait()


def scene(lab, name, globs="calls:t_*", **options):
    return trace(lab, globs, lab.program("calls"), name, **options)


def test_recursion(lab):
    tracer = scene(lab, "fib", options=["-o", "run.tbpf"])
    assert {span.group for span in tracer.whole(2 * 177).spans} == {"calls"}
    assert tracer.table["t_fib"]["count"] == 177
    assert max(path.count("/") for path in tracer.trace.paths()) == 9
    assert lab.run(TRACEBPF, "report", "run.tbpf", "-o", "again.json").returncode == 0
    assert (lab.folder / "again.json").read_bytes() == tracer.file(".json").read_bytes()


SHAPES = {"t_switch": 7, "a_tail": 1, "a_tail/t_leaf": 1, "a_hidden_tail": 1, "t_leaf": 1,
          "a_hidden_tail/t_leaf": 1, "a_pointer <no end>": 1, "a_maybe_out": 1,
          "a_maybe_out <no end>": 1, "a_loop": 1, "a_even": 1,
          "a_even/a_odd": 1, "a_goto": 2}


@pytest.mark.kernel
def test_tail_calls_loops_and_tables(lab):
    tracer = scene(lab, "shapes", "calls:t_* calls:a_*")
    assert tracer.whole(2 * sum(SHAPES.values())).paths() == SHAPES
    assert [span.name for span in tracer.trace.spans if span.args.get("tail_call")] == ["a_pointer", "a_maybe_out"]
    assert (tracer.table["a_pointer"]["count"], tracer.table["a_pointer"]["incomplete"]) == (0, 1)
    assert "a_pointer ends in a tail call" in tracer.messages


@pytest.mark.host
@pytest.mark.parametrize("compiler, flags", BUILDS)
def test_compilers(lab, compiler, flags):
    program = lab.compile(compiler, "-D_GNU_SOURCE", *flags.split(), "calls.c")
    # Linked statically, the function that a_maybe_out jumps to is in the same file.
    shapes = Counter({**SHAPES, "a_maybe_out": 2, "a_maybe_out <no end>": 0} if "-static" in flags else SHAPES)
    assert trace(lab, "built:t_* built:a_*", program, "shapes").trace.paths() == +shapes


def test_calls_have_scheduler_times_and_reach_top_and_the_flight_recorder(lab):
    tracer = scene(lab, "fib", options=["--sched", "--flight", "1h", "--trigger", "t_fib>1ns"])
    dump = Dump(tracer, 1)
    assert dump.table["t_fib"]["count"] == 177 and dump.table["t_fib"]["cpu_ns"] > 0
    run = lab.run(TRACEBPF, "top", "--interval", "1h", "--function", "calls:t_*", "--", lab.program("calls"), "fib")
    assert run.returncode == 0 and "t_fib" in run.stdout


COPIES_ITS_CODE = r"""
#include <string.h>
#include <sys/mman.h>
__attribute__((noinline)) int t_copied(void) { __asm__(""); return 0; }
#ifdef LIKE_NODE
__attribute__((section("lpstub")))
#endif
int main(void) {
    void *copy = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return ((int (*)(void))memcpy(copy, (void *)t_copied, 16))();
}
"""


@pytest.mark.host
def test_a_program_that_copies_its_code_is_refused_if_it_shows_and_else_explained(lab):
    (lab.folder / "copier.c").write_text(COPIES_ITS_CODE)
    program = lab.compile("gcc", "-O2", "-DLIKE_NODE", lab.folder / "copier.c")
    assert "attach with plain -p" in trace(lab, "built:t_*", program).messages
    program = lab.compile("gcc", "-O2", lab.folder / "copier.c", output="hidden")
    tracer = lab.tracer("--function", "hidden:t_*", "--", program).wait(128 + signal.SIGTRAP)
    assert "died of SIGTRAP" in tracer.messages


def test_an_alias_names_the_span(lab):
    assert scene(lab, "markers", "calls:a_alias").trace.paths()["outer/inner/a_alias"] == 1


def test_avx_takes_no_probe(lab):
    spans = scene(lab, "avx", "calls:a_avx*").trace.paths()
    has_avx = " avx " in Path("/proc/cpuinfo").read_text()
    assert spans == ({"a_avx": 1, "a_avx/a_avx_clear": 1} if has_avx else {})


def test_deeper_than_return_probes_go(lab):
    assert scene(lab, "deep").whole(2 * 101).paths()["/".join(["t_through"] * 101)] == 1


def test_longjmp(lab):
    assert scene(lab, "jumps").trace.paths() == {
        "t_through": 1, "t_through/t_through <no end>": 3, "t_through/t_leaf": 1}


def test_coroutines_are_flagged_and_unharmed(lab):
    spans = scene(lab, "coroutines").trace.spans
    assert Counter(span.name for span in spans) == {"t_through": 6, "t_leaf": 1}
    assert {span.flag for span in spans} == {None, "no end"}
    assert spans[-1].path == "t_leaf"


def test_return_addresses_are_untouched(lab):
    paths = scene(lab, "introspection", "calls:t_* calls:_start").trace.paths()
    assert paths == {f"_start <no end>{path}": 1 for path in ("", "/t_caller", "/t_through")}


def test_seccomp(lab):
    assert scene(lab, "sandbox").table["t_fib"]["count"] == 177


def test_beside_markers(lab):
    assert scene(lab, "markers").whole(8).paths()["outer/t_through/inner/t_leaf"] == 1


@pytest.mark.both_modes
def test_calls_nest_among_markers_wherever_those_are_stamped(lab):
    tracer = lab.perform("begin 0 outer", "spans 7", "end", options=["--function", "puppet:fire_spans"])
    assert tracer.whole(32).paths() == Counter(["outer", "outer/fire_spans"]) + work(7, "outer/fire_spans/")


def test_beside_a_spec(lab):
    trace = scene(lab, "probes", options=["--span", "app:begin,end"]).whole(8)
    (leaf,) = trace.named("t_leaf")
    assert (leaf.parent.group, leaf.parent.parent.name) == ("app", "t_through")
    assert leaf.parent.parent.parent.group == "app" and "<" not in leaf.path


def test_attach_inside_a_call(lab):
    program = lab.start(lab.program("calls"), "late")
    program.stdout.readline()
    tracer = lab.tracer("--function", "calls:t_*", "-p", program.pid)
    program.stdin.close()
    assert tracer.wait().whole(3).paths() == {"t_through <no begin>": 1,
                                              "t_through <no begin>/t_leaf": 1}


def test_every_process_of_a_file(lab):
    tracer = lab.tracer("--function", "calls:t_fib", "-x", lab.program("calls"))
    for _ in range(2):
        assert lab.run(lab.program("calls"), "fib").returncode == 0
    assert tracer.stop().table["t_fib"]["count"] == 2 * 177


def test_refuses_what_it_cannot_be_sure_of(lab):
    tracer = scene(lab, "refused", "calls:r_*")
    assert not tracer.trace.spans
    for name, reason in [("r_data", "seems to have data"), ("r_overlap", "jumps into the middle"),
                         ("r_call", "starts with an instruction"), ("r_chosen", "only picks")]:
        assert f"not tracing {name}, as it {reason}" in tracer.messages
    assert "none of its matches can be traced" in tracer.messages


@pytest.mark.host
@pytest.mark.parametrize("compiler, flags", [("g++", "-O0"), ("g++", "-O2"), ("clang++", "-O2"),
                                             ("g++", "-O2 -rdynamic -s -fno-ipa-sra")])
def test_exceptions_and_cancellation(lab, compiler, flags):
    program = lab.compile(compiler, *flags.split(), "calls.cpp", "-pthread")
    sell, passed, check = "shop::till::sell", "shop::till::pass", "shop::check<int>"
    assert trace(lab, "built:shop::*", program).trace.paths() == {
        sell: 5, f"{sell}/{passed}": 3, f"{sell}/{passed}/{check}": 3,
        f"{sell}/{passed} <no end>": 2, f"{sell}/{passed} <no end>/{check} <no end>": 2,
        "shop::cancelled <no end>": 1, "shop::label": 1}


def private_libc(lab, program):
    """The command that runs a copy of the program on copies of all its libraries."""
    needed = re.findall(r"(/\S+) \(0x", lab.run("ldd", program).stdout)
    # Under another name, so that the glob cannot match the machine's own.
    if not (lab.folder / "own-libc").exists():
        (lab.folder / "libc.so.6").symlink_to("own-libc")
    for path in program, *needed:
        shutil.copy(path, lab.folder)
    return [lab.folder / "ld-linux-x86-64.so.2", "--library-path", lab.folder,
            lab.folder / Path(program).name]


def code_of(pid, path):
    """The bytes of the file's code in the process, and in the file."""
    line = next(line for line in Path(f"/proc/{pid}/maps").read_text().splitlines()
                if line.endswith(str(path)) and "r-xp" in line)
    start, end, offset = (int(word, 16) for word in re.match(r"(\w+)-(\w+) \S+ (\w+)", line).groups())
    with open(f"/proc/{pid}/mem", "rb") as memory:
        return os.pread(memory.fileno(), end - start, start), path.read_bytes()[offset:][:end - start]


@pytest.mark.host
def test_malloc_traps_no_bystander(lab):
    ls, cat = private_libc(lab, "/bin/ls"), private_libc(lab, "/bin/cat")
    listing = trace(lab, "own-libc:malloc", *ls)
    assert listing.table["malloc"]["count"] > 10
    assert (listing.stats["incomplete"], listing.stats["blind_intervals"]) == (0, [])

    def is_trapped(process):
        process.stdin.write(b"\n")
        process.stdout.readline()
        (pid,) = [pid for pid in (process.pid, *children_of(process.pid))
                  if Path(f"/proc/{pid}/exe").resolve() == cat[0]]
        in_memory, in_file = code_of(pid, lab.folder / "own-libc")
        return in_memory != in_file

    earlier = lab.start(*cat)
    tracer = lab.tracer("--function", "own-libc:malloc", "--", *cat)
    assert [is_trapped(p) for p in (tracer.process, earlier, lab.start(*cat))] == [True, False, False]


@pytest.mark.host
@pytest.mark.parametrize("name, expected", [("jumps", "_setjmp"), ("coroutines", "swapcontext"),
                                            ("introspection", "dlsym")])
def test_functions_that_return_twice_or_look_back(lab, name, expected):
    command = private_libc(lab, BUILD / "programs" / "calls")
    globs = " ".join(f"own-libc:{glob}" for glob in
                     ("_setjmp", "longjmp", "*context", "dlsym", "dladdr", "backtrace"))
    assert trace(lab, globs, *command, name).trace.named(expected)


def failure(lab, glob, program=None):
    run = lab.run(TRACEBPF, "--function", glob, "-x", program or lab.program("calls"))
    assert run.returncode and not (lab.folder / "trace.json").exists()
    return run.returncode, run.stderr


@pytest.mark.parametrize("glob, status, message", [
    ("calls:t_fibb", 1, "matches no function; the nearest are t_fib, "),
    ("nothing.so:f", 1, "the target has no file named nothing.so"),
    ("calls:r_data", 1, "none of its matches can be traced"),
    ("", 2, "lacks a name"),
    ("calls:", 2, "lacks a name"),
    ("bin/calls:f", 2, "only the last part"),
])
def test_bad_globs(lab, glob, status, message):
    got, messages = failure(lab, glob)
    assert got == status and message in messages


@pytest.mark.host
@pytest.mark.parametrize("source, flags, message", [
    ("".join(f"int f{i}(void) {{ return {i}; }}" for i in range(1001)), [], "more than 1,000"),
    ('int f(void) { return 0; } char go __attribute__((section(".go.buildinfo")));', [],
     "it is a Go program"),
    ('long f(void) { long x; __asm__("movabs $f, %0" : "=r"(x)); return x; }', ["-Wl,-z,notext"],
     "its code is patched"),
], ids=["many", "go", "text relocations"])
def test_refused_files(lab, source, flags, message):
    (lab.folder / "source.c").write_text(source)
    library = lab.compile("gcc", "-shared", *flags, lab.folder / "source.c")
    status, messages = failure(lab, "built:f*", library)
    assert status == 1 and message in messages


@pytest.mark.host
def test_long_names_keep_their_ends(lab):
    table = trace(lab, "shop::*", lab.compile("g++", "-O1", "long_names.cpp")).table
    assert {name[-5:]: row["count"] for name, row in table.items()} == {
        "nsert": 1, "erase": 2, "first": 1, "econd": 2}
