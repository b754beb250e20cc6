"""The HTML page in real browsers, used as a reader would use it."""
import json
import re
import shutil
import signal
import socket
import tempfile
from pathlib import Path

import pytest
from browser import Chromium, Firefox
from harness import BUILD, TRACEBPF, Lab, wait_until
from test_html import page_of, requests, span

pytestmark = [pytest.mark.host, pytest.mark.viewer]
in_chromium = pytest.mark.parametrize("running", [Chromium], indirect=True)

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
TIMES = {"cpu_ns": 100_000, "runnable_ns": 300_000, "blocked_ns": 600_000, "context_switches": 2}

# The least contrast between any text and what is behind it, as WCAG defines that.
LEAST_CONTRAST = """Math.min(...[...document.querySelectorAll('body *')]
    .filter(e => [...e.childNodes].some(node => node.nodeType === 3 && node.data.trim()))
    .filter(e => e.offsetWidth).map(e => {
        const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(part => part / 255)
            .map(part => part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4)
            .reduce((sum, part, at) => sum + part * [0.2126, 0.7152, 0.0722][at], 0.05);
        let behind = e;
        const background = () => getComputedStyle(behind).backgroundColor;
        while (background().startsWith('rgba')) behind = behind.parentNode;
        const ratio = light(getComputedStyle(e).color) / light(background());
        return Math.max(ratio, 1 / ratio);
    }))"""


@pytest.fixture(scope="module", params=[Chromium, Firefox])
def running(request):
    with tempfile.TemporaryDirectory(prefix="tracebpf-test-") as folder:
        lab = Lab(Path(folder))
        try:
            browser = request.param(lab)
            yield browser
            browser.close()
        finally:
            lab.clean_up()


@pytest.fixture
def browser(running):
    running.resize(1280, 1000)
    yield running
    assert running.complaints == []
    assert not any("damaged" in notice for notice in running.each(".notice"))
    if isinstance(running, Chromium):
        assert len(running.requests) == 1 and running.requests[0].startswith("file:")


@pytest.fixture(scope="module")
def lock_page(kernel):
    with tempfile.TemporaryDirectory(prefix="tracebpf-test-") as folder:
        lab = Lab(Path(folder))
        try:
            lab.tracer("--why", "-o", "page.html", "--", shutil.copy(BUILD / "demo", folder),
                       "--fault", "lock").wait()
            yield lab.folder / "page.html"
        finally:
            lab.clean_up()


def many_names(count):
    """The later, the cheaper."""
    return [{
        **span(f"name {at}", 1e6 * at + 1, 1e5 / (1 + at)), "cat": f"group {at % 7}"
    } for at in range(count)]


def focused(browser):
    return browser.evaluate(
        "document.activeElement.ariaLabel ?? document.activeElement.textContent")


def frames(browser, within="#flame"):
    return browser.each(
        f"{within} .frame",
        "`${e.ariaLabel} ${Math.round(100 * e.offsetWidth / e.parentNode.offsetWidth)}`")


def test_it_names_the_culprit(browser, lock_page):
    browser.open(lock_page)
    assert re.fullmatch(rf"thumbnailer and server on {socket.gethostname()} [-\d]+ [:\d]+ UTC",
                        browser.each("h1")[0])
    assert browser.each("h2")[0] == "Why the slowest were slow"
    assert re.search("load blocked on cache_lock .* held by flusher",
                     browser.each("#why .cause")[0])
    assert browser.each("#why .gauge span", "e.className")[0] == "blocked"
    slowest, typical = browser.each("#why .graph",
                                    "[...e.children].map(frame => frame.ariaLabel)")[:2]
    assert "held by flusher" in set(slowest) - set(typical) and "load" in typical

    browser.click(".row .name", "load")
    assert re.search("held by flusher .* < look_up_cache < load",
                     "\n".join(browser.each(".waits .cause")))
    assert len(browser.each(".detail .timeline")) == 5 and browser.each(".cell")
    assert "held by flusher" in browser.each(".detail .step-line")[0]
    assert {"thumbnail", "load"
            } <= {step.split(":")[0]
                  for step in browser.each("#slowest .span:first-child .step")}
    assert max(browser.each("#slowest .span:first-child .strip .blocked",
                            "parseInt(e.style.width)")) > 50
    assert browser.each(".row .async", "e.previousSibling.textContent") == ["request"]


