"""-o FILE.prom, judged by Prometheus's own programs."""

import json
import os
import signal
import socket
import stat
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
from harness import BUILD, NOBODY, TRACEBPF, wait_until
from services import Metrics, await_metrics

pytestmark = pytest.mark.host

PROGRAMS = BUILD / "prometheus" / "usr" / "bin"
OFTEN = ["--interval", "100ms"]
ODD_NAME = 'a "b" \\ {c}, ü'


def check_with_promtool(lab, path):
    with path.open("rb") as file:
        checked = lab.run(PROGRAMS / "promtool", "check", "metrics", stdin=file)
    assert (checked.returncode, checked.stderr) == (0, "")


def two_free_addresses():
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in (one, other)]


@pytest.mark.both_modes
def test_the_file_follows_a_live_trace(lab):
    path = lab.folder / "shop.prom"
    puppet, tracer = lab.attach("-o", path, *OFTEN, "--by", "process,le", "-o", "t.tbpf")
    puppet.do(
        "spans 101", "controls 1", f"begin 0 {ODD_NAME}", "end", "begin 0 open", "argument 7 le"
    )
    with path.open() as held:
        before = Metrics(held.read())
        during = await_metrics(path, lambda now: now.spans(ODD_NAME) and now.sum("open_spans") == 1)
        wait_until(lambda: os.fstat(held.fileno()).st_nlink == 0, "the file is replaced")
    assert during.spans("work", group="Default", process="puppet", tracer="shop") == 101
    assert during.sum("open_spans", name="open") == during.sum("target_processes") == 1
    assert during.sum("tracer_cpu_seconds_total") > 0 and during.sum("tracer_memory_bytes") > 0
    assert stat.S_IMODE(path.stat().st_mode) == 0o644
    check_with_promtool(lab, path)
    assert "another tracebpf" in lab.run(TRACEBPF, "-p", puppet.pid, "-o", path).stderr
    puppet.do("end")
    tracer.stop()
    after = Metrics(path.read_text())
    assert after.spans("open", arg_le="7") == 1 and after.sum("open_spans") == 0
    assert after.sum("events_total") == tracer.stats["events"]
    assert all(
        after.samples[key] >= value
        for old in (before, during)
        for key, value in old.samples.items()
        if key[0].endswith(("_total", "_bucket", "_sum", "_count"))
    )
    assert sorted(file.name for file in lab.folder.glob("*prom*")) == ["shop.prom"]
    assert lab.run(TRACEBPF, "report", "t.tbpf", "-o", "saved.prom").returncode == 0
    saved = Metrics((lab.folder / "saved.prom").read_text())
    assert saved.sum("span_duration_seconds_sum") == pytest.approx(
        after.sum("span_duration_seconds_sum")
    )
    check_with_promtool(lab, lab.folder / "saved.prom")


def test_losses_are_counted(lab):
    path = lab.folder / "m.prom"
    puppet, tracer = lab.attach("-o", path, *OFTEN, "--buffer-size", "4K")
    tracer.freeze()
    puppet.do("spans 1000")
    tracer.send(signal.SIGCONT)
    metrics = await_metrics(
        path, lambda now: now.sum("events_total") + now.sum("events_lost_total") == 4000
    )
    assert metrics.sum("events_lost_total") == tracer.stop().stats["lost"] > 0


def test_two_tracers_reach_prometheus_through_one_node_exporter(lab):
    exporter, server = two_free_addresses()
    (lab.folder / "prometheus.yml").write_text(
        json.dumps(
            {
                "scrape_configs": [
                    {
                        "job_name": "node",
                        "scrape_interval": "200ms",
                        "static_configs": [{"targets": [exporter]}],
                    }
                ]
            }
        )
    )
    (lab.folder / "collected").mkdir(0o755)
    with (lab.folder / "log").open("w") as log:
        lab.start(
            PROGRAMS / "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={server}",
            stderr=log,
        )
        with (PROGRAMS / "prometheus-node-exporter").open("rb") as program:
            lab.start(
                f"/proc/self/fd/{program.fileno()}",
                "--collector.disable-defaults",
                "--collector.textfile",
                "--collector.textfile.directory=collected",
                f"--web.listen-address={exporter}",
                stderr=log,
                user=NOBODY,
                pass_fds=[program.fileno()],
            )
    for name, spans in ("shop", 3), ("cart", 5):
        puppet = lab.puppet()
        lab.tracer("-p", puppet.pid, "-o", f"collected/{name}.prom", *OFTEN, outputs=False)
        puppet.do(f"spans {spans}", f"begin 0 {ODD_NAME}", "end", "timed 30000000")

    def ask(query, label):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(
                f"http://{server}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
            ) as answer:
                return {
                    one["metric"].get(label): float(one["value"][1])
                    for one in json.load(answer)["data"]["result"]
                }
        except OSError:  # It has yet to listen.
            return {}

    count = "tracebpf_span_duration_seconds_count"
    wait_until(
        lambda: ask(f"sum by (name) ({count})", "name").get("timed") == 2,
        "Prometheus has all spans",
    )
    assert ask(f'{count}{{name="work"}}', "tracer") == {"shop": 3, "cart": 5}
    assert ask(f"sum by (name) ({count})", "name")[ODD_NAME] == 2
    median = (
        'histogram_quantile(0.5, sum by (le) (tracebpf_span_duration_seconds_bucket{name="timed"}))'
    )
    assert ask(median, "name")[None] > 0.025
    assert ask("node_textfile_scrape_error", "job") == {"node": 0}
    assert (
        not list(lab.folder.glob("trace.*"))
        and "error gathering" not in Path(lab.folder / "log").read_text()
    )
