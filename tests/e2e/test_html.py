"""The html format, as a file and in a real browser."""
import json
import math
import random
import re
import signal

import pytest
from browser import Browser
from harness import TRACEBPF

pytestmark = pytest.mark.host
HOSTILE = {
    b"</script><script>alert(1)</script>": None,
    b"<!--<script>": None,
    b"<img src=x onerror=alert(1)>": None,
    b"__proto__": None,
    b"constructor": None,
    b"\"'\\u0041&amp;${x}": None,
    "\u05e9\u05dc\u05d5\u05dd \U0001f600".encode(): None,
    "a\u2028b".encode(): r"a\xe2\x80\xa8b",
    "\u202eabc".encode(): r"\xe2\x80\xaeabc",
    b"\x1b[2J\n\x7f": r"\x1b[2J\x0a\x7f",
    b"\xff\xc3": r"\xff\xc3",
}


def span(name, begin, duration, **args):
    return {"ph": "X", "name": name, "pid": 1, "tid": 1, "ts": begin, "dur": duration, "args": args}


def requests(count):
    for at in range(count):
        begin = 1000 + at * 100000
        yield span("request", begin, 1000 + at % 10 * 100, id=at, big=2**62 + 1)
        yield span("query", begin + 10, 600)
        yield span("parse", begin + 20, 100)
        yield span("parse", begin + 700, 50)


def page_of(lab, events):
    (lab.folder / "in.json").write_text(json.dumps(list(events)))
    run = lab.run(TRACEBPF, "report", "in.json", "-o", "page.html")
    assert run.returncode == 0, run.stderr
    return lab.folder / "page.html"


def data_of(path):
    return json.loads(re.search(r'id="data">([^<]*)</script>\n</body>\n</html>\n$', path.read_text())[1])


@pytest.fixture
def browser(lab):
    browser = Browser(lab)
    yield browser
    assert browser.complaints == []
    assert len(browser.requests) == 1 and browser.requests[0].startswith("file:")
    browser.close()


def test_size_follows_names_and_not_events(lab):
    small = page_of(lab, requests(10)).stat().st_size
    assert page_of(lab, requests(10000)).stat().st_size < small + 1000 < 50000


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


@pytest.mark.viewer
def test_sorting_searching_and_details(lab, browser):
    browser.open(page_of(lab, requests(10)))
    assert browser.each(".row:first-child td")[:8] == [
        "request", "10", "14.5 ms", "8.00 ms", "1.45 ms", "1.40 ms", "1.90 ms", "1.90 ms"]
    assert browser.each(".row .name") == ["request", "query", "parse"]
    assert browser.each(".spark path", "e.getBBox().height") == [1, 1, 1]
    for heading, order in (("count", "parse request query"), ("name", "parse query request"),
                           ("name", "request query parse"), ("max", "request query parse"),
                           ("max", "parse query request")):
        browser.click("th button", heading)
        assert browser.each(".row .name") == order.split()

    browser.click(".row .name", "parse")
    assert browser.each(".bin div", "e.offsetHeight > 0") == [True] + [False] * 41 + [True]
    assert browser.each(".detail .span strong") == ["100 us"] * 5
    browser.click(".bin")
    assert browser.each(".detail h3")[0] == "50.0 us to 50.8 us: 10 spans, 50%"
    browser.click(".row .name", "parse")
    assert browser.each(".detail") == []
    assert browser.each("#slowest .argument")[:3] == ["id 9", f"big {2**62 + 1}", "id 8"]

    browser.click("#search")
    browser.call("Input.insertText", text="QUER")
    assert browser.each(".row .name") == browser.each(".frame:not(.dimmed)") == ["query"]