@pytest.mark.parametrize("width", [390, 800, 1280])
def test_nothing_is_cut_off(browser, lock_page, width):
    browser.open(lock_page, "#open=load+[io]&open=request+(async)")
    browser.resize(width, 900)
    wait_until(lambda: browser.each("table", "e.className") == ["stacked" * (width < 1000)],
               "the table has its layout")
    assert browser.evaluate(
        "document.documentElement.scrollWidth <= document.documentElement.clientWidth")
    assert len(browser.each(".chart")) == 2
    assert all(
        browser.each(
            ".row td, .spark, .chart, .heat, .timeline, .marker",
            "e.getBoundingClientRect().right <= e.closest('.card').getBoundingClientRect().right"))


def test_sorting_and_details(lab, browser):
    browser.open(page_of(lab, requests(10)))
    assert browser.each(".row:first-child td")[:8] == [
        "request", "10", "14.5 ms", "8.00 ms", "1.45 ms", "1.40 ms", "1.90 ms", "1.90 ms"
    ]
    assert browser.each(".row .name") == ["request", "query", "parse"]
    for heading, order in (("count", "parse request query"), ("name", "parse query request"),
                           ("name", "request query parse"), ("max", "request query parse"),
                           ("max", "parse query request")):
        browser.click("th button", heading)
        assert (browser.each(".row .name"), focused(browser)) == (order.split(), heading)

    browser.click(".row .name", "parse")
    assert browser.each(".bin div", "e.offsetHeight > 0") == [True] + [False] * 41 + [True]
    assert browser.each(".detail .span strong") == ["100 us"] * 5
    browser.click(".bin")
    assert browser.each(".caption")[0] == "50.0 us to 50.8 us: 10 spans, 50%"
    browser.click(".cell")
    assert browser.each(".caption")[1] == "1 span of 50.0 us to 52.2 us, from 0 ns"
    browser.click(".row .name", "parse")
    assert browser.each(".detail") == []
    assert browser.each("#slowest .argument")[:3] == ["id 9", f"big {2**62 + 1}", "id 8"]


def test_the_address_keeps_the_view(lab, browser):

    def view():
        return (browser.each(".row .name"), browser.each(".open .name"), frames(browser),
                browser.each("#search", "e.value"))

    page = page_of(lab, requests(10), "--by", "id")
    browser.open(page)
    first = view()
    browser.click(".row .name", "id=3")
    browser.click("th button", "name")
    browser.click("#flame .frame", "query")
    browser.press("/", *"que")
    shown, fragment = view(), browser.evaluate("location.hash")
    assert shown[1] == ["request", "id=3"] and all(now != then for now, then in zip(shown, first))
    browser.open(page, fragment)
    assert view() == shown
    browser.open(page, "#sort=histogram&open=none&zoom=none")
    assert view() == first


def test_10000_names_by_keyboard(lab, browser):
    browser.open(page_of(lab, many_names(10000)))
    browser.press("/", *"name 424")
    assert browser.each("#found") == ["11 names, 11 frames"]
    browser.press("Enter", "Enter")
    assert browser.each(".open .name") == ["name 424"] and browser.each(".cell")
    browser.press("ArrowDown")
    assert focused(browser).startswith("name 4240")
    for query, found in ("name 9999 [group 3]", "1 name, 1 frame"), ("GROUP 6",
                                                                     "1,428 names, 1,428 frames"):
        browser.press("Enter", "/", *query)
        assert browser.each("#found") == [found]
    browser.press("x")
    assert (browser.each("#found"), browser.each(".dimmed")) == (["0 names, 0 frames"], [])

    browser.press("Tab", "/", *"name 9999")
    assert browser.each(".match", "e.offsetWidth") == [4]
    browser.click("#to-frame")
    assert frames(browser) == ["all 100", "name 9999 100"]
    assert (browser.each("#found"), focused(browser)) == (["1 name, frame 1 of 1"], "Next frame")


