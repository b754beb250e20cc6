"""`tracebpf top`, on a pipe and in a tmux of its own."""
import os
import re
import signal
import subprocess
import termios

import pytest
from harness import TIMEOUT, TRACEBPF, children_of, process_status, wait_until

ROW = r"^ *[\d,.]+ +(?:[\d.]+ \w?s +){5}0  "


def top(lab, *arguments):
    process = lab.start(TRACEBPF, "top", *["--fast"] * lab.fast, *arguments, stderr=subprocess.PIPE)
    return lab.follow(process, lab.folder / "top")


@pytest.mark.both_modes
def test_a_pipe_gets_plain_intervals_and_no_file(lab):
    puppet = lab.puppet()
    tracer = top(lab, "-p", puppet.pid, "--interval", "100ms", "--exclude", "step")
    puppet.do("begin 0 stuck%1b[2J", "spans 101")
    seen = b""
    while seen.count(b"stuck") < 2:
        seen += tracer.process.stdout.readline()
    text = (seen + tracer.stop().process.stdout.read()).decode()
    assert re.search(ROW + "work$", text, re.M) and "step" not in text and "\x1b" not in text
    assert re.search(rf"s +{puppet.pid} +{puppet.pid}  stuck\\x1b\[2J$", text, re.M)
    assert [path.name for path in lab.folder.iterdir()] == ["puppet"]


def test_a_span_cut_by_the_attach_is_not_called_lost(lab):
    puppet = lab.puppet()
    puppet.do("scope")
    tracer = top(lab, "-p", puppet.pid, "--interval", "1h", "--sort", "lost")
    puppet.do("leave")
    totals, heading, row = tracer.stop().process.stdout.read().decode().splitlines()[:3]
    assert "0 lost (0 in all)" in totals
    assert (heading.split()[6], row.split()[6]) == ("*cut", "1")


def test_rows_by_process_show_losses_and_files_are_written_on_request(lab):
    puppet = lab.puppet()
    tracer = top(lab, "-p", puppet.pid, "--by", "process", "--interval", "1h", "-o", "stats:-",
                 "--buffer-size", "4K")
    tracer.freeze()
    puppet.do("spans 1009")
    tracer.send(signal.SIGCONT)
    text = tracer.stop().process.stdout.read().decode()
    lost = int(re.search(r'"lost": (\d+)', text)[1])
    assert lost and re.search(rf" {lost:,}  {puppet.pid} puppet$", text, re.M)
    assert f"{lost:,} lost ({lost:,} in all)" in text


@pytest.mark.both_modes
def test_sched_splits_each_row(lab):
    tracer = lab.undisturbed("waiter", lambda: top(
        lab, "--sched", "--interval", "1h", "-o", "top.json", "--", lab.program("waiter"), "spin", "sleep").wait())
    text = tracer.process.stdout.read().decode()
    spin, sleep = (list(map(int, re.search(rf"(\d+) +(\d+) +(\d+)  {name}$", text, re.M).groups()))
                   for name in ("spin", "sleep"))
    assert "cpu% runq% blk%" in text and spin[0] > 0 == spin[2] and sleep[2] > sleep[0]
    assert 99 <= sum(spin) <= 101 and 99 <= sum(sleep) <= 101


def test_a_brief_command_gets_one_interval(lab):
    result = lab.run(TRACEBPF, "top", "--sort", "name", "--interval", "1h", "--",
                     lab.program("puppet"), stdin=subprocess.DEVNULL)
    assert result.returncode == 0 and result.stdout.count("*name") == 1


def test_it_stops_when_its_reader_does(lab):
    tracer = top(lab, "-p", lab.puppet().pid, "--interval", "100ms")
    tracer.process.stdout.close()
    assert "error" not in tracer.wait().messages


@pytest.mark.parametrize("arguments, message", [
    ("--sort speed", "not a column"), ("--by duration", "its own duration"), ("-o -", "standard output"),
    ("--interval 1ms", "at least 100ms"), ("--flight 1s", "unknown option")])
def test_bad_input(lab, arguments, message):
    result = lab.run(TRACEBPF, "top", "-p", lab.puppet().pid, *arguments.split())
    assert result.returncode == 2 and message in result.stderr


