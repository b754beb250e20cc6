"""The installed template unit, under a real systemd."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, TIMEOUT, process_status, wait_until
from services import await_metrics

pytestmark = [pytest.mark.guest, pytest.mark.slow, pytest.mark.systemd]

COLLECTED = Path("/var/lib/prometheus/node-exporter")
SHOP = """
[Service]
Type=oneshot
User=nobody
ExecStart=/bin/sh -c "printf 'spans 7\\\\ntimed 3000000000\\\\n' | /opt/shop"
"""


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 0, done.stdout + done.stderr + journal()
    return done.stdout.strip()


def journal():
    return subprocess.run(
        ["journalctl", "-o", "cat", "-u", "tracebpf@*"], capture_output=True, text=True
    ).stdout


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def deploy():
    shutil.copy(BUILD / "programs" / "puppet", "/opt/staged")
    Path("/opt/staged").rename("/opt/shop")


def test_an_instance_traces_its_service_through_restarts_and_an_upgrade():
    metrics = COLLECTED / "shop.prom"
    COLLECTED.mkdir(parents=True)
    shutil.chown(COLLECTED, "nobody")
    deploy()
    write("/etc/systemd/system/shop.service", SHOP)
    settings = Path("/opt/tracebpf/example.conf").read_text()
    write(
        "/etc/tracebpf/shop.conf",
        settings.replace("request>50ms", "timed>2s --cooldown 0 -v")
        .replace("--keep 20", "--keep 2")
        .replace("15s", "1s"),
    )
    run("systemctl", "start", "tracebpf@shop")
    status = process_status(run("systemctl", "show", "-P", "MainPID", "tracebpf@shop"))
    assert not status["Uid"].startswith("0\t") and status["Seccomp"] == "2"

    counted = 0
    for number in 1, 2, 3:
        if number == 3:
            deploy()
            wait_until(
                lambda: re.search("(?s)been replaced.*for all processes", journal()),
                "it has the new file",
            )
        run("systemctl", "restart", "shop")
        # Its first run maps a file that is new to the tracer, so may begin with a blind interval.
        if number == 1:
            now = await_metrics(
                metrics,
                lambda now: now.sum("target_processes") == 0 and now.sum("blind_intervals_total"),
            )
            run("systemctl", "kill", "-s", "USR1", "tracebpf@shop")
            counted = await_metrics(metrics, lambda now: now.sum("dumps_total")).spans("work")
    dumps = await_metrics(
        metrics, lambda now: now.spans("work") == counted + 14 and now.sum("dumps_total") >= 3
    )
    run("systemctl", "stop", "tracebpf@shop")
    assert now.sum("blind_intervals_total") == dumps.sum("blind_intervals_total")
    assert len(list(Path("/var/lib/tracebpf").glob("shop.*.tbpf"))) == 2
    log = journal()
    assert re.search(
        r"(?m)^Dump .* First cause: .* in timed itself, on a CPU: .* in now_ns", log
    ), log
    assert (
        re.findall(
            r"(?m)^tracebpf: (?:warning|error): (?!no unit|.*(?:blind|probes were attached)).*", log
        )
        == []
    ), log
    assert run("systemctl", "show", "-P", "Result", "tracebpf@shop") == "success"


def test_an_instance_needs_no_settings_and_is_ready_once_started():
    run("systemctl", "start", "tracebpf@absent")
    wait_until(lambda: "Tracing unit absent.service" in journal(), "the journal has its line")
    assert run("systemctl", "is-active", "tracebpf@absent") == "active"
    run("systemctl", "stop", "tracebpf@absent")