def test_the_table_is_one_tab_stop_and_sorting_shows_its_top(lab, browser):
    browser.open(page_of(lab, many_names(425)))
    stops = browser.each("main button", "e.tabIndex")
    assert len(stops) > 100 and stops.count(0) < 15
    browser.click(".table-end button")
    assert len(browser.each(".row")) == 200 and focused(browser).startswith("name 50")
    assert browser.each(".row", "e.getBoundingClientRect().top")[0] < 0
    browser.click("th button", "name")
    below_headings = browser.each("th", "e.getBoundingClientRect().bottom")[0]
    assert browser.each(".row", "e.getBoundingClientRect().top")[0] >= below_headings > 0


def test_it_prints_every_row(lab, browser):
    browser.open(page_of(lab, many_names(425)))
    browser.evaluate("""addEventListener('beforeprint',
        () => document.title = document.querySelectorAll('.row').length)""")
    assert browser.printed().startswith(b"%PDF")
    assert browser.evaluate("document.title") == "425" and len(browser.each(".row")) == 50


def test_partial_times_are_marked(lab, browser):
    browser.open(
        page_of(lab, [
            span("whole", 10, 1000, **TIMES),
            span("some", 2000, 1000, **TIMES),
            span("some", 4000, 9),
            span("none", 5000, 5)
        ]))
    assert browser.each("th")[8:12] == ["cpu", "runnable", "blocked", "switches"]
    assert [browser.each(f".row:nth-child({n}) td")[8:12]
            for n in (1, 2, 3)] == [["\u2265100 us", "\u2265300 us", "\u2265600 us", "\u22652"],
                                    ["100 us", "300 us", "600 us", "2"], ["-"] * 4]
    browser.click(".row .name", "some")
    assert [flag[:22]
            for flag in browser.each(".flag")] == ["partial times", "Only 1 of its 2 spans "]


def test_zooming(lab, browser):
    browser.open(page_of(lab, requests(10)))
    whole = ["all 100", "request 100", "query 41", "parse 7", "parse 3"]
    assert frames(browser) == whole
    browser.click("#flame .frame", "query")
    assert frames(browser) == ["all 100", "request 100", "query 100", "parse 17"]
    assert browser.each("#flame .flame-status") == ["query 6.00 ms, 41% of all; self 5.00 ms"]
    browser.press("Escape", "ArrowDown", "ArrowDown", "ArrowRight", "Enter")
    assert frames(browser) == ["all 100", "request 100", "parse 100"]
    browser.click("#flame .action:last-child")
    assert (frames(browser), focused(browser)) == (whole, "Reset zoom")


@in_chromium
@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_all_text_has_contrast(browser, lock_page, scheme):
    browser.prefer(scheme)
    for fragment in "#open=load+[io]", "#find=load":
        browser.open(lock_page, fragment)
        assert browser.evaluate(LEAST_CONTRAST) >= 4.5


def test_a_comparison(lab, browser):
    for name, length in ("before", 100), ("after", 300):
        events = [span("<b>job", 1000 * at + 1, length + at % 5) for at in range(100)]
        events += [span("same", 1e6 + 1000 * at, 50 + at % 3)
                   for at in range(100)] + [span(f"only {name}", 2e6, 1)]
        (lab.folder / f"{name}.json").write_text(json.dumps(events))
    run = lab.run(TRACEBPF, "diff", "before.json", "after.json", "--fail-above", "10%", "-o",
                  "diff.html")
    assert run.returncode == 3 and "Slower: <b>job" in run.stdout
    browser.open(lab.folder / "diff.html")
    assert browser.each("h1, .headline") == [
        "after.json against before.json",
        run.stdout.splitlines()[-1]
    ]
    assert browser.each("#changes .cause")[0].startswith(
        "+20.0 ms<b>job: mean 102 us -> 302 us, +196%")
    assert dict(browser.each(".row", "[e.firstChild.textContent, e.lastChild.textContent]")) == {
        "<b>job": "slower",
        "same": "within noise",
        "only before": "vanished",
        "only after": "new"
    }
    browser.click(".row .name", "<b>job")
    before, after = browser.each(".bars", "[e.offsetLeft, e.offsetLeft + e.offsetWidth]")
    assert before[1] < after[0]
    assert [frame for frame in frames(browser) if "job" in frame] == ["<b>job 29", "<b>job 86"]
    browser.click(".stretch")
    assert [frame for frame in frames(browser) if "job" in frame] == ["<b>job 67", "<b>job 86"]


