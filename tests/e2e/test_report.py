"""tracebpf report: a capture gives what the live run gave, and bad input is explained."""
import gzip
import io
import os
import pty
import re
import select
import shutil
import signal
import subprocess
import zlib
from itertools import zip_longest

import pytest
from captures import BEGIN, END, chunks_of, events_of
from harness import TIMEOUT, ROOT, TRACEBPF, wait_until, with_capabilities
from protobuf import take_field
from traces import Trace, parse, work

pytestmark = pytest.mark.host

VERSION_1 = ROOT / "tests" / "data" / "version1.tbpf"


def every_format(stem):
    listing = subprocess.run([TRACEBPF, "--help"], capture_output=True, text=True).stdout
    names = re.findall(r"^  (\w+) ", listing.partition("\nFormats")[2], re.MULTILINE)
    assert {"capture", "chrome", "summary"} <= set(names)
    return [word for name in names for word in ("-o", f"{name}:{stem}.{name}")]


def report(lab, *arguments, status=0, **options):
    done = lab.run(TRACEBPF, "report", *arguments, **options)
    assert done.returncode == status, done.stderr
    return done


def stats_of(lab, *arguments, **options):
    done = report(lab, *arguments, "-o", "stats:-", **options)
    return parse(done.stdout.encode()), done.stderr


def content(path):
    """Perfetto packets are compressed in batches, which end wherever a live run happened to flush."""
    rest, packets = path.read_bytes(), []
    if path.suffix == ".prometheus":  # Without what only a live tracer knows.
        rest = re.sub(rb'(?m)^.*tracebpf_(\w*open_span|target_|tracer_).*\n', b"", rest)
        return re.sub(rb',tracer="[^"]*"|\{tracer="[^"]*"\}', b"", rest)
    if path.suffix != ".perfetto":
        return rest
    while rest:
        _, packet, rest = take_field(rest)
        is_compressed = packet.startswith(b"\x92\x03")
        packets.append(zlib.decompress(take_field(packet)[1]) if is_compressed else packet)
    return b"".join(packets)


def first_difference(one, other):
    """pytest would take minutes to compare large files for its message."""
    pairs = zip_longest(content(one).split(b"\n"), content(other).split(b"\n"))
    return next(((one.name, number, *pair) for number, pair in enumerate(pairs) if pair[0] != pair[1]), None)


def check_same_as_live(lab, *filters):
    report(lab, "live.capture", *filters, *every_format("later"))
    for live in lab.folder.glob("live.*"):
        if live.suffix != ".capture":
            assert first_difference(live.with_stem("later"), live) is None
    report(lab, "later.capture", *filters, "-o", "again.json")
    assert first_difference(lab.folder / "again.json", lab.folder / "live.chrome") is None
    return parse((lab.folder / "live.stats").read_bytes())


def capture(lab, *acts, options=()):
    puppet, tracer = lab.launch("-o", "run.tbpf", *options, outputs=False)
    puppet.do(*acts)
    puppet.finish()
    tracer.wait()
    return lab.folder / "run.tbpf"


@pytest.mark.parametrize("live_only, filters", [
    ([], []), (["--memory"], []), (["--start-paused"], []),
    ([], ["--exclude", "step", "--depth", "2", "--min-duration", "2us"])])
def test_a_report_equals_the_live_one(lab, live_only, filters):
    puppet, tracer = lab.launch(*every_format("live"), *live_only, *filters, outputs=False)
    puppet.do("spans 2", "resume", "every", "begin 0 open", "pause", "spans 3", "resume",
              "threads 3 2003", "fork", "rename child", "spans 5", "exit 0", "async_begin 1")
    puppet.finish()
    assert "read it with `tracebpf report`" in tracer.wait().messages
    stats = check_same_as_live(lab, *filters)
    assert (stats["processes"], stats["stop_reason"]) == (2, "exit") and stats["events"] > 24000
    assert (lab.folder / "live.capture").stat().st_size < 16 * stats["events"]


def test_losses_are_replayed_and_warned_of(lab):
    puppet = lab.puppet()
    tracer = lab.tracer("-p", puppet.pid, "--buffer-size", "4K", *every_format("live"), outputs=False)
    puppet.do("begin 0 first", "async_begin 1")
    tracer.freeze()
    puppet.do("spans 1009")
    tracer.send(signal.SIGCONT)
    puppet.do("end", "async_end 1", "spans 3")
    tracer.stop()
    lost = check_same_as_live(lab)["lost"]
    assert lost and f"{lost:,} events lost" in report(lab, "live.capture", "-q", "-o", "a.csv").stderr
    shown = report(lab, "live.capture")
    assert f"{lost:,} events lost" in shown.stdout and shown.stderr == ""


