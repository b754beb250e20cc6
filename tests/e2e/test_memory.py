"""--memory, and the page faults of --sched, give what getrusage() does."""
import pytest
from traces import work

# The kernel adds each CPU's or thread's pages to the total in batches.
SLACK_KB = 1024


def readings(trace):
    return [(span.args, usage.args) for span, usage in zip(trace.named("touch"), trace.named("usage"))]


@pytest.mark.kernel
def test_spans_carry_the_peak_and_the_faults(lab):
    trace = lab.perform("touch 10007", "touch 1009", "thread", "touch 20011", options=["--memory"]).whole(24)
    assert len(readings(trace)) == 3
    for pages, (span, usage) in zip((10007, 1009, 20011), readings(trace)):
        assert pages <= span["minor_faults"] <= usage["faults_after"] - usage["faults_before"]
        assert span["max_rss_kb"] == pytest.approx(usage["rss_after"], abs=SLACK_KB)
    assert readings(trace)[2][0]["max_rss_kb"] > 20011 * 4


@pytest.mark.kernel
def test_sched_gives_a_span_the_faults_of_its_own_thread(lab):
    tracer = lab.perform("begin 0 outer", "touch 1009", "thread", "touch 2003", "leave", "end",
                         options=["--sched"])
    trace = tracer.whole(18)
    for pages, (span, usage) in zip((1009, 2003), readings(trace), strict=True):
        assert pages <= span["page_faults"] <= usage["faults_after"] - usage["faults_before"]
    assert 1009 <= trace.named("outer")[0].args["page_faults"] < 2003
    assert tracer.table["touch"]["page_faults"] == sum(span["page_faults"] for span, _ in readings(trace))


def test_counters_cover_the_whole_process(lab):
    """The faults of a thread that has exited, and of one that waits, both count."""
    trace = lab.perform("touch 1009", "thread", "touch 2003", "leave", "thread", "touch 101",
                        options=["--memory"]).whole(24)
    last = {event["name"]: event["args"]["value"] for event in trace.phase("C")}
    usage = readings(trace)[-1][1]
    assert last["minor_faults"] == pytest.approx(usage["faults_after"], abs=4) and last["minor_faults"] > 3113
    assert last["max_rss_kb"] == pytest.approx(usage["rss_after"], abs=SLACK_KB)


def test_every_marker_is_the_same_with_it_and_nothing_is_added_without(lab):
    acts = ["every", "spans 3", "everywhere 0 " + "x" * 200]
    plain, with_memory = (lab.perform(*acts, options=options).whole(47) for options in ([], ["--memory"]))
    assert plain.paths() == with_memory.paths() >= work(3)
    for without, span in zip(plain.spans, with_memory.spans):
        added = {key: span.args.pop(key) for key in ("max_rss_kb", "minor_faults", "major_faults")}
        assert added["max_rss_kb"] > 0 and (span.group, span.args) == (without.group, without.args)
