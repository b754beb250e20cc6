"""Starts puppets and tracers in a private folder, and ends them by id."""
import csv
import fcntl
import hashlib
import os
import re
import select
import shutil
import signal
import subprocess
import threading
import time
from collections import namedtuple
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from traces import Trace, parse

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "tests" / "programs"
BUILD = Path(os.environ.get("TRACEBPF_BUILD", ROOT / "build"))
TRACEBPF = BUILD / "tracebpf"
TIMEOUT = int(os.environ.get("TRACEBPF_TEST_TIMEOUT", "30"))
ATTEMPTS = 10
NOBODY = 65534
STATE_TID = 1_000_000_000
NEW_PID_NAMESPACE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
STAMPED = re.compile(r"([\d,]+) of [\d,]+ events were stamped")

# The tests themselves may run under sudo, which the tracer would act on.
for variable in "SUDO_UID", "SUDO_GID", "SUDO_USER", "TRACEBPF_OUTPUT", "TRACEBPF_LOG_LEVEL":
    os.environ.pop(variable, None)

# Under nohup or a shell's &, children would inherit these as ignored, and the tracer honours that.
for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

Answer = namedtuple("Answer", "pid tid result")


def wait_until(condition, what):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        select.select([], [], [], 0.005)
    return result


@contextmanager
def exclusively(path):
    """Keeps the suite's other workers from making the same file or folder meanwhile."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def process_status(pid):
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def is_stopped(pid):
    tasks = list(Path(f"/proc/{pid}/task").iterdir())
    try:
        return all(b") T " in (task / "stat").read_bytes() for task in tasks)
    except (FileNotFoundError, ProcessLookupError):  # A thread has exited since it was listed.
        return False


def children_of(parent):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if int(process_status(entry.name)["PPid"]) == parent:
                found.append(int(entry.name))
        except OSError:
            pass
    return found


def with_capabilities(*names):
    listed = ",".join(["-all"] + [f"+{name}" for name in names])
    return ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups",
            f"--inh-caps={listed}", f"--ambient-caps={listed}"]


class Puppet:
    """Talks to tests/programs/puppet.c."""

    def __init__(self, process):
        self.process = process
        self.pid = self.hear().pid

    def hear(self):
        assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "the puppet is silent"
        line = self.process.stdout.readline()
        assert line, "the puppet has gone"
        return Answer(*map(int, line.split()))

    def tell(self, act):
        self.process.stdin.write(os.fsencode(act) + b"\n")

    def do(self, *acts):
        for act in acts:
            self.tell(act)
            answer = self.hear()
        return answer

    def warm_up(self):
        """Gets a pool under --fast. Acts that fire markers in the same thread do so themselves."""
        self.do("enabled")

    def finish(self):
        self.process.stdin.close()
        return self.process.wait(TIMEOUT)


class Tracer:
    def __init__(self, process, stem):
        self.process = process
        self.pid = process.pid
        self.stem = stem
        self.raw_messages = b""
        self.reader = threading.Thread(target=self.read_messages, daemon=True)
        self.reader.start()

    def read_messages(self):
        for line in self.process.stderr:
            self.raw_messages += line

    @property
    def messages(self):
        return self.raw_messages.decode("utf-8")

    def wait_for(self, pattern):
        def found():
            return re.search(pattern, self.messages, re.MULTILINE)

        wait_until(lambda: found() or not self.reader.is_alive(), f"the tracer says {pattern}")
        assert found(), self.messages
        return self

    def wait_for_attach(self, path):
        """Needs -v."""
        return self.wait_for(re.escape(f"{path}: ") + r"\d sites? .*Success")

    def send(self, number):
        os.kill(self.pid, number)

    def freeze(self):
        self.send(signal.SIGSTOP)
        wait_until(lambda: is_stopped(self.pid), "the tracer stops")

    def wait(self, status=0):
        self.process.wait(TIMEOUT)
        self.reader.join(TIMEOUT)
        assert self.process.returncode == status, self.messages
        return self

    def stop(self):
        self.send(signal.SIGINT)
        return self.wait()

    def file(self, extension):
        return self.stem.with_suffix(extension)

    @cached_property
    def trace(self):
        return Trace(self.file(".json").read_bytes())

    @cached_property
    def stats(self):
        return parse(self.file(".stats").read_bytes())

    @cached_property
    def table(self):
        with self.file(".csv").open(newline="", encoding="utf-8") as lines:
            return {row["name"]: {key: value if key in ("name", "group") else int(value)
                                  for key, value in row.items()} for row in csv.DictReader(lines)}

    @property
    def stamped(self):
        """How many events --fast kept out of the kernel."""
        return int(STAMPED.search(self.messages)[1].replace(",", ""))

    def whole(self, events):
        """Checks that exactly these many markers were recorded, with nothing in doubt."""
        got = {key: self.stats[key] for key in ("events", "lost", "capped", "blind_intervals")}
        assert got == {"events": events, "lost": 0, "capped": 0, "blind_intervals": []}, self.messages
        assert self.trace.is_complete
        return self.trace


class Lab:
    """Programs are private copies, so that no test's probes reach another process."""

    def __init__(self, folder, store=None, fast=False):
        self.folder = folder
        self.store = store
        self.fast = fast
        self.processes = []
        self.tracers = []
        self.runs = 0

    def program(self, name, copy=None):
        path = self.folder / (copy or name)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(BUILD / "programs" / name, path)
        return path

    def compile(self, compiler, *arguments, output="built"):
        built = subprocess.run([compiler, "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/usdt", "-o",
                                self.folder / output, *arguments], capture_output=True, text=True,
                               cwd=SOURCES)
        assert built.returncode == 0, built.stderr
        return self.folder / output

    def compile_once(self, *command, output="built"):
        """For a command that reads nothing of this test's own: gives a copy of its first result."""
        kept = self.store / hashlib.sha256(repr(command).encode()).hexdigest()
        with exclusively(kept):
            if not kept.exists():
                shutil.copy(self.compile(*command, output=output), kept)
        return Path(shutil.copy(kept, self.folder / output))

    def start(self, *command, env=None, **options):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True,
                   **options}
        env = {**({"PUPPET_WARM_UP_MS": str(50 * TIMEOUT)} if self.fast else {}), **(env or {})}
        process = subprocess.Popen([str(word) for word in command], cwd=self.folder, bufsize=0,
                                   env={**os.environ, **env}, **options)
        self.processes.append(process)
        return process

    def run(self, *command, **options):
        process = self.start(*command, stderr=subprocess.PIPE, **options)
        out, err = process.communicate(timeout=TIMEOUT)
        return subprocess.CompletedProcess(command, process.returncode, (out or b"").decode(),
                                           err.decode())

    def puppet(self, *command):
        return Puppet(self.start(*(command or [self.program("puppet")])))

    def puppet_of(self, tracer):
        return Puppet(tracer.process)

    def tracer(self, *arguments, outputs=True, prefix=(), binary=TRACEBPF, **options):
        """Returns once the probes are live."""
        self.runs += 1
        stem = self.folder / f"run{self.runs}"
        files = ["-o", f"{stem}.json", "-o", f"stats:{stem}.stats", "-o", f"{stem}.csv"]
        process = self.start(*prefix, binary, *(files if outputs else []), *["--fast"] * self.fast, *arguments,
                             stderr=subprocess.PIPE, **options)
        return self.follow(process, stem)

    def follow(self, process, stem):
        """Takes a tracer that has been started, and returns once its probes are live."""
        self.tracers.append(Tracer(process, stem))
        return self.tracers[-1].wait_for("^Tracing ")

    def attach(self, *arguments):
        puppet = self.puppet()
        return puppet, self.tracer("-p", puppet.pid, *arguments)

    def launch(self, *arguments, **options):
        tracer = self.tracer(*arguments, "--", self.program("puppet"), **options)
        return Puppet(tracer.process), tracer

    def perform(self, *acts, options=()):
        """Traces the acts from start to finish."""
        puppet, tracer = self.launch(*options)
        puppet.do(*acts)
        puppet.finish()
        return tracer.wait()

    def namespace(self):
        """Returns a prefix that runs a command in a new, shared PID and mount namespace."""
        holder = self.start(*NEW_PID_NAMESPACE, "sh", "-c", "echo; read line")
        holder.stdout.readline()
        (init,) = children_of(holder.pid)
        return ["nsenter", "--target", init, "--pid", "--mount", "--root", f"--wdns={self.folder}"]

    def tracer_in(self, namespace, *arguments):
        tracer = self.tracer(*arguments, prefix=namespace)
        (tracer.pid,) = children_of(tracer.pid)
        return tracer

    def undisturbed(self, name, attempt, ends_all_along=False):
        """Gives the first attempt's tracer in which no span ended in a turn that the kernel hid.

        Some kernels skip the sched_switch that gives a task the CPU, and a span that ends in that
        turn rightly has no times. tests/programs/skipped_turns.c finds such turns of the tasks of
        that name. The times are never looked at, so a fault of the tracer earns no other attempt.
        """
        finder = self.start(self.program("skipped_turns"), name)

        def hidden_turns():
            finder.stdin.write(b"\n")
            line = finder.stdout.readline()
            assert line, "skipped_turns has gone"
            return [tuple(map(int, turn.split(b"-"))) for turn in line.split()]

        def has_an_end(since, until):
            return ends_all_along or any(since <= tracer.trace.origin + span.end <= until for span in tracer.trace.spans
                                         if span.tid < STATE_TID and not span.name.startswith("("))

        for _ in range(ATTEMPTS):
            self.tracers.clear()
            hidden_turns()
            tracer = attempt()
            if not any(has_an_end(*turn) for turn in hidden_turns()):
                break
            print("the kernel skipped a switch")
        finder.stdin.close()
        return tracer

    def shared_binary(self):
        """For other users, who may not be able to reach the build folder."""
        os.chown(self.folder, NOBODY, NOBODY)
        return shutil.copy(TRACEBPF, self.folder / "tracebpf")

    def clean_up(self):
        for process in reversed(self.processes):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            for stream in (process.stdin, process.stdout):
                if stream:
                    stream.close()
