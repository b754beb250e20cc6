"""The html format as a file. test_page.py opens it in browsers."""
import calendar
import json
import math
import random
import re
import socket
import time

import pytest
from harness import TRACEBPF

pytestmark = pytest.mark.host


def span(name, begin, duration, **args):
    return {"ph": "X", "name": name, "pid": 1, "tid": 1, "ts": begin, "dur": duration, "args": args}


def requests(count):
    for at in range(count):
        begin = 1000 + at * 100000
        yield span("request", begin, 1000 + at % 10 * 100, id=at, big=2**62 + 1)
        yield span("query", begin + 10, 600)
        yield span("parse", begin + 20, 100)
        yield span("parse", begin + 700, 50)


def page_of(lab, events, *options):
    (lab.folder / "in.json").write_text(json.dumps(list(events)))
    run = lab.run(TRACEBPF, "report", "in.json", "-o", "page.html", *options)
    assert run.returncode == 0, run.stderr
    return lab.folder / "page.html"


def data_of(path):
    return json.loads(re.search(r'id="data">([^<]*)</script>\n</body>\n</html>\n$', path.read_text())[1])


def test_size_follows_names_and_not_events(lab):
    small = page_of(lab, requests(1000)).stat().st_size
    assert page_of(lab, requests(30000)).stat().st_size < small + 2000 < 80000


def test_bins_hold_every_span_in_its_place(lab):
    seeded = random.Random(1)
    durations = [round(10 * 1000 ** seeded.random(), 3) for _ in range(9600)] + [10, 10000]
    events = [span("even", at * 20000, duration) for at, duration in enumerate(durations)]
    rows = data_of(page_of(lab, events + [span("one", 1e9, 5), span("zero", 2e9, 0)]))["rows"]
    assert [row["bins"] for row in rows[1:]] == [[1], [1]]
    assert sum(rows[0]["bins"]) == len(durations)
    for at, count in enumerate(rows[0]["bins"]):
        exact = sum(at / 48 <= math.log(d / 10, 1000) < (at + 1) / 48 for d in durations)
        assert abs(count - exact) <= 12


def test_a_capture_gives_the_live_page(lab):
    lab.perform("every", "threads 2 31", "recurse 300", options=["-o", "live.html", "-o", "t.tbpf"])
    assert lab.run(TRACEBPF, "report", "t.tbpf", "-o", "again.html").returncode == 0
    assert data_of(lab.folder / "again.html") == data_of(lab.folder / "live.html")


def test_a_span_with_huge_arguments_keeps_some_and_counts_the_rest(lab):
    (kept,) = data_of(page_of(lab, [span("a", 1, 1, **{str(n): "x" * 1000 for n in range(60)})]))["slowest"]
    assert (len(kept["arguments"]), kept["leftOut"]) == (7, 53)


def cells_of(heat):
    flat = [count for cell in heat["cells"] for count in ([cell] if cell > 0 else [0] * -cell)]
    return {divmod(at, heat["levels"]): count for at, count in enumerate(flat) if count}


def test_a_heat_map_has_each_span_at_its_time_and_duration(lab):
    """The trace lasts 60 s, and the spans of the 31st second take 100 times as long."""
    events = [span("job", 1000 + at * 250000, 1000 if at // 4 == 30 else 10, kind=at % 2) for at in range(1, 240)]
    events += [span("edge", 900, 0), span("edge", 60000900, 0)]
    job = data_of(page_of(lab, events))["rows"][0]
    assert cells_of(job["heat"]) == {(second, 15 * (second == 30)): 4 - (second == 0) for second in range(60)}
    split = {row.get("values"): sum(cells_of(row["heat"]).values()) for row in data_of(page_of(lab, events, "--by", "kind"))["rows"]}
    assert split == {"kind=0": 119, "kind=1": 120, None: 2}


def test_the_title_has_the_program_the_host_and_the_date(lab):
    before = time.time()
    lab.perform("spans 3", options=["-o", "page.html"])
    program, host, date = re.search("<title>(.*) on (.*), (.*) UTC - tracebpf<", (lab.folder / "page.html").read_text()).groups()
    assert (program, host) == ("puppet", socket.gethostname())
    assert before - 1 <= calendar.timegm(time.strptime(date, "%Y-%m-%d %H:%M:%S")) <= time.time()


@pytest.mark.parametrize("options", [[], ["--slowest", "2"]])
def test_the_page_says_what_explain_says(lab, options):
    events = list(requests(300)) + [span("request", 1e9 + at * 1e5, 50000, id=-1) for at in range(3)]
    page_of(lab, events)
    run = lab.run(TRACEBPF, "explain", "in.json", *options, "-o", "explained.html")
    (explanation,) = data_of(lab.folder / "explained.html")["explanations"]
    headings = [line["heading"] for line in explanation["lines"] + explanation["instances"] if "heading" in line]
    assert headings == [line for line in run.stdout.splitlines() if line.startswith("request")]
    assert len(explanation["instances"]) == len(options)
    if not options:
        assert data_of(lab.folder / "page.html") == data_of(lab.folder / "explained.html")


def test_without_room_for_a_copy_the_page_says_what_it_lacks(lab):
    (lab.folder / "in.json").write_text(json.dumps(list(requests(10))))
    assert lab.run(TRACEBPF, "report", "in.json", "-o", "t.tbpf").returncode == 0
    for trace, fails in ("in.json", True), ("t.tbpf", False):
        run = lab.run(TRACEBPF, "report", trace, "-o", "page.html", env={"TMPDIR": "missing"})
        data = data_of(lab.folder / "page.html")
        assert run.returncode == 0 and len(data["rows"]) == 3
        assert ("the page has no explanation" in run.stderr, "set TMPDIR" in data.get("failure", ""),
                "heat" not in data["rows"][0]) == (fails,) * 3
