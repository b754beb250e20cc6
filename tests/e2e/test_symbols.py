"""The names of frames and functions, and the helper process that finds them."""
import os
import platform
import re
import select
import shutil
import signal
from pathlib import Path

import pytest
from harness import (NEW_PID_NAMESPACE, NOBODY, TIMEOUT, children_of, process_status, wait_until,
                     with_capabilities)

pytestmark = [pytest.mark.host,
              pytest.mark.skipif(platform.machine() != "x86_64", reason="frames.c is x86-64 only")]

INLINED = ["nap", "shop::inner (inlined)", "middle (inlined)", "outer", "main"]
RUST = ["shop::till::open", "<shop::cold::Till as shop::Pay>::pay", "shop::sum::<u32>"]
BUILD_ID = "0123456789abcdef"
WITH_ID = f"-Wl,--build-id=0x{BUILD_ID}"
BY_ID = f"usr/lib/debug/.build-id/{BUILD_ID[:2]}/{BUILD_ID[2:]}.debug"


def build(lab, *flags, compiler="gcc", output="built"):
    return lab.compile_once(compiler, "-O1", "-g", *flags, "frames.c", output=output)


def tool(lab, *command):
    run = lab.run(*command)
    assert run.returncode == 0, run.stderr


def split(lab, program, debug_file, linked=True):
    """Strips the program, and leaves its symbols and DWARF in the debug file."""
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    tool(lab, "objcopy", "--only-keep-debug", "--compress-debug-sections", program, debug_file)
    tool(lab, "objcopy", "--strip-all", *[f"--add-gnu-debuglink={debug_file}"] * linked, program)
    return program


class Scenes:
    """Runs tests/programs/frames.c, and traces it."""

    def __init__(self, lab, *command, options=(), **tracing):
        self.process = lab.start(*command)
        self.code = int(self.process.stdout.readline(), 16)
        (self.pid,) = children_of(self.process.pid) or [self.process.pid]
        self.tracer = lab.tracer("--stacks", *options, "-p", self.pid, **tracing)

    def stacks(self):
        return re.findall(r'"stack":"([^"]*)"', self.tracer.file(".json").read_text())

    def lines(self, scene):
        """Plays the scene, and gives its user frames."""
        before = len(self.stacks())
        self.process.stdin.write(f"{scene}\n".encode())
        (stack,) = wait_until(lambda: self.stacks()[before:], "the stack is in the trace")
        return [line for line in re.split(r"\\n|\\u000a", stack) if not line.endswith("(kernel)")]

    def names(self, scene):
        """The frames of the program's own file as far as main, with ? for an address."""
        names = [re.sub(r"^0x.*", "?", re.sub(r"\+0x.*", "", line)) for line in self.lines(scene)
                 if line.endswith(("(built)", "(inlined)"))]
        start = names.index("nap") if "nap" in names else 0
        return names[start:names.index("main") + 1] if "main" in names else names

    def generated(self):
        (line,) = [line for line in self.lines("generated") if re.search("no file|perf map", line)]
        return line.replace(hex(self.code + 6), "?")

    def helper(self):
        (pid,) = [pid for pid in children_of(self.tracer.pid)
                  if process_status(pid)["Name"] == "tbpf-symbols"]
        return pid

    def counts(self):
        return {name: row["count"] for name, row in self.tracer.stop().table.items()}


@pytest.mark.parametrize("compiler, flags", [("gcc", []), ("clang", ["-no-pie", "-fuse-ld=lld"])])
def test_inlined_frames(lab, compiler, flags):
    assert Scenes(lab, build(lab, *flags, compiler=compiler)).names("inlined") == INLINED


def test_rust_names_in_both_manglings(lab):
    globs = ["built:shop::till::open", "built:<* as shop::Pay>::pay", "built:*::sum::<u32>"]
    scenes = Scenes(lab, build(lab), options=[f"--function={glob}" for glob in globs])
    assert scenes.names("rust") == ["nap", *RUST, "main"]
    assert scenes.counts() == dict.fromkeys(["scene", *RUST], 1)


def test_the_top_frame_and_an_interrupted_one_are_exact(lab):
    scenes = Scenes(lab, build(lab))
    top, caller = scenes.lines("exact")[:2]
    assert top == "resumed+0x0 (built)" and caller.startswith("main+")
    assert "trapped+0x0 (built)" in scenes.lines("signal")


def own_debug_folder(lab):
    """Runs a command with the lab's usr/lib/debug laid over the machine's."""
    mount = f"mount -t overlay overlay -o lowerdir={lab.folder}/usr/lib:/usr/lib /usr/lib"
    return ["unshare", "--mount", "sh", "-c", mount + ' && exec "$@"', "sh"]


def check_debug_file(lab, *command, **tracing):
    scenes = Scenes(lab, *command, options=["--function", "built:outer"], **tracing)
    assert scenes.names("inlined") == INLINED
    assert scenes.counts() == {"scene": 1, "outer": 1}