def test_a_capture_is_not_filtered(lab):
    stats, _ = stats_of(lab, capture(lab, "spans 7", options=["--only", "work"]))
    assert (stats["spans"], stats["filtered"]) == (14, 0)


def test_a_user_without_privileges_reads_version_1(lab):
    shutil.copy(VERSION_1, lab.folder)
    done = lab.run(*with_capabilities(), lab.shared_binary(), "report", VERSION_1.name, "-o", "a.csv")
    assert done.returncode == 0 and "Wrote a.csv" in done.stderr
    rows = [line.split(",")[:5] for line in (lab.folder / "a.csv").read_text().splitlines()[1:]]
    assert rows == [["outer", "net", "1", "7000", "4000"], ["job", "Default", "1", "5000", "5000"],
                    ["inner", "Default", "1", "3000", "3000"], ["late", "Default", "1", "500", "500"]]


def test_standard_input_and_gzip(lab):
    (lab.folder / "a.tbpf.gz").write_bytes(gzip.compress(VERSION_1.read_bytes()))
    report(lab, VERSION_1, "-o", "b.tbpf.gz")
    expected = report(lab, VERSION_1).stdout.replace(str(VERSION_1), "-")
    assert "4 spans from 19 events" in expected
    for name in ("a.tbpf.gz", "b.tbpf.gz"):
        assert report(lab, "-", stdin=lab.start("cat", name).stdout).stdout == expected


@pytest.mark.parametrize("options, names", [
    (["-p", "70"], {"outer", "inner", "job", "late"}), (["-p", "5,6"], set()),
    (["--from", "8500ns"], {"late"}), (["--from", "0", "--to", "1500ns"], {"outer", "job"})])
def test_a_part_of_a_trace(lab, options, names):
    done = report(lab, VERSION_1, *options, "-o", "csv:-")
    assert {line.split(",")[0] for line in done.stdout.splitlines()[1:]} == names
    assert ("no span is left" in done.stderr) == (not names)


def markers_in(path):
    return sum(kind in (BEGIN, END) for kind, _, _ in events_of(path.read_bytes()))


def test_a_killed_tracer_keeps_what_an_idle_flush_wrote(lab):
    puppet = lab.puppet()
    tracer = lab.tracer("-p", puppet.pid, "-o", "run.tbpf", outputs=False)
    puppet.do("spans 7")
    wait_until(lambda: markers_in(lab.folder / "run.tbpf") == 28, "an idle flush")
    tracer.send(signal.SIGKILL)
    tracer.wait(-signal.SIGKILL)
    done = report(lab, "run.tbpf", "-o", "-")
    assert Trace(done.stdout.encode()).paths() == work(7) and "no completion record" in done.stderr


