"""The manual itself: its commands run, its code compiles, its links lead somewhere, and it names every option."""
import gzip
import json
import os
import re
import shutil
import signal
import subprocess
from collections import namedtuple

import pytest
from harness import BUILD, TIMEOUT, ROOT, SOURCES, TRACEBPF, Tracer
from otlp import Receiver, encoded_spans
from test_inject import vendors  # noqa: F401 (a fixture)
from test_presets import own_postgres  # noqa: F401 (a fixture)

pytestmark = pytest.mark.host

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
REQUESTS = 3
ATTACHED = "__BPFTRACE_NOTIFY_PROBES_ATTACHED"

# By how the command or the block starts. Any other example must run.
NOT_RUN = {
    "make demo": "installs packages; `make test-install` runs it in a fresh root",
    "make test": "runs this test; `make test-install` runs it in a fresh root",
    "make bench": "takes minutes, on an idle machine",
    "sudo tracebpf -p PID[,PID...] [-f]": "a synopsis",
    "sudo tracebpf --preset hotspot": "needs a private JVM, which test_presets.py sets up",
    "sudo tracebpf --fast -o calls.tbpf -- python3.13": "needs a newer Python; test_python.py runs the like",
    "[dependencies]": "test_rust.py has the like",
    "fn parse(": "test_rust.py runs it",
    "use tracing_subscriber": "likewise",
    "defer Begin(": "a line of the example that test_go.py runs",
    "tools/perfetto-sql --check": "needs Perfetto's importer; `make test-viewers` runs it",
    "cc app.c -o app $(pkg-config": "needs an installation, which test_install.py makes",
    "find_package(tracebpf": "needs an installation, which test_install.py makes",
    "sudo tracebpf --unit shop.service": "would trace the machine's own unit; test_keep.py and test_services.py run its parts",
    "sudo systemctl enable": "needs systemd; `make test-systemd` runs it",
    "journalctl": "likewise",
    "sudo tracebpf explain /var/lib": "likewise",
    "histogram_quantile(": "PromQL; test_metrics.py gives the like to Prometheus",
    "scp build/tracebpf-static": "needs another host",
    "ssh -t server": "needs another host",
    "BEGIN;": "test_guide.py runs these, with the guide's commands",
    "SELECT resize.args.width": "test_explain.py gives it to DuckDB",
}

# These demos serve for seconds more, so they are stopped once they have shown what their page says.
STOP_AT = {"--fault stall": r"^Wrote trace\.1\.json", "--fault hang": r"^ +[\d.]+ s +\d+ +\d+ +load\b"}

Command = namedtuple("Command", "line shown")


def is_listed(example):
    return example.startswith(tuple(NOT_RUN))


def blocks(page, *languages):
    return [body for language, body in FENCED.findall(PAGES[page].read_text())
            if language in languages and not is_listed(body)]


def commands(page):
    """Each with the output that the page shows for it."""
    found = []
    for language, body in FENCED.findall(PAGES[page].read_text()):
        if language == "sh":
            found += [(line, "") for line in body.replace("\\\n", "").splitlines()]
        elif language == "console":
            found += [part.partition("\n")[::2] for part in re.split(r"(?m)^\$ ", body)]
    found = [Command(re.sub(r"(^|\s+)#.*", "", line), shown) for line, shown in found]
    return [command for command in found if command.line and not is_listed(command.line)]


def examples(*languages):
    return [pytest.param(body, id=page) for page in PAGES for body in blocks(page, *languages)]


def readme_program():
    return (SOURCES / "manual.c").read_text() + blocks("README.md", "c")[0]


def table_of(output):
    """The headings and the names of a summary or a diff. Whether overhead has a column depends on the machine."""
    table = re.search(r"(?m)^(name +count.*)\n((?:\S.*\n)+)", output.split("Slowest spans:")[0])
    return table and (table[1].replace(" overhead", "").split(), {row.split("  ")[0] for row in table[2].splitlines()} - {"..."})