@pytest.mark.viewer
def test_the_biggest_child_and_the_three_times(lab, browser):
    times = {"cpu_ns": 100_000, "runnable_ns": 300_000, "blocked_ns": 600_000, "context_switches": 2}
    browser.open(page_of(lab, [span("job", 10, 1000, **times), span("<b>part", 20, 400), span("less", 500, 300)]))
    assert browser.each("th")[8:12] == ["cpu", "runnable", "blocked", "switches"]
    assert [browser.each(f".row:nth-child({n}) td")[8:12] for n in (1, 2)] == [
        ["100 us", "300 us", "600 us", "2"], ["-"] * 4]
    browser.click("th button", "blocked")
    browser.click(".row .name", "job")
    assert browser.each(".row .name")[0] == "job" and browser.each(".argument") == []
    assert browser.each(".child") == ["biggest child <b>part 400 us"] * 2
    assert browser.each("#slowest .key") == ["cpu 100 us", "runnable 300 us", "blocked 600 us"]
    assert browser.each("#slowest .split span", "e.offsetWidth") == [12, 36, 72]


@pytest.mark.viewer
def test_zooming(lab, browser):
    def frames():
        return browser.each(".frame", "`${e.textContent} ${Math.round(100 * e.offsetWidth / e.parentNode.offsetWidth)}`")

    browser.open(page_of(lab, requests(10)))
    whole = ["all 100", "request 100", "query 41", "parse 7", "parse 3"]
    assert frames() == whole
    browser.click(".frame", "query")
    assert frames() == ["all 100", "request 100", "query 100", "parse 17"]
    assert browser.each("#flame-status") == ["query 6.00 ms, 41% of all; self 5.00 ms"]
    browser.click("#reset")
    assert frames() == whole
    light = browser.screenshot()
    browser.prefer("dark")
    assert hash(browser.screenshot()) != hash(light)


@pytest.mark.viewer
def test_hostile_strings_stay_text(lab, browser):
    lab.perform(*("everywhere 0 " + "".join(f"%{byte:02x}" for byte in name) for name in HOSTILE),
                options=["-o", "page.html"])
    browser.open(lab.folder / "page.html")
    shown = {text or name.decode() for name, text in HOSTILE.items()}
    assert shown <= set(browser.each(".row .name")) and shown <= set(browser.each(".row .group"))
    browser.each(".row", "e.click()")
    assert shown <= set(browser.each(".argument bdi"))
    frames = set(browser.each(".frame", "e.ariaLabel")) - {"all"}
    assert frames and frames <= shown
    assert browser.each("script, img", "e.id") == ["", "data"]


@pytest.mark.viewer
def test_the_policy_stops_other_scripts(lab, browser):
    page = page_of(lab, requests(1))
    page.write_text(page.read_text().replace("</body>", "<script>window.ran = true</script>"))
    browser.open(page)
    assert browser.evaluate("window.ran") is None and len(browser.each(".row")) == 3
    assert "Content Security Policy" in browser.complaints[0]["entry"]["text"]
    browser.open(page_of(lab, requests(1)))


@pytest.mark.viewer
def test_losses_are_said_first(lab, browser):
    puppet, tracer = lab.attach("--buffer-size", "4K", "-o", "page.html", "-o", "t.tbpf")
    tracer.freeze()
    puppet.do("spans 211")
    tracer.send(signal.SIGCONT)
    lost = tracer.stop().stats["lost"]
    browser.open(lab.folder / "page.html")
    (notice,) = browser.each(".notice")
    assert notice.startswith(f"This trace is not whole.{lost} events lost; no span is paired across a gap.")
    (lab.folder / "cut.tbpf").write_bytes((lab.folder / "t.tbpf").read_bytes()[:-1])
    lab.run(TRACEBPF, "report", "cut.tbpf", "-o", "page.html")
    browser.open(lab.folder / "page.html")
    assert "no completion record" in browser.each(".notice")[0]


@pytest.mark.viewer
def test_no_spans_deep_stacks_and_more_names_than_the_cap(lab, browser):
    lab.perform("spans 0", options=["-o", "empty.html"])
    browser.open(lab.folder / "empty.html")
    assert browser.each("#table-end, .notice") == ["The trace has no spans."]
    assert browser.complaints == []

    deep = [span("deep", 1 + at, 1e9 - 2 * at) for at in range(300)]
    browser.open(page_of(lab, deep + [span(f"name {at}", 2e9 + 10 * at, 5) for at in range(51000)]))
    assert browser.each(".frame")[-1] == "(deeper)"
    assert "(other names)" in browser.each(".notice")[0]
    assert len(browser.each(".row")) == 200
    browser.click("#table-end button")
    assert len(browser.each(".row")) == 400
