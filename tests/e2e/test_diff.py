"""tracebpf diff as a user runs it. tests/unit/diff.c tries the method on more kinds of noise."""
import gzip
import json
import random
import re
import signal

import pytest
from harness import TRACEBPF, with_capabilities

pytestmark = pytest.mark.host


def write(lab, file, durations):
    """Takes each name's durations, in microseconds."""
    events, now = [], 1
    for name, times in durations.items():
        for time in times:
            events.append({"ph": "X", "name": name, "pid": 1, "tid": 1, "ts": now, "dur": round(time, 3)})
            now += int(time) + 2
    (lab.folder / file).write_text(json.dumps(events))


def diff(lab, before, after, *options):
    write(lab, "a.json", before)
    write(lab, "b.json", after)
    return lab.run(TRACEBPF, "diff", "a.json", "b.json", *options)


def test_the_table(lab):
    same = {"same": [10] * 5}
    run = diff(lab, {"small": [10] * 5, "big": [1000] * 4, "quick": [400] * 5, "old": [70], "once": [5], **same},
               {"small": [30] * 5, "big": [1500] * 8, "quick": [100] * 5, "young": [900], "once": [9], **same})
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout == """\
name     count            mean             p50             p99           effect  verdict
big          8 +100%   1.50 ms +50%    1.50 ms +50%    1.50 ms +50%    +4.00 ms  slower
quick        5 0%       100 us -75%     100 us -75%     100 us -75%    -1.50 ms  faster
young        1          900 us          900 us          900 us          +900 us  new
small        5 0%      30.0 us +200%   30.0 us +200%   30.0 us +200%    +100 us  slower
old          1         70.0 us         70.0 us         70.0 us         -70.0 us  vanished
once         1 0%      9.00 us +80%    9.00 us +80%    9.00 us +80%    +4.00 us  too few to judge
same         5 0%      10.0 us 0%      10.0 us 0%      10.0 us 0%         +0 ns  within noise (typical: 5.0%)

Slower: big: mean 1.00 ms -> 1.50 ms, +50% (noise 5.0%)
Faster: quick: mean 400 us -> 100 us, -75% (noise 4.8%)
Slower: small: mean 10.0 us -> 30.0 us, +200% (noise 5.0%)
7 names: 2 slower, 1 faster, 1 new, 1 vanished, 1 within noise, 1 too few to judge.
"""


def test_the_gate_and_its_filters(lab):
    before = {"a": [100] * 5, "b\x1b[2J": [100] * 5, "once": [1]}
    after = {"a": [120] * 5, "b\x1b[2J": [150] * 5, "once": [9]}
    for options, failed in ((["10%"], ["b\\x1b[2J", "a"]), (["20.5%"], ["b\\x1b[2J"]), (["60%"], []),
                            (["10%", "--exclude", "b*"], ["a"]), (["30%", "--only", "a"], [])):
        run = diff(lab, before, after, "--fail-above", *options)
        assert run.returncode == (3 if failed else 0)
        assert re.findall(r"error: over \S+ slower: (.*?):", run.stderr) == failed
        assert ("cannot tell from noise: once" in run.stderr) == ("--only" not in options)
        assert "\x1b" not in run.stdout + run.stderr


@pytest.mark.host
def test_nineteen_of_twenty(lab):
    def noisy(seeded, slow):
        drift = seeded.uniform(0.97, 1.03)
        return {f"op{n}": [drift * 50 * (n + 1) * seeded.lognormvariate(0, 0.35) * (slow if n == 3 else 1) *
                           (30 if seeded.random() < 0.01 else 1) for _ in range(300)] for n in range(8)}

    passed = caught = 0
    for seed in range(20):
        seeded = random.Random(seed)
        passed += diff(lab, noisy(seeded, 1), noisy(seeded, 1), "--fail-above", "10%").returncode == 0
        run = diff(lab, noisy(seeded, 1), noisy(seeded, 1.3), "--fail-above", "10%")
        caught += run.returncode == 3 and re.findall(r"slower: (\w+):", run.stderr) == ["op3"]
    assert passed >= 19 and caught >= 19


@pytest.mark.parametrize("before, after, options, message", [
    ({"a": [1] * 5}, {"b": [1] * 5}, [], "a.json and b.json have nothing in common"),
    ({"a": [1] * 5}, {"b": [1] * 5}, ["--fail-above", "10%"], "nothing in common"),
    ({"a": [1] * 5}, {}, ["--fail-above", "10%"], "b.json has no complete span"),
    ({"a": [1] * 5}, {"a": [1] * 5}, ["--only", "typo"], "check --only and --exclude"),
    ({"a": [1] * 5}, {"a": [9] * 2}, ["--fail-above", "10%"], "too few spans"),
])
def test_nothing_to_compare_is_a_failure(lab, before, after, options, message):
    run = diff(lab, before, after, *options)
    assert run.returncode == 1 and message in run.stderr