@pytest.mark.parametrize("place, flag", [
    ("built.debug", "-Wl,--build-id=none"), (".debug/built", WITH_ID),
    ("usr/lib/debug{}/built.debug", WITH_ID), (BY_ID, WITH_ID)],
    ids=["beside, by CRC", ".debug", "by path", "by build id"])
def test_debug_files_on_the_host(lab, place, flag):
    program = split(lab, build(lab, flag), lab.folder / place.format(lab.folder), place != BY_ID)
    check_debug_file(lab, program, prefix=own_debug_folder(lab) if "usr" in place else ())


def contained(lab):
    """The command that runs the program as nobody, with a root and PIDs of its own."""
    (lab.folder / "root/tmp").mkdir(parents=True)
    build(lab, "-static", WITH_ID, output="root/built")
    return [*(word for word in NEW_PID_NAMESPACE if word != "--mount-proc"), "--root=root",
            f"--setuid={NOBODY}", "/built"]


def test_a_debug_file_in_a_container_behind_an_absolute_link(lab):
    command, root = contained(lab), lab.folder / "root"
    split(lab, root / "built", root / "elsewhere", linked=False)
    (root / BY_ID).parent.mkdir(parents=True)
    (root / BY_ID).symlink_to("/elsewhere")
    check_debug_file(lab, *command)


def test_dwarf_that_dwz_has_moved_to_a_shared_file(lab):
    program, shared = build(lab), lab.folder / "shared.debug"
    tool(lab, "dwz", "-m", shared, "-M", shared, program, build(lab, output="twin"))
    assert Scenes(lab, program).names("inlined") == INLINED


@pytest.mark.parametrize("own, other", [
    (["-Wl,--build-id=none"], ["-Wl,--build-id=none"]), ([WITH_ID], [WITH_ID[:-1] + "0"]),
    ([WITH_ID], [WITH_ID, "-O0"])], ids=["CRC", "build id", "same id, other code"])
def test_a_stale_debug_file_is_ignored(lab, own, other):
    debug_file = lab.folder / "built.debug"
    program = split(lab, build(lab, *own), debug_file)
    split(lab, build(lab, *other, "-DNAP=stale", output="other"), debug_file)
    scenes = Scenes(lab, program, options=["-f", "--function", "built:stale"])
    assert set(scenes.names("inlined")) == {"?"}
    assert scenes.counts() == {"scene": 1} and "matches no function" in scenes.tracer.messages


def test_a_forged_debug_file_cannot_place_a_probe(lab):
    debug_file = lab.folder / "built.debug"
    program = build(lab, WITH_ID)
    start, outer = (int(re.search(pattern, lab.run("objdump", "-t", "-h", program).stdout)[1], 16)
                    for pattern in (r"\.text +\w+ +(\w+)", r"(\w+) .* outer\n"))
    split(lab, program, debug_file)
    tool(lab, "objcopy", f"--add-symbol=forged=.text:{outer - start + 4},function", debug_file)
    scenes = Scenes(lab, program, options=["-f", "--function", "built:forged"])
    assert scenes.names("inlined") == INLINED and scenes.counts() == {"scene": 1}
    assert "not tracing forged, as it is named by a debug file, but" in scenes.tracer.messages


def test_a_debug_file_that_is_overwritten_gives_no_more_names(lab):
    debug_file = lab.folder / "built.debug"
    scenes = Scenes(lab, split(lab, build(lab), debug_file))
    assert scenes.names("inlined") == INLINED
    shutil.copyfile(build(lab, "-O0", output="other"), debug_file)
    assert scenes.names("rust")[:2] == ["nap", "?"]
    scenes.tracer.wait_for("built or its debug file was overwritten")


def test_a_perf_map_in_a_container_is_read_as_it_changes(lab):
    scenes, path = Scenes(lab, *contained(lab)), lab.folder / "root/tmp/perf-1.map"
    assert scenes.generated() == "? (no file)"
    path.write_text(f"{scenes.code:x} 8 first one\n{scenes.code:x} 8 sec")
    os.chown(path, NOBODY, NOBODY)
    assert scenes.generated() == "first one+0x6 (perf map)"
    with path.open("a") as file:
        file.write("ond\n")
    assert scenes.generated() == "second+0x6 (perf map)"
    path.write_text(f"{scenes.code:x} 8 written anew\n" + "1 1 filler\n" * 9)
    assert scenes.generated() == "written anew+0x6 (perf map)"


def test_a_perf_map_must_be_the_processs_own(lab):
    scenes, path = Scenes(lab, *contained(lab)), lab.folder / "root/tmp/perf-1.map"
    real = path.with_name("real")
    real.write_text(f"{scenes.code:x} 8 name\n")
    real.chmod(0o644)
    path.symlink_to("real")
    assert scenes.generated() == "? (no file)", "a link"
    real.replace(path)
    path.chmod(0o600)
    assert scenes.generated() == "? (no file)", "a file that only root can read"
    path.chmod(0o644)
    os.chown(path, NOBODY - 1, 0)
    assert scenes.generated() == "? (no file)", "another user's"
    os.chown(path, 0, 0)
    os.utime(path, (1, 1))
    assert scenes.generated() == "? (no file)", "an earlier process's"
    path.touch()
    assert scenes.generated() == "name+0x6 (perf map)"