def test_damage_costs_one_chunk_and_is_counted(lab):
    path = capture(lab, "begin 0 across", "spans 10007", "end")
    data = bytearray(path.read_bytes())
    chunks = list(chunks_of(data))
    data[chunks[len(chunks) // 2] + 60] ^= 1
    path.write_bytes(data)
    stats, messages = stats_of(lab, path, "-o", "a.json")
    assert 0 < stats["lost"] < 20000 and stats["events"] + stats["lost"] == 40030
    assert f"damaged at byte {chunks[len(chunks) // 2]}" in messages
    assert [span.flag for span in Trace((lab.folder / "a.json").read_bytes()).named("across")] == ["gap"]


@pytest.mark.parametrize("name", ["run.tbpf", "run.tbpf.gz"])
def test_max_size_holds_for_a_capture(lab, name):
    puppet, tracer = lab.launch("-o", name, "--max-size", "16K", outputs=False)
    puppet.do("spans 10007")
    puppet.finish()
    tracer.wait()
    assert 8192 < (lab.folder / name).stat().st_size <= 16384
    stats, messages = stats_of(lab, name)
    assert (stats["stop_reason"], messages) == ("max-size", "")


@pytest.mark.parametrize("spans", [211, 40009])
def test_max_size_holds_for_a_report(lab, spans):
    stats, messages = stats_of(lab, capture(lab, f"spans {spans}"), "--max-size", "16K", "-o", "a.json")
    written = (lab.folder / "a.json").read_bytes()
    assert 8192 < len(written) <= 16384 and Trace(written).is_complete
    assert stats["stop_reason"] == "max-size" and "stopped early" in messages


@pytest.mark.parametrize("content, message", [
    (b"", "it is empty"), (b"\x89PNG\r\n\x1a\n" + bytes(100), "not a trace"),
    (b"\x89TBPF\r\n\x1a\x07\0\0\0", "format version 7"), (b"\x89TBPF\r\n\x1a\x01\0\0\0\x89CH", "cut short")])
def test_no_output_is_touched_for_what_is_no_trace(lab, content, message):
    (lab.folder / "bad").write_bytes(content)
    (lab.folder / "old.json").write_text("precious")
    assert message in report(lab, "bad", "-o", "old.json", "-o", "new.csv", status=1).stderr
    assert (lab.folder / "old.json").read_text() == "precious" and not (lab.folder / "new.csv").exists()


@pytest.mark.parametrize("arguments, status, message", [
    ([], 2, "no trace"), (["a", "--to", "5"], 2, "a unit"),
    (["a", "--from", "2s", "--to", "1s"], 2, "not after"), (["a", "-d", "1s"], 2, "unknown option"),
    (["missing"], 1, "No such file"), (["."], 1, "Is a directory"),
    ([VERSION_1, "-o", "chrome:/dev/full"], 1, "No space left")])
def test_mistakes_are_explained(lab, arguments, status, message):
    assert message in report(lab, *arguments, status=status).stderr


def test_a_perfetto_trace_is_recognised(lab):
    report(lab, VERSION_1, "-o", "a.pftrace")
    assert "it is a Perfetto trace" in report(lab, "a.pftrace", status=1).stderr


def test_the_input_is_never_an_output(lab):
    shutil.copy(VERSION_1, lab.folder / "a.tbpf")
    os.link(lab.folder / "a.tbpf", lab.folder / "b.json")
    assert "is the trace being read" in report(lab, "a.tbpf", "-o", "b.json", status=1).stderr
    assert (lab.folder / "a.tbpf").read_bytes() == VERSION_1.read_bytes()


def test_binary_is_kept_off_a_terminal(lab):
    ours, terminal = pty.openpty()
    assert "garble" in report(lab, VERSION_1, "-o", "capture:-", stdout=terminal, status=1).stderr
    os.close(terminal)
    os.close(ours)


def test_progress_shows_on_a_terminal_and_ctrl_c_stops(lab):
    data = io.BytesIO(capture(lab, "spans 100003").read_bytes()[:-100])
    ours, terminal = pty.openpty()
    process = lab.start(TRACEBPF, "report", "-", "-o", "a.json", stderr=terminal, env={"TERM": "xterm"})

    def trickle():
        """Progress shows only for an input that takes a while."""
        assert process.stdin.write(data.read(2048)), "the input ran out"
        return select.select([ours], [], [], 0)[0]

    wait_until(trickle, "the terminal shows something")
    process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT) == 1
    shown = os.read(ours, 65536)
    assert b"Reading: " in shown and b"interrupted; the outputs are incomplete" in shown
    assert not Trace((lab.folder / "a.json").read_bytes()).is_complete
    os.close(terminal)
    os.close(ours)


@pytest.mark.parametrize("act, cut, is_whole", [("spans 3", 0, True), ("recurse 300", 0, False),
                                                ("spans 3", 9, False)])
def test_every_output_agrees_on_whether_a_trace_is_whole(lab, act, cut, is_whole):
    lab.perform(act, options=["-o", "t.tbpf", "-o", "t.json"])
    for path in lab.folder / "t.tbpf", lab.folder / "t.json":
        path.write_bytes(path.read_bytes()[:-cut or None])

        def output(name, path=path):
            return lab.run(TRACEBPF, "report", path, "-o", f"{name}:-").stdout

        answers = {name: "not whole" not in output(name)
                   for name in ("summary", "markdown", "calltree", "timers")}
        answers |= {name: '"whole": false' not in output(name) for name in ("stats", "chrome", "snpe")}
        answers["html"] = '"isWhole":true' in output("html")
        answers["diff"] = "not whole" not in lab.run(TRACEBPF, "diff", path, path).stderr
        assert answers == dict.fromkeys(answers, is_whole)


def test_a_large_timeline_is_the_same_from_the_writing_thread(lab):
    tracer = lab.perform("spans 40000", "begin other", "argument n", "end", "spans 40000", options=["-o", "t.tbpf"])
    report(lab, "t.tbpf", "-o", "again.json")
    assert (lab.folder / "again.json").stat().st_size > 4 << 20
    assert (lab.folder / "again.json").read_bytes() == tracer.file(".json").read_bytes()