class Reader:
    """Follows one page, in a folder laid out like a built checkout, with private copies of all that is traced."""

    def __init__(self, lab, request, page):
        self.lab, self.request, self.page = lab, request, page
        self.exported = {}
        self.background = None
        self.receiver = None
        build = lab.folder / "build"
        shutil.copytree(BUILD / "include", build / "include")
        for path in TRACEBPF, BUILD / "demo", *BUILD.glob("lib*.so*"):
            shutil.copy(path, build)
        shutil.copy("/usr/bin/python3", build)
        (lab.folder / "usdt").symlink_to(ROOT / "usdt")
        self.env = {"PATH": f"{build}:{os.environ['PATH']}", ATTACHED: "1"}
        self.write("app.c", readme_program())

    def write(self, name, text):
        (self.lab.folder / name).write_text(text)

    def succeed(self, *command):
        done = self.lab.run(*command)
        assert done.returncode == 0, done.stderr

    def provide(self, line):
        """What a page takes the reader to have already."""
        folder = self.lab.folder
        if re.search(r"\./app|\./server| -p |\.tbpf|program\.c", line) and not (folder / "server").exists():
            shutil.copy(self.lab.compile("cc", folder / "app.c", output="app"), folder / "server")
        for name in re.findall(r"(?<!-o) (\w+\.tbpf)(?!=)", line) + ["trace.tbpf"] * ("program.c" in line):
            if not (folder / name).exists():
                tracer = self.lab.tracer("-o", name, "--", "./app")
                self.serve(tracer.process)
                tracer.process.stdin.close()
                tracer.wait()
        if "program.c" in line:
            self.write("program.c", blocks(self.page, "c")[0])
        if "train.py" in line:
            self.write("train.py", blocks(self.page, "python")[0])
            (folder / "build" / "python").symlink_to(self.request.getfixturevalue("vendors") / "bin" / "python")
        if "fetch.py" in line:
            self.write("fetch.py", blocks(self.page, "python")[0])
            shutil.copytree(BUILD / "python" / "tracebpf", folder / "tracebpf")
        if "job.py" in line:
            self.write("job.py", "import gc\ngc.collect()\n")
        if "./shop" in line:
            self.lab.compile("g++", "-O2", "calls.cpp", "-pthread", output="shop")
        if "build.json.gz" in line:
            event = {"ph": "X", "name": "Optimize", "pid": 1, "tid": 1, "ts": 1, "dur": 5}
            (folder / "build.json.gz").write_bytes(gzip.compress(json.dumps([event]).encode()))
        if line.startswith("uftrace"):
            profiled = self.lab.compile("cc", "-pg", folder / "app.c")
            self.succeed("uftrace", "record", "--no-event", profiled)

    def localise(self, line):
        """Every URL becomes that of our own receiver."""
        if "://" in line and not self.receiver:
            self.receiver = Receiver().start()
            self.request.addfinalizer(self.receiver.stop)
        assert not re.search(r" (-a|--all|-x|--file)\b", line), "this would trace other processes"
        line = re.sub(r"\w+://\S+", lambda _: f"http://{self.receiver.address}", line)
        return line.replace("/usr/bin/python3", "build/python3")

    def serve(self, process):
        for _ in range(REQUESTS):
            process.stdin.write(b"\n")
            assert process.stdout.readline()

    def target(self, line):
        """A running process for the command, what gives it work, and a span that must then be reported."""
        if "--preset postgres" in line:
            server = self.request.getfixturevalue("own_postgres")
            return server.pid, lambda: server.sql("select 1"), r"query \[postgresql\] +1 "
        if "python:" in line:
            code = "import gc, sys\ngc.disable()\nfor _ in sys.stdin: print(gc.collect(), flush=True)"
            process, row = self.lab.start("build/python3", "-S", "-c", code), r"gc \[python\]"
        else:
            process, row = self.background if "$!" in line else self.lab.start("./app"), "parse"
        self.serve(process)
        return process.pid, lambda: self.serve(process), rf"{row}(\]:)? +{REQUESTS}\b"

    def attach(self, line, placeholder):
        pid, work, expected = self.target(line)
        process = self.lab.start("sh", "-c", "exec " + line.replace(placeholder, str(pid)), env=self.env,
                                 stderr=subprocess.PIPE)
        tracer = Tracer(process, None).wait_for(f"^Tracing |{ATTACHED}")
        work()
        if "--trigger" in line:
            tracer.wait_for(r"^Wrote trace\.1\.json")
            (self.lab.folder / "trace.1.json").unlink()
        tracer.send(signal.SIGINT)
        output = process.stdout.read().decode() + tracer.wait().messages
        assert re.search(expected, output), output
        return output

    def interrupt(self, line, pattern):
        process = self.lab.start("sh", "-c", f"exec {line} >&2", env=self.env, stderr=subprocess.PIPE)
        tracer = Tracer(process, None).wait_for(pattern)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(TIMEOUT) in (0, 128 + signal.SIGINT), tracer.messages

    def run(self, line):
        process = self.lab.start("sh", "-c", line, env=self.env, stderr=subprocess.STDOUT)
        output = process.communicate(b"\n" * REQUESTS, timeout=TIMEOUT)[0].decode()
        # A busy machine decides whether the regression stands out from the noise.
        assert process.returncode in ((0, 3) if "--fail-above" in line else (0,)), f"{line}\n{output}"
        return output

    def follow(self, line, shown):
        self.provide(line)
        # The tests are root already. Like sudo, this passes on no exported variable.
        line = self.localise(line.removeprefix("sudo "))
        if exported := re.fullmatch(r"export (\w+)=(.*)", line):
            self.exported[exported[1]] = exported[2].replace("$PWD", str(self.lab.folder))
        elif line.endswith(" &"):
            self.background = self.lab.start(*line.split()[:-1], env=self.exported)
        elif pid := re.search(r' -p ("\$\(.*\)"|\S+)', line):
            self.check(line, shown, self.attach(line, pid[1]))
        elif patterns := [pattern for fault, pattern in STOP_AT.items() if fault in line]:
            self.interrupt(line, patterns[0])
        else:
            self.check(line, shown, self.run(line))

    def check(self, line, shown, output):
        for name in re.findall(r"-o (?:\w+:)?([\w.]+\.\w+)", line):
            assert (self.lab.folder / name).stat().st_size, line
        if promised := table_of(shown):
            headings, names = table_of(output) or (None, None)
            assert headings == promised[0] and names >= promised[1], output
        for hint in re.findall(r"(?m)^  pair: .*", shown):
            assert hint in output
        if "://" in line:
            assert len(encoded_spans(self.receiver.received)) >= 2 * REQUESTS
            self.receiver.requests.clear()
        if "fetch.py" in line:
            assert re.search(r"(?m)^fetch +2 ", output) and re.search(r"(?m)^parse +2 ", output)
        if "program.c" in line:
            assert self.run("./a.out").count("parse took") == REQUESTS


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page) and page != "guide.md"])
def test_commands(lab, request, page):
    reader = Reader(lab, request, page)
    for command in commands(page):
        reader.follow(*command)