class Screen:
    """dash with job control, which unlike bash does not mend the terminal's modes for us."""

    def __init__(self, lab):
        self.command = ["tmux", "-u", "-f", "/dev/null", "-S", lab.folder / "tmux"]
        self.tmux("new-session", "-d", "-x", "100", "-y", "20", "-c", lab.folder,
                  "env", "PS1=ready> ", "dash", "-i")
        self.wait_for("^ready>")
        self.modes = self.read_modes()

    def tmux(self, *arguments):
        return subprocess.run([*self.command, *arguments], check=True, capture_output=True,
                              timeout=TIMEOUT).stdout.decode()

    def ask(self, question):
        return self.tmux("display-message", "-p", question).strip()

    def read_modes(self):
        terminal = os.open(self.ask("#{pane_tty}"), os.O_RDONLY | os.O_NOCTTY)
        try:
            return termios.tcgetattr(terminal)
        finally:
            os.close(terminal)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.tmux("capture-pane", "-p"), re.M),
                          f"the screen shows {pattern}").string

    def top(self, arguments):
        self.press(f"{TRACEBPF} top --interval 200ms {arguments}", "Enter")
        self.wait_for("^At .*\n.*total")
        (pid,) = children_of(int(self.ask("#{pane_pid}")))
        return pid

    def wait_until_restored(self):
        self.wait_for(r"^ready>\s*\Z")
        assert self.ask("#{alternate_on} #{cursor_flag} #{wrap_flag}") == "0 1 1"
        assert self.read_modes() == self.modes


@pytest.fixture
def screen(lab):
    screen = Screen(lab)
    yield screen
    screen.tmux("kill-server")


@pytest.mark.host
def test_keys_a_resize_and_hostile_names(lab, screen):
    puppet = lab.puppet()
    screen.top(f"-p {puppet.pid}")
    puppet.do("begin 0 %1b]2;title%07%1b[?1049l" + "%e6%97%a5" * 60)
    shown = screen.wait_for(r"\\x1b\]2;title\\x07\\x1b\[\?1049l日")
    assert shown.count("\n") == 20 and shown.startswith("At ") and screen.ask("#{alternate_on}") == "1"
    screen.press(">")
    screen.wait_for(r"total +\*self")
    screen.press("Left", "Left", "r", "p")
    screen.wait_for(r"\^rate .* process")
    screen.press("p")
    wait_until(lambda: puppet.do("spans 3") and
               re.search(ROW + "work$", screen.tmux("capture-pane", "-p"), re.M), "a row shows")
    for width, height in (10, 2), (1, 1), (60, 8):
        screen.tmux("resize-window", "-x", str(width), "-y", str(height))
    screen.wait_for(r"\AAt .*\n(.*\n){6}q quit")
    screen.tmux("resize-window", "-x", "100", "-y", "40")
    screen.wait_for(r"\AAt .*\n(.*\n){38}q quit")
    screen.press("q")
    screen.wait_until_restored()
    screen.wait_for("^work +[1-9]")


@pytest.mark.host
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_restores_the_terminal(lab, screen, number):
    os.kill(screen.top(f"-p {lab.puppet().pid}"), number)
    screen.wait_until_restored()


@pytest.mark.host
def test_a_suspend_restores_the_terminal_and_warnings_are_kept(lab, screen):
    puppet = lab.puppet()
    pid = screen.top(f"-p {puppet.pid} --buffer-size 4K")
    screen.press("C-z")
    screen.wait_until_restored()
    assert process_status(pid)["State"].startswith("T")
    puppet.do("spans 1009")
    screen.press("fg", "Enter")
    screen.wait_for("warning: the ring .*\nq quit")
    puppet.finish()
    screen.wait_until_restored()
    assert "warning: the ring" in screen.tmux("capture-pane", "-p", "-S", "-50")


@pytest.mark.host
def test_q_interrupts_a_launched_command_which_gets_no_keys(lab, screen):
    screen.top(f"-- sh -c '{lab.program('puppet')} >/dev/null; exec sleep 600'")
    screen.press("q")
    screen.wait_until_restored()
    screen.press("echo status $?", "Enter")
    screen.wait_for("^status 130")