def test_hostile_strings_stay_text(lab, browser):
    lab.perform(*("everywhere 0 " + "".join(f"%{byte:02x}" for byte in name) for name in HOSTILE),
                options=["-o", "page.html"])
    browser.open(lab.folder / "page.html")
    shown = {text or name.decode() for name, text in HOSTILE.items()}
    assert shown <= set(browser.each(".row .name")) and shown <= set(browser.each(".row .group"))
    browser.each(".row", "e.click()")
    assert shown <= set(browser.each(".argument bdi"))
    names = set(browser.each("#flame .frame", "e.ariaLabel")) - {"all"}
    assert names and names <= shown
    assert browser.each("script, img", "e.id") == ["", "data"]


def test_merged_hosts(lab, browser):
    for host in "web", "<db>":
        metadata = {"tracebpf_start": {"monotonic_origin_ns": "0"},
                    "tracebpf_host": {"monotonic_ns": "0", "wall_ns": str(10**18), "name": host},
                    "process_name": {"name": f"</title>{host}d"}}
        names = [{"ph": "M", "name": key, "pid": 1, "args": args} for key, args in metadata.items()]
        (lab.folder / host).write_text(json.dumps(names + list(requests(len(host)))))
    assert lab.run(TRACEBPF, "report", "web", "<db>", "-o", "page.html").returncode == 0
    browser.open(lab.folder / "page.html")
    assert browser.evaluate("document.title") == (
        "</title><db>d and </title>webd on web and <db>, 2001-09-09 01:46:40 UTC - tracebpf")
    browser.click(".row .name", "request")
    assert browser.each(".row:first-child td")[1] == "7"
    assert len(browser.each(".detail .timeline")) == 5


@in_chromium
def test_the_policy_stops_other_scripts(lab, browser):
    page = page_of(lab, requests(1))
    page.write_text(page.read_text().replace("</body>", "<script>window.ran = true</script>"))
    browser.open(page)
    assert browser.evaluate("window.ran") is None and len(browser.each(".row")) == 3
    assert "Content Security Policy" in browser.complaints[0]["entry"]["text"]
    browser.open(page_of(lab, requests(1)))


def test_losses_are_said_first(lab, browser):
    puppet, tracer = lab.attach("--buffer-size", "4K", "-o", "page.html", "-o", "t.tbpf")
    tracer.freeze()
    puppet.do("spans 211")
    tracer.send(signal.SIGCONT)
    lost = tracer.stop().stats["lost"]
    browser.open(lab.folder / "page.html")
    (notice, ) = browser.each(".notice")
    assert notice.startswith(
        f"This trace is not whole.{lost} events lost; no span is paired across a gap.")
    browser.click(".row .name", "work")
    assert browser.each(".loss") and "hatched" in browser.each(".caption")[1]
    (lab.folder / "cut.tbpf").write_bytes((lab.folder / "t.tbpf").read_bytes()[:-1])
    lab.run(TRACEBPF, "report", "cut.tbpf", "-o", "page.html")
    browser.open(lab.folder / "page.html")
    assert "no completion record" in browser.each(".notice")[0]


def test_an_empty_trace(lab, browser):
    lab.perform("spans 0", options=["-o", "empty.html"])
    browser.open(lab.folder / "empty.html")
    browser.press("/", "a", "Enter")
    assert browser.each(".table-end, .notice, #why") == ["The trace has no spans."]


@in_chromium
def test_deep_stacks_and_more_names_than_the_cap(lab, browser):
    deep = [span("deep", 1 + at, 1e9 - 2 * at) for at in range(300)]
    browser.open(page_of(lab, deep + [span(f"name {at}", 2e9 + 10 * at, 5) for at in range(51000)]))
    assert browser.each("#flame .frame")[-1] == "(deeper)"
    assert "(other names)" in browser.each(".notice")[0]