def test_bad_usage_and_bad_files(lab):
    write(lab, "a.json", {"a": [1] * 5})
    (lab.folder / "junk").write_text("junk")
    for words, status, message in (
            ("a.json", 2, "takes two traces"), ("a.json a.json a.json", 2, "takes two traces"),
            ("- -", 2, "only one trace"), ("a.json a.json -d 1s", 2, "unknown option -d"),
            *((f"a.json a.json --fail-above {bad}", 2, "not a percentage") for bad in ("0.1", "-5%", "nan%", "%")),
            ("a.json missing", 1, "cannot read missing"), ("a.json junk", 1, "junk: "), (". a.json", 1, "directory")):
        run = lab.run(TRACEBPF, "diff", *words.split())
        assert (run.returncode, run.stdout) == (status, "") and message in run.stderr, words
    with open("/dev/full", "w") as full:
        run = lab.run(TRACEBPF, "diff", "a.json", "a.json", stdout=full)
    assert run.returncode == 1 and "No space left" in run.stderr


def test_any_kind_of_trace_without_root(lab):
    tracer = lab.perform("spans 101", options=["-o", "t.tbpf"])
    (lab.folder / "t.gz").write_bytes(gzip.compress(tracer.file(".json").read_bytes()))
    (lab.folder / "t.tbpf").chmod(0o644)
    with open(lab.folder / "t.gz", "rb") as packed:
        run = lab.run(*with_capabilities(), lab.shared_binary(), "diff", "t.tbpf", "-", "--fail-above", "0%",
                      stdin=packed)
    assert run.returncode == 0 and "warning" not in run.stderr
    assert len(re.findall(r"^(work|step) +101 0% ", run.stdout, re.MULTILINE)) == 2


def test_losses_and_a_cut_file_get_warnings(lab):
    puppet, tracer = lab.attach("--buffer-size", "4K", "-o", "lossy.tbpf")
    tracer.freeze()
    puppet.do("spans 211")
    tracer.send(signal.SIGCONT)
    lost = tracer.stop().stats["lost"]
    lines = tracer.file(".json").read_text().splitlines()
    (lab.folder / "cut.json").write_text("\n".join(line for line in lines if "tracebpf_complete" not in line))
    run = lab.run(TRACEBPF, "diff", "lossy.tbpf", "cut.json")
    assert run.returncode == 0
    assert f"warning: lossy.tbpf is not whole ({lost} events lost" in run.stderr
    assert "warning: cut.json: it has no completion record" in run.stderr


def test_a_hang_is_not_passed_in_silence(lab):
    write(lab, "a.json", {"job": [100] * 5})
    events = json.loads((lab.folder / "a.json").read_text())
    events += [{"ph": "B", "name": "job", "pid": 1, "tid": 1, "ts": 1000},
               {"ph": "i", "name": "later", "pid": 1, "tid": 2, "ts": 9000}]
    (lab.folder / "b.json").write_text(json.dumps(events))
    run = lab.run(TRACEBPF, "diff", "a.json", "b.json", "--fail-above", "10%")
    assert "job may have hung" in run.stderr and "8.00 ms" in run.stderr and "Passed, with doubts" in run.stderr
    assert "hung" not in lab.run(TRACEBPF, "diff", "b.json", "b.json").stderr


def test_thinned_json_is_not_taken_for_whole(lab):
    whole = lab.perform("spans 5", "timed 2000000").file(".json")
    assert lab.run(TRACEBPF, "report", whole, "--min-duration", "2ms", "-o", "thin.json").returncode == 0
    assert re.search(r"thin.json: .*left \d+ events out", lab.run(TRACEBPF, "diff", whole, "thin.json").stderr)


def test_one_off_names_hide_no_regression(lab):
    one_off = {f"GET /user/{number}": [1] for number in range(60_000)}
    before, after = ({"init": [500] * 20, **one_off, "checkout": [time] * 20} for time in (1000, 10_000))
    run = diff(lab, before, after, "--fail-above", "50%", "--exclude", "GET /user/1")
    assert run.returncode == 3 and re.findall(r"over \S+ slower: (.*?):", run.stderr) == ["checkout"]


def assert_no_verdict(lab, before, after, cause):
    for gate, status in ([], 0), (["--fail-above", "10%"], 1):
        run = lab.run(TRACEBPF, "diff", before, after, *gate)
        assert run.returncode == status and re.search(f"cannot be compared: .*{cause}", run.stderr)
        assert "not comparable" in run.stdout and not re.search("slower|faster|noise", run.stdout)


def test_traces_that_were_made_in_other_ways_get_no_verdict(lab):
    for name, options in ("a", []), ("b", ["--fast"]), ("c", ["--depth", "1"]):
        lab.perform("spans 101", options=[*options, "-o", f"{name}.tbpf", "-o", f"{name}.json"])
    assert_no_verdict(lab, "a.tbpf", "b.tbpf", "b.tbpf with --fast")
    assert_no_verdict(lab, "b.json", "a.tbpf", "b.json was made with --fast")
    assert_no_verdict(lab, "a.json", "c.json", "--depth=1")
    assert "compared" not in lab.run(TRACEBPF, "diff", "a.json", "c.tbpf").stderr


def test_a_trace_with_losses_gets_no_verdict(lab):
    lab.perform("spans 101", options=["-o", "whole.tbpf"])
    puppet, tracer = lab.attach("-o", "lossy.tbpf", "--buffer-size", "4K")
    tracer.freeze()
    puppet.do("spans 1009")
    tracer.send(signal.SIGCONT)
    tracer.stop()
    assert_no_verdict(lab, "whole.tbpf", "lossy.tbpf", "lossy.tbpf lacks spans")
