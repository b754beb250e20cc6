"""Child processes, with a deadline on every wait."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

TIMEOUT = 120.0
GRACE = 5.0
WATCH_INTERVAL = 0.001

Word = str | int | Path


class Failure(Exception):
    """A measurement that cannot be trusted."""


def check_count(what: str, counted: int, expected: int) -> None:
    if counted != expected:
        raise Failure(f"{what}: counted {counted:,}, expected {expected:,}")


class Child:
    """Reads the child's two output streams as one, and stops it on leaving a `with` block."""

    def __init__(self, *command: Word) -> None:
        self.command = [str(word) for word in command]
        self.output = b""
        self.cpu_seconds = 0.0
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            self.command, bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._pipe = self._process.stdin, self._process.stdout
        self.pid = self._process.pid
        self._exit = os.pidfd_open(self.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._input.close()
        self._process.terminate()
        try:
            self._process.wait(GRACE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._pipe.close()
        os.close(self._exit)

    def failure(self, problem: str) -> Failure:
        tail = self.output[-2000:].decode(errors="replace")
        return Failure(f"`{' '.join(self.command)}` {problem}\n{tail}")

    def _read(self, timeout: float) -> bool:
        """Takes in some output. False once the child has exited and all of it is read."""
        sources = [self._exit] if self._pipe.closed else [self._exit, self._pipe.fileno()]
        ready = select.select(sources, [], [], max(timeout, 0))[0]
        if ready == [self._exit]:
            return False
        if ready:
            chunk = self._pipe.read(1 << 16)
            self.output += chunk
            if not chunk:
                self._pipe.close()
        return True

    def expect(self, prefix: str, skipping: int = 0) -> str:
        """Waits for a line that starts with `prefix`, and gives the rest of it."""
        deadline = time.monotonic() + TIMEOUT
        while True:
            lines = self.output.decode(errors="replace").split("\n")[:-1]
            found = [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]
            if len(found) > skipping:
                return found[skipping]
            left = deadline - time.monotonic()
            if left < 0 or not self._read(left):
                raise self.failure(f"never printed {prefix!r}")

    def idle(self, seconds: float) -> None:
        """Lets that time pass, and takes in its output meanwhile."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if not self._read(left):
                raise self.failure("exited early")

    def send_line(self) -> None:
        self._input.write(b"\n")

    def wait_until_asleep(self) -> None:
        deadline = time.monotonic() + TIMEOUT
        while "State:\tS" not in Path(f"/proc/{self.pid}/status").read_text():
            if time.monotonic() > deadline or not self._read(WATCH_INTERVAL):
                raise self.failure("never went to sleep")

    def interrupt(self) -> None:
        signal.pidfd_send_signal(self._exit, signal.SIGINT)

    def finish(self, watch: Callable[[], None] | None = None) -> str:
        """Closes its input and waits for it to succeed, calling `watch` often meanwhile."""
        self._input.close()
        deadline = time.monotonic() + TIMEOUT
        while self._read(WATCH_INTERVAL if watch else deadline - time.monotonic()):
            if time.monotonic() > deadline:
                raise self.failure("did not exit")
            if watch:
                watch()
        _, status, usage = os.wait4(self.pid, 0)
        self._process.returncode = os.waitstatus_to_exitcode(status)
        self.cpu_seconds = usage.ru_utime + usage.ru_stime
        if status:
            raise self.failure(f"exited with {self._process.returncode}")
        return self.output.decode(errors="replace")


def output_of(*command: Word) -> str:
    with Child(*command) as child:
        return child.finish()