@pytest.mark.parametrize("code", examples("c"))
def test_c(lab, code):
    """A whole program is only compiled here, as its page's commands run it. A fragment is traced too."""
    source = lab.folder / "example.c"
    if "#include" in code:
        source.write_text(code if "main(" in code else (SOURCES / "manual.c").read_text() + code)
        lab.compile("cc", "-c", f"-I{BUILD}/include", source)
        return
    headers = "stdlib.h", "string.h", "unistd.h", "sys/sdt.h" if "DTRACE" in code else "tracebpf.h"
    source.write_text("".join(f"#include <{name}>\n" for name in headers) +
                      f"char *image;\nint main(void)\n{{\n{code}}}\n")
    tracer = lab.tracer("--", lab.compile("cc", source)).wait()
    tracer.whole(len(re.findall(r"TRACEBPF_|DTRACE_", code)))
    assert set(tracer.table) == set(re.findall(r'(?:BEGIN\w*\(|begin, )"(\w+)"', code))


@pytest.mark.parametrize("specs", examples("spec"))
def test_specs_parse(lab, specs):
    (lab.folder / "specs").write_text(specs)
    lab.tracer("--preset", "./specs", "--", shutil.copy(BUILD / "demo", lab.folder)).wait()


@pytest.mark.parametrize("text", examples("json"))
def test_json_parses(text):
    assert json.loads(text)


def test_no_example_escapes():
    """A block with no language holds output or a diagram."""
    run_above = blocks("python.md", "python")[:1] + blocks("inject.md", "python")[:1]
    for page, path in PAGES.items():
        for language, body in FENCED.findall(path.read_text()):
            if not language:
                assert not re.search(r"(?m)^(\$|sudo|make|cc|(build/)?tracebpf) ", body), f"{page}: mark as sh:\n{body}"
            elif language not in ("sh", "console", "c", "spec", "json", "mermaid"):
                assert body in run_above or is_listed(body), f"{page}: run this, or list it in NOT_RUN:\n{body}"


def prose(path):
    return FENCED.sub("", path.read_text())


def links(path):
    """The relative ones, as a file and an anchor."""
    targets = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(path))
    return [((path.parent / file).resolve() if file else path, anchor) for file, anchor in targets]


def anchors(path):
    """As GitHub makes them."""
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"(?m)^#+ (.*)", prose(path))}


def test_links_resolve():
    broken = [f"{page}: {file.name}#{anchor}" for page, path in PAGES.items() for file, anchor in links(path)
              if not file.exists() or anchor and anchor not in anchors(file)]
    assert not broken, "\n".join(broken)


def test_readme_lists_every_page():
    assert set(PAGES) - {file.name for file, _ in links(PAGES["README.md"])} == {"README.md"}


def test_every_option_is_documented():
    def options(text):
        return set(re.findall(r"(?<![\w-])(?:--[a-z][a-z-]*|-[a-z]\b)", text))

    offered = options(subprocess.run([TRACEBPF, "--help"], capture_output=True, text=True, check=True).stdout)
    page = PAGES["command-line.md"]
    pages = {page} | {file for file, _ in links(page) if file.suffix == ".md"}
    assert {"-p", "--fast", "--version"} <= offered
    assert offered - options("".join(path.read_text() for path in pages)) == set()


def test_every_macro_is_documented():
    macros = set(re.findall(r"#define (TRACEBPF_\w*[A-Z])\(", (ROOT / "usdt" / "tracebpf.h").read_text()))
    assert macros and macros == set(re.findall(r"`(TRACEBPF_\w+)\(", prose(PAGES["markers.md"])))