def has_ended(pidfd):
    return bool(select.select([pidfd], [], [], TIMEOUT)[0])


@pytest.mark.parametrize("as_root", [True, False])
def test_the_helper_has_no_privileges_and_dies_with_the_tracer(lab, as_root):
    user = [] if as_root else with_capabilities("bpf", "perfmon", "sys_admin")
    scenes = Scenes(lab, *([] if as_root else with_capabilities()), build(lab), prefix=user,
                    binary=lab.shared_binary(), env={"SECRET": "1"})
    assert scenes.names("inlined") == INLINED
    pid = scenes.helper()
    status, proc = process_status(pid), Path(f"/proc/{pid}")
    assert set(status["Uid"].split() + status["Gid"].split()) == {str(NOBODY)}
    assert {int(status[key], 16) for key in ("CapInh", "CapPrm", "CapEff", "CapAmb")} == {0}
    assert (status["Groups"], status["NoNewPrivs"], status["Seccomp"]) == ("", "1", "2")
    assert os.getsid(pid) == pid and b"SECRET" not in (proc / "environ").read_bytes()
    assert (proc / "fd").stat().st_uid == 0, "others of its user could read its memory"
    assert not re.search(r"(cpu time|data size|file size|address space) +unlimited",
                         (proc / "limits").read_text())
    others = [fd for fd in (proc / "fd").iterdir() if fd.name != "0"]
    assert {fd.read_bytes()[:4] if fd.is_file() else fd.readlink() for fd in others} == {b"\x7fELF"}
    pidfd = os.pidfd_open(pid)
    os.kill(pid, signal.SIGSTOP)
    scenes.tracer.send(signal.SIGKILL)
    assert has_ended(pidfd)


def test_a_helper_that_is_killed_is_replaced_and_no_file_is_blamed(lab):
    scenes = Scenes(lab, build(lab))
    scenes.lines("rust")
    os.kill(scenes.helper(), signal.SIGKILL)
    assert scenes.names("inlined") == INLINED
    assert "warning" not in scenes.tracer.stop().messages


def test_the_helper_is_no_target_of_a_trace_of_every_process(lab):
    inside = lab.namespace()
    program = lab.start(*inside, build(lab))
    program.stdout.readline()
    tracer = lab.tracer_in(inside, "-a", "--stacks")
    program.stdin.write(b"inlined\n")
    wait_until(lambda: b"(inlined)" in tracer.file(".json").read_bytes(), "the stack is named")
    tracer.stop().whole(2)


# A unit with a function `named`, and in it a million blocks, each inside the last.
NESTED_BLOCKS = r"""
.section .debug_abbrev
.byte 1, 0x11, 1, 0x11, 1, 0x12, 6, 0, 0
.byte 2, 0x2e, 1, 0x11, 1, 0x12, 6, 0, 0
.byte 3, 0x0b, 1, 0x11, 1, 0x12, 6, 0, 0, 0
.section .debug_info
.long 2f - 1f
1: .short 4; .long 0; .byte 8
.byte 1; .quad {0}; .long 64
.byte 2; .quad {0}; .long 64
.rept 1000000
.byte 3; .quad {0}; .long 64
.endr
2:
"""


def test_dwarf_that_crashes_the_helper_costs_only_inlined_frames(lab):
    program = build(lab, "-g0")
    address = re.search(r"(\w+) t named\n", lab.run("nm", program).stdout)[1]
    (lab.folder / "nested.s").write_text(NESTED_BLOCKS.format(f"0x{address}"))
    tool(lab, "as", "-o", "nested.o", "nested.s")
    for name in ".debug_abbrev", ".debug_info":
        tool(lab, "objcopy", f"--dump-section={name}=section", "nested.o")
        tool(lab, "objcopy", f"--add-section={name}=section", program)
    scenes = Scenes(lab, program)
    assert scenes.names("named") == ["nap", "named", "main"]
    scenes.tracer.wait_for("built: tbpf-symbols crashed; trying without its debug information")


def endless_symbol():
    """Each level names the one within it twice, and the demangler searches them all."""
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    ends = "".join(f"S{digits[i // 36]}{digits[i % 36]}_E" for i in range(1, 70))
    return "_Z1fIDp1AI" + "S0_I" * 69 + "iiE" + ends + "Evv"


def test_a_symbol_that_hangs_the_helper_costs_only_its_file(lab):
    scenes = Scenes(lab, build(lab, f'-DSYMBOL="{endless_symbol()}"'),
                    options=["--function", "built:f*", "--function", "built:outer", "-f"])
    scenes.tracer.wait_for("built: tbpf-symbols took too long, so its C.. and Rust names match")
    scenes.lines("named")
    scenes.tracer.wait_for("built: tbpf-symbols took too long; its frames are now addresses")
    lines = scenes.lines("inlined")
    assert any(re.fullmatch(r"\w*nanosleep\+0x\w+ \(libc.*", line) for line in lines)
    assert any(re.fullmatch(r"0x\w+ \(built\)", line) for line in lines)
    assert scenes.counts() == {"scene": 2, "outer": 1}
