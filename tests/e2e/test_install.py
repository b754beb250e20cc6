"""`make install`, below DESTDIR. tests/install proves the package and the static program."""
import os
import re
import select
import subprocess

import pytest
from harness import BUILD, ROOT, TRACEBPF, wait_until

pytestmark = pytest.mark.host

PROGRAMS = ROOT / "tests" / "install"
PRESETS = sorted(path.stem for path in (ROOT / "loader/probes/presets").iterdir())


def output(*command, **options):
    run = subprocess.run(command, capture_output=True, text=True, **options)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def make(*words, run=output):
    """Without the settings of the make that runs the tests."""
    return run("make", "-C", ROOT, f"BUILD={os.path.relpath(BUILD, ROOT)}", *words,
               env={"PATH": os.environ["PATH"], "MAKEFLAGS": ""})


def install(folder, *settings):
    """Staged and then moved, so that the machine's ldconfig does not run."""
    prefix, stage = folder / "a b&c", folder / "stage"
    make("install", f"DESTDIR={stage}", f"PREFIX={prefix}", *(text.format(prefix) for text in settings))
    return (stage / prefix.relative_to("/")).rename(prefix)


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def test_install_builds_nothing_and_uninstall_leaves_only_what_is_not_ours(tmp_path):
    def times():
        return {path: path.lstat().st_mtime_ns for path in [*BUILD.iterdir(), *BUILD.glob("obj/**/*")]}

    before = times()
    settings = f"DESTDIR={tmp_path}", "PREFIX=/usr", "LIBDIR=/usr/lib64"
    mask = os.umask(0o077)
    try:
        make("install", *settings)
        make("install", *settings)
    finally:
        os.umask(mask)
    assert times() == before
    assert files(tmp_path / "usr") >= {
        "bin/tracebpf", "include/tracebpf.h", "include/tracebpf/trace.h", "lib64/libtracebpf.so.1",
        "lib64/libtracebpf-markers.so", "lib64/libCXLActivityLogger.so", "share/man/man1/tracebpf.1",
        *(f"share/tracebpf/presets/{name}.spans" for name in PRESETS)}
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")} == {0o644, 0o755}
    unfilled = subprocess.run(["grep", "-rIlE", f"@[A-Z]+@|{tmp_path}", tmp_path], capture_output=True)
    assert unfilled.stdout == b""

    (tmp_path / "usr/share/tracebpf/presets/mine.spans").touch()
    make("uninstall", *settings)
    assert files(tmp_path) == {"usr/share/tracebpf/presets/mine.spans"}
    assert list(tmp_path.rglob("*tracebpf*")) == [tmp_path / "usr/share/tracebpf"]


def test_a_relative_prefix_is_refused(lab):
    run = make("install", f"DESTDIR={lab.folder}/", "PREFIX=~/.local", run=lab.run)
    assert run.returncode and "give an absolute path" in run.stderr
    assert not files(lab.folder)


def test_every_command_has_the_users_flags_and_its_own():
    script = make("-nB", "CC=mycc", "CPPFLAGS=-I/mine", "CFLAGS=-Omine", "LDFLAGS=-L/mine", "all",
                  f"{os.path.relpath(BUILD, ROOT)}/tracebpf-static").replace("\\\n", "")
    commands = [set(line.split()) for line in script.splitlines() if " -o " in line]
    (bpf,) = [words for words in commands if "mycc" not in words]
    assert {"bpf", "-I/mine"} <= bpf and "-Omine" not in bpf
    for words in commands:
        wanted = {"-I/mine", "-D_GNU_SOURCE", "-I."} if "-c" in words else {"-L/mine"}
        assert words is bpf or words >= wanted | {"-Omine"}


@pytest.mark.parametrize("libdir", ["lib", "lib/tracebpf", "lib/x86_64-linux-gnu", "elsewhere/lib64"])
def test_inject_finds_its_libraries(lab, libdir):
    prefix = install(lab.folder, "LIBDIR={}/" + libdir).rename(lab.folder / "moved")
    app = lab.compile("gcc", PROGRAMS / "app.c")
    tracer = lab.tracer("--inject", "nvtx,amd", "--", app, binary=prefix / "bin/tracebpf").wait()
    assert {name: row["count"] for name, row in tracer.table.items()} == {"work": 7, "vendor": 11}


def check_programs(lab, folder):
    lab.tracer("-o", "app.tbpf", "--", folder / "app").wait().whole(14)
    assert lab.run(folder / "reader", "app.tbpf").stdout == "7\n"
    assert "libtracebpf" not in output("readelf", "-d", folder / "app")
    assert "[libtracebpf-markers.so.1]" in output("readelf", "-d", folder / "twin")


TWIN = "#include <tracebpf-markers.h>\nint main(void) { return tracebpf_enabled(); }\n"


def test_pkg_config(lab):
    prefix = install(lab.folder)
    env = {**os.environ, "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"}
    (lab.folder / "twin.c").write_text(TWIN)
    for name, source in [("tracebpf", PROGRAMS / "app.c"), ("libtracebpf", PROGRAMS / "reader.c"),
                         ("tracebpf-markers", lab.folder / "twin.c")]:
        flags = output("pkg-config", "--cflags", "--libs", name, env=env)
        output(f"cc {source} -o {source.stem} '-Wl,-rpath,{prefix}/lib' {flags}", shell=True, cwd=lab.folder)
        assert "tracebpf " + output("pkg-config", "--modversion", name, env=env) == output(TRACEBPF, "--version")
    check_programs(lab, lab.folder)


def test_cmake(lab):
    prefix = install(lab.folder).rename(lab.folder / "moved")
    (lab.folder / "twin.c").write_text(TWIN)
    (lab.folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.19)
        project(user C)
        foreach(version 99 0.1...<1.0)
          find_package(tracebpf ${{version}} QUIET)
          if(tracebpf_FOUND)
            message(FATAL_ERROR "found ${{version}}")
          endif()
        endforeach()
        find_package(tracebpf 1.0 REQUIRED)
        find_package(tracebpf REQUIRED)
        add_executable(app {PROGRAMS}/app.c)
        add_executable(reader {PROGRAMS}/reader.c)
        add_executable(twin twin.c)
        target_link_libraries(app tracebpf::tracebpf)
        target_link_libraries(reader tracebpf::libtracebpf)
        target_link_libraries(twin tracebpf::markers)""")
    output("cmake", "-S", lab.folder, "-B", lab.folder / "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", lab.folder / "out")
    check_programs(lab, lab.folder / "out")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    return install(folder).rename(folder / "usr")


class Help:
    def __init__(self):
        self.text = output(TRACEBPF, "--help")
        self.options = set(re.findall(r"^  .{4}(--[\w-]+)", self.text, re.M))
        self.letters = set(re.findall(r"^  (-\w),", self.text, re.M))
        self.subcommands = set(re.findall(r"^  (?:sudo )?tracebpf (\w+)", self.text, re.M))
        self.formats = set(re.findall(r"^  (\w+)", self.text.split("\nFormats")[1], re.M))
        self.columns = set(re.findall(r"\w+", re.search(r"COLUMN +top:(.*)", self.text)[1])) - {"or"}
        assert all(vars(self).values())


def test_the_man_page_is_complete(prefix):
    page = subprocess.run(["man", "--warnings", "-l", prefix / "share/man/man1/tracebpf.1"], text=True,
                          capture_output=True, env={**os.environ, "MANWIDTH": "200", "LC_ALL": "C"})
    assert page.stderr == ""
    parts = re.split(r"^([A-Z][A-Z ]+)\n", page.stdout, flags=re.M)
    sections = dict(zip(parts[1::2], parts[2::2]))

    def terms(section):
        return set(re.findall(r"[\w-]+", " ".join(re.findall(r"^ {5,7}(\S.*)", sections[section], re.M))))

    told = Help()
    assert {term for term in terms("OPTIONS") if term[0] == "-"} == told.options | told.letters
    assert terms("SUBCOMMANDS") >= told.subcommands
    assert terms("FORMATS") >= told.formats
    assert terms("PRESETS") >= set(PRESETS)
    assert "microsecond" in sections["OVERHEAD"]


# Both shells are typed at through a terminal. After Tab, each writes its matches or its line to a file.
START_UP = {
    "bash": """. /usr/share/bash-completion/bash_completion
        . {prefix}/share/bash-completion/completions/tracebpf
        spy() {{ _tracebpf "$@"; printf '%s\\n' "${{COMPREPLY[@]}}" >>{out}/matches; }}
        complete -F spy tracebpf
        bind -x '"\\C-t": echo "$READLINE_LINE" >{out}/part; READLINE_LINE=; mv {out}/part {out}/line'
        bind 'set completion-query-items -1'; bind 'set page-completions off'""",
    "zsh": """fpath=({prefix}/share/zsh/site-functions $fpath); autoload compinit; compinit -uD
        unsetopt auto_list
        compadd() {{
            local -a found
            (( ${{@[(I)-[ODA]]}} )) || {{ builtin compadd -O found "$@"; print -l -- $found >>{out}/matches }}
            builtin compadd "$@"
        }}
        tell() {{ print -r -- $BUFFER >{out}/part; BUFFER=; mv {out}/part {out}/line }}
        zle -N tell; bindkey -e; bindkey '^T' tell""",
}


class Shell:
    def __init__(self, name, prefix, folder):
        self.out = folder / "out"
        self.out.mkdir()
        (folder / "run.tbpf").touch()
        (folder / ".zshrc").write_text(START_UP[name].format(prefix=prefix, out=self.out) + "\nPS1=READY\n")
        self.terminal, far_end = os.openpty()
        self.screen = b""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", name, *(["--rcfile", ".zshrc"] if name == "bash" else ["-d"]), "-i"],
            stdin=far_end, stdout=far_end, stderr=far_end, cwd=folder,
            env={"PATH": f"{prefix}/bin:/usr/bin:/bin", "HOME": str(folder), "TERM": "vt100"})
        os.close(far_end)
        self.wait(lambda: b"READY" in self.screen)

    def wait(self, condition):
        def read():
            while select.select([self.terminal], [], [], 0)[0]:
                self.screen += os.read(self.terminal, 65536)
            return condition()

        wait_until(read, "the shell answers")

    def line(self, typed):
        (self.out / "matches").write_text("")
        (self.out / "line").unlink(missing_ok=True)
        os.write(self.terminal, f"tracebpf {typed}\t\x14".encode())
        self.wait((self.out / "line").exists)
        return (self.out / "line").read_text().removeprefix("tracebpf ").rstrip()

    def matches(self, typed):
        self.line(typed)
        return {word.rstrip(":") for word in (self.out / "matches").read_text().split()}


@pytest.fixture(params=["bash", "zsh"])
def shell(request, prefix, tmp_path):
    shell = Shell(request.param, prefix, tmp_path)
    yield shell
    shell.process.kill()
    shell.process.wait()
    os.close(shell.terminal)


def is_accepted(subcommand, option):
    run = subprocess.run([TRACEBPF, *subcommand.split(), option, "--help", "--help"], capture_output=True)
    return b"unknown option" not in run.stderr


def test_completion_offers_what_each_subcommand_accepts(shell):
    told = Help()
    assert shell.matches("") == told.subcommands
    for subcommand in "", *told.subcommands:
        accepted = {option for option in told.options if is_accepted(subcommand, option)}
        assert shell.matches(f"{subcommand} --") == accepted, subcommand
    assert shell.matches("-o ") >= told.formats
    assert shell.matches("--preset ") >= set(PRESETS)
    assert shell.matches("top --sort ") == told.columns
    assert str(shell.process.pid) in shell.matches("-p ")


def test_completion_of_values(shell):
    for typed, rest in [("rep", "ort"), ("report ru", "n.tbpf"), ("diff a ru", "n.tbpf"),
                        ("-o perfe", "tto:"), ("-o capture:ru", "n.tbpf"), ("--output=fol", "ded:"),
                        ("-x ru", "n.tbpf"), ("--user nobo", "dy"), ("--fast=f", "orce"),
                        ("--fast --sche", "d"), ("top --by pr", "ocess"), ("--inject nvtx,a", "md"),
                        ("--preset=postgres-b", "uffers"), ("-d ru", ""), ("doctor ru", ""),
                        ("-q -- sha256s", "um"), ("top -- cat ru", "n.tbpf")]:
        assert shell.line(typed).rstrip(",") == typed + rest, shell.screen[-500:]


def test_systemd_accepts_the_unit_which_is_not_enabled(lab):
    make("install", f"DESTDIR={lab.folder}/stage", f"PREFIX={lab.folder}/usr")
    prefix = (lab.folder / "stage" / lab.folder.relative_to("/") / "usr").rename(lab.folder / "usr")
    assert files(prefix / "lib/systemd") == {"system/tracebpf@.service"}
    run = lab.run("systemd-analyze", "verify", "--man=no", prefix / "lib/systemd/system/tracebpf@.service")
    assert (run.returncode, [line for line in run.stderr.splitlines() if "tracebpf" in line]) == (0, [])
