"""The otlp output: what the official classes make of it, and how it meets a receiver."""
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections import Counter

import pytest
from harness import BUILD, TIMEOUT, ROOT, TRACEBPF, Tracer, process_status, wait_until
from otlp import HANG_UP, Receiver, Reply, decode, encoded_spans
from protobuf import field
from test_hosts import two_hosts
from test_report import VERSION_1, capture, report
from traces import work

pytestmark = pytest.mark.host
official = pytest.mark.viewer
OTLP = "OTEL_EXPORTER_OTLP_"


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """No proxy may take the traffic off this machine, and no setting change what is sent."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("OTEL_"):
            monkeypatch.delenv(name)


@pytest.fixture
def receiver(lab):
    made = []

    def make(*replies):
        made.append(Receiver(*replies))
        return made[-1]

    yield make
    for server in made:
        server.stop()


def exported(lab, *arguments, **options):
    done = report(lab, *arguments, "-o", "otlp:out", **options)
    return decode((lab.folder / "out").read_bytes()), done.stderr


def paths(spans):
    return Counter(span.path for span in spans)


def unsent(messages):
    counts = re.search(r"([\d,]+) of ([\d,]+) spans were not sent", messages).groups()
    return tuple(int(count.replace(",", "")) for count in counts)


@official
def test_a_live_trace_arrives_as_it_runs(lab, receiver):
    server = receiver().start()
    before = time.time_ns()
    puppet, tracer = lab.launch("-o", server.output, "-o", "run.tbpf")
    puppet.do("spans 3")
    wait_until(lambda: len(encoded_spans(server.received)) == 6, "the first spans arrive")
    puppet.do("every", "threads 3 1009", "begin 0 open", "everywhere 0 a%ffb")
    puppet.finish()
    spans = decode(tracer.wait() and server.received)
    assert len(spans) == tracer.stats["spans"] and f"Sent {len(spans):,} spans" in tracer.messages
    assert paths(spans) == Counter(span.path.replace(" <no end>", "")
                                   for span in tracer.trace.spans + tracer.trace.async_spans)
    assert all(before < span.begin < span.end < time.time_ns() for span in spans)
    named = {span.name: span for span in spans}
    thread = {"thread.id": puppet.pid, "thread.name": "puppet"}
    assert named["grouped"].args.pop("overhead_ns") and "puppet_markers.c:" in named["grouped"].args.pop("source_location")
    assert named["grouped"].args == {**thread, "tracebpf.group": "io", "text": "some text"}
    assert [named["item 7"].args[key] for key in ("int", "double", "string")] == [-42, 0.1, "value"]
    assert (named["open"].args["incomplete"], named["parse"].args["key"]) == ("no end", "a.ts")
    assert [event[::2] for event in named["formatted-03"].events] == [["log", {"text": "slots=4"}]]
    assert [event[0] for event in named["a\ufffdb"].events] == ["a\ufffdb", "log"]
    assert "2 of the instants and logs left out" in tracer.messages
    assert all(span.resource == {"service.name": "puppet", "host.name": socket.gethostname(),
                                 "process.executable.name": "puppet", "process.pid": puppet.pid}
               for span in spans)
    report(lab, "run.tbpf", "-o", "otlp:later")
    assert Counter(encoded_spans((lab.folder / "later").read_bytes())) == Counter(encoded_spans(server.received))


@official
@pytest.mark.parametrize("filters, expected", [
    (["--exclude", "outer"], work(3)), (["--exclude", "work"], {"outer": 1, "outer/step": 3}),
    (["--exclude", "outer", "--min-duration", "1ns"], work(3)),
    (["--depth", "2"], {"outer": 1, "outer/work": 3})])
def test_a_filter_leaves_no_orphan(lab, filters, expected):
    spans, _ = exported(lab, capture(lab, "begin 0 outer", "spans 3", "end"), *filters)
    assert paths(spans) == expected


@official
def test_flows_are_links_whichever_span_ends_first(lab):
    path = capture(lab, "begin 0 send", "flow_out 1", "end", "begin 0 call", "flow_out 2", "thread",
                   "begin 0 serve", "flow_in 1", "flow_in 2", "end", "flow_in 1", "leave", "end", "flow_out 3",
                   "begin 0 last", "flow_in 3", "end")
    spans, messages = exported(lab, path)
    assert sorted((span.name, span.linked) for span in spans) == [
        ("(flow)", []), ("(flow)", [("send", "in")]), ("call", []), ("last", [("(flow)", "in")]), ("send", []),
        ("serve", [("send", "in"), ("call", "in")])]
    assert "warning" not in messages


@official
def test_a_sender_that_outlasts_the_wait_has_the_link(lab):
    (lab.folder / "a.json").write_text("""[
        {"ph": "X", "name": "loop", "pid": 1, "tid": 1, "ts": 1, "dur": 60e6, "bind_id": 1, "flow_out": true},
        {"ph": "X", "name": "job", "pid": 1, "tid": 2, "ts": 5, "dur": 5, "bind_id": 1, "flow_in": true,
         "args": {"thread.id": "own", "": 1}}]""")
    before = time.time_ns()
    (job, loop), messages = exported(lab, "a.json")
    assert (job.linked, loop.linked) == ([], [("job", "out")])
    assert job.args == {"thread.id": 2, "user_thread.id": "own", "user_": 1}
    assert "dated now" in messages and before < loop.begin < time.time_ns()


@official
def test_our_json_has_the_host_and_the_times_of_its_capture(lab):
    lab.perform("spans 3", options=["-o", "t.tbpf"])
    (first, messages), (second, _) = exported(lab, "run1.json"), exported(lab, "t.tbpf")
    assert [(span.begin, span.resource) for span in first] == [(span.begin, span.resource) for span in second]
    assert len(first) == 6 and first[0].resource["host.name"] == os.uname().nodename and "warning" not in messages


@official
def test_a_flood_of_events_is_counted_and_spares_the_children(lab):
    path = capture(lab, "begin 0 outer", *["instant 0 tick"] * 131, "begin 0 inner", "instant 0 kept", "end", "end")
    (inner, outer), messages = exported(lab, path)
    assert (len(inner.events), len(outer.events), outer.dropped_events) == (1, 128, 3)
    assert "3 of the instants and logs left out" in messages


@official
def test_merged_hosts_keep_their_own_resources(lab):
    pid = two_hosts(lab)
    spans, _ = exported(lab, "web.tbpf", "db.tbpf", "--offset", "db.tbpf=-100s")
    named = {span.name: span for span in spans}
    for name, host in ("send", "web"), ("receive", "db"):
        assert named[name].resource == {"service.name": "puppet", "host.name": host,
                                        "process.executable.name": "puppet", "process.pid": pid}
        assert named[name].args["thread.id"] == pid
    assert named["receive"].linked + named["send"].linked in ([("send", "in")], [("receive", "out")])
    assert 90e9 < named["send"].begin - named["receive"].begin < 100e9


@official
def test_the_resource_variables(lab):
    given = {"OTEL_RESOURCE_ATTRIBUTES": "a=1, service.name = low ,host.name=x%2Cy%20z,a=2=3,"}
    resource = exported(lab, VERSION_1, env=given)[0][0].resource
    assert [resource[key] for key in ("service.name", "host.name", "a")] == ["low", "x,y z", "2=3"]
    spans, _ = exported(lab, VERSION_1, env={**given, "OTEL_SERVICE_NAME": "high"})
    assert spans[0].resource["service.name"] == "high"
    spans, messages = exported(lab, VERSION_1, env={"OTEL_RESOURCE_ATTRIBUTES": "a=1,b"})
    assert "a" not in spans[0].resource and "ignored OTEL_RESOURCE_ATTRIBUTES" in messages


def test_requests_are_batches_with_the_headers(lab, receiver):
    server, proxy = receiver().start(), receiver().start()
    done = report(lab, capture(lab, "spans 10007"), "-o", server.output, "-o", "otlp:file", "-v", env={
        f"{OTLP}HEADERS": "general=1", f"{OTLP}TRACES_HEADERS": "Authorization=Bearer%20hush, x-a = b%2Cc,x-none=",
        f"{OTLP}COMPRESSION": "gzip", "http_proxy": f"http://{proxy.address}"})
    assert f"Sent 20,014 spans to http://{server.address}." in done.stderr and "hush" not in done.stderr
    assert (server.received == (lab.folder / "file").read_bytes()) is True and not proxy.requests
    assert 5 < len(server.requests) < 20
    for path, headers, body in server.requests:
        assert path == "/v1/traces" and len(body) < 270_000 and "general" not in headers
        assert [headers[name] for name in ("Authorization", "x-a", "x-none", "Content-Type", "Content-Encoding")] == [
            "Bearer hush", "b,c", "", "application/x-protobuf", "gzip"]


@pytest.mark.parametrize("reply", [Reply(429), Reply(502), Reply(503), Reply(504), HANG_UP])
def test_these_are_retried(lab, receiver, reply):
    server = receiver(reply, reply, Reply()).start()
    messages = report(lab, VERSION_1, "-o", server.output).stderr
    assert len(server.requests) == 3 and len({request.body for request in server.requests}) == 1
    assert messages.count("retrying") == 1 and "not sent" not in messages


def test_retry_after_is_obeyed_beyond_the_timeout(lab, receiver):
    server = receiver(Reply(429, headers={"Retry-After": 2}), Reply()).start()
    began = time.monotonic()
    report(lab, VERSION_1, "-o", server.output, env={f"{OTLP}TIMEOUT": "600"})
    assert time.monotonic() - began >= 2 and len(server.requests) == 2


def test_a_receiver_that_comes_late_gets_everything(lab, receiver):
    server = receiver()
    puppet, tracer = lab.launch("-o", server.output)
    puppet.do("spans 7")
    tracer.wait_for("retrying")
    server.start()
    wait_until(lambda: server.requests, "it is tried again")
    puppet.finish()
    assert "Sent 14 spans" in tracer.wait().messages and len(encoded_spans(server.received)) == 14


@pytest.mark.parametrize("reply, message", [
    (Reply(400, field(2, b"bad \x1b[31m")), r"HTTP 400: bad \x1b[31m"), (Reply(404), "/v1/traces"),
    (Reply(401, field(2, b"user:hush")), "OTEL_EXPORTER_OTLP_HEADERS"), (Reply(408), "HTTP 408"),
    (Reply(500, field(2, b"no key hush-hush")), "repeats a header"), (Reply(501, b"\x12\xff\xff\xff"), "HTTP 501"),
    (Reply(200, b"<html>", {"Content-Type": "text/html"}), "a web page"), (Reply(200, bytes(5 << 20)), "over 4 MiB")],
    ids=lambda value: value if isinstance(value, str) else "")
def test_these_are_not_retried_and_no_secret_is_shown(lab, receiver, reply, message):
    server = receiver(reply).start()
    messages = report(lab, VERSION_1, "-o", f"otlp:http://user:hush@{server.address}/in?key=hush", "-o", "a.csv",
                      status=1, env={f"{OTLP}HEADERS": "key=Token hush-hush"}).stderr
    (request,) = server.requests
    assert request.path == "/in?key=hush" and request.headers["Authorization"] == "Basic dXNlcjpodXNo"
    assert unsent(messages) == (len(encoded_spans(request.body)),) * 2
    assert message in messages and "hush" not in messages and "Wrote a.csv" in messages


def test_a_redirect_is_not_followed(lab, receiver):
    elsewhere = receiver().start()
    server = receiver(Reply(307, headers={"Location": f"http://{elsewhere.address}/"})).start()
    assert "redirects are not followed" in report(lab, VERSION_1, "-o", server.output, status=1).stderr
    assert not elsewhere.requests


@pytest.mark.parametrize("partial, message", [
    (b"\x08\x03" + field(2, b"too old"), "rejected 3 of 14 spans: too old\n.*Sent 11 spans"),
    (field(2, b"slow down"), "says: slow down\n.*Sent 14 spans"), (b"\x08\x7f", "rejected 14 of 14")])
def test_partial_success_is_reported_and_not_retried(lab, receiver, partial, message):
    server = receiver(Reply(200, field(1, partial))).start()
    assert re.search(message, report(lab, capture(lab, "spans 7"), "-o", server.output).stderr)
    assert len(server.requests) == 1


def test_a_stuck_receiver_costs_a_live_trace_only_its_own_spans(lab, receiver):
    server = receiver().start()
    server.may_answer.clear()
    puppet, tracer = lab.launch("-o", server.output, "-o", "stats:run1.stats", "--buffer-size", "64M",
                                outputs=False, env={f"{OTLP}TIMEOUT": "0"})
    puppet.do("spans 200003")
    puppet.finish()
    tracer.wait()
    assert (tracer.stats["spans"], tracer.stats["lost"]) == (400006, 0)
    assert unsent(tracer.messages) == (400006, 400006) and len(server.requests) == 1
    assert "the queue of 32.0 MiB full" in tracer.messages


def test_a_live_trace_fails_if_nothing_of_it_is_left(lab, receiver):
    puppet, tracer = lab.launch("-o", receiver(Reply(404)).start().output, outputs=False)
    puppet.do("spans 7")
    puppet.finish()
    assert unsent(tracer.wait(125).messages) == (14, 14)


def test_a_report_gives_up_on_a_dead_receiver(lab, receiver):
    done = report(lab, capture(lab, "spans 50021"), "-o", receiver().output, "-o", "a.csv", status=1,
                  env={f"{OTLP}TIMEOUT": "100"})
    assert unsent(done.stderr) == (100042, 100042) and ",50021," in (lab.folder / "a.csv").read_text()


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_report_waits_for_a_slow_receiver(lab, receiver, interrupt):
    server = receiver().start()
    server.may_answer.clear()
    path = capture(lab, "spans 50021")
    run = Tracer(lab.start(TRACEBPF, "report", path, "-o", server.output, stderr=subprocess.PIPE,
                           env={f"{OTLP}TIMEOUT": str(1000 * TIMEOUT)}), None)
    wait_until(lambda: server.requests and process_status(run.pid)["State"][0] == "S", "its queue is full")
    if interrupt:
        run.send(signal.SIGINT)
        assert "interrupted" in run.wait(1).messages and len(server.requests) == 1
    else:
        server.may_answer.set()
        assert "Sent 100,042 spans" in run.wait().messages
        assert len(set(encoded_spans(server.received))) == 100042


def test_a_slow_receiver_does_not_hold_up_the_other_outputs_of_a_report(lab, receiver):
    server = receiver().start()
    server.may_answer.clear()
    run = Tracer(lab.start(TRACEBPF, "report", capture(lab, "spans 50021"), "-o", server.output, "-o", "otlp:file",
                           "-o", "a.csv", stderr=subprocess.PIPE, env={f"{OTLP}TIMEOUT": "0"}), None)
    table = lab.folder / "a.csv"
    wait_until(lambda: table.exists() and ",50021," in table.read_text(), "the table is written")
    assert len(server.requests) <= 1
    server.may_answer.set()
    assert "Sent 100,042 spans" in run.wait().messages
    assert (server.received == (lab.folder / "file").read_bytes()) is True


def test_an_answer_that_is_not_protobuf_is_no_proof(lab, receiver):
    server = receiver(Reply(200, b'{"ok":1}', {"Content-Type": "application/json"})).start()
    assert "check that it has kept the spans" in report(lab, VERSION_1, "-o", server.output).stderr


def test_a_failure_that_was_overcome_is_not_blamed(lab, receiver):
    server = receiver(Reply(503), Reply()).start()
    puppet, tracer = lab.launch("-o", server.output, env={f"{OTLP}TIMEOUT": "0"})
    puppet.do("spans 1")
    wait_until(lambda: len(server.requests) == 2 and server.answered == 2, "the retry is accepted")
    server.may_answer.clear()
    puppet.do("spans 7")
    puppet.finish()
    assert re.search("were not sent .*too slow", tracer.wait().messages)


@official
def test_a_filter_changes_no_id(lab):
    lab.tracer("-o", "demo.tbpf", "--", shutil.copy(BUILD / "demo", lab.folder)).wait()
    whole, _ = exported(lab, "demo.tbpf")
    requests = sorted(span.end - span.begin for span in whole if span.name == "request")
    some, _ = exported(lab, "demo.tbpf", "--only", "request", "--min-duration", f"{requests[len(requests) // 2]}ns")
    kept = {(span.id, span.begin) for span in some if span.name == "request"}
    assert 0 < len(kept) < len(requests) and kept <= {(span.id, span.begin) for span in whole}


def test_https_checks_the_certificate(lab, receiver):
    import ssl  # The virtual machines import this file, and may lack OpenSSL.

    made = lab.run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                   "-keyout", "key", "-out", "cert", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
    assert made.returncode == 0, made.stderr
    server = receiver()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=lab.folder / "cert")
    context.load_cert_chain(lab.folder / "cert", lab.folder / "key")
    context.verify_mode = ssl.CERT_REQUIRED
    server.socket = context.wrap_socket(server.socket, server_side=True)
    output = f"otlp:https://{server.start().address}"
    assert "certificate" in report(lab, VERSION_1, "-o", output, status=1).stderr and not server.requests
    report(lab, VERSION_1, "-o", output, env={f"{OTLP}CERTIFICATE": "cert", f"{OTLP}CLIENT_CERTIFICATE": "cert",
                                              f"{OTLP}CLIENT_KEY": "key"})
    assert len(server.requests) == 1


@pytest.mark.parametrize("output, status, message", [
    ("http://u:hush@{}", 2, "only otlp takes a URL"), ("chrome:http://{}", 2, "only otlp"),
    ("otlp:grpc://u:hush@{}", 2, "not gRPC"), ("otlp:{}", 2, "otlp:http://HOST"),
    ("otlp:http://", 1, "no valid URL"), ("otlp:http://u:hush@{}x", 1, "no valid URL")])
def test_mistakes_are_explained_before_anything_is_touched(lab, receiver, output, status, message):
    server = receiver().start()
    done = report(lab, VERSION_1, "-o", "a.csv", "-o", output.format(server.address), status=status)
    assert message in done.stderr and "hush" not in done.stderr
    assert not server.requests and not list(lab.folder.iterdir())


@pytest.mark.parametrize("variable, value, remedy", [
    ("HEADERS", "a=b,hush", "name=value"), ("HEADERS", "a=hush%0d%0ab: c", "no line breaks"),
    ("TRACES_HEADERS", "a: hush==", "name=value"), ("TIMEOUT", "5s", "milliseconds"),
    ("COMPRESSION", "zstd", "gzip or none"), ("CERTIFICATE", "missing", "PEM file")])
def test_a_bad_variable_is_ignored_with_a_warning(lab, receiver, variable, value, remedy):
    server = receiver().start()
    done = report(lab, VERSION_1, "-o", server.output, env={f"{OTLP}HEADERS": "good=1", OTLP + variable: value})
    assert re.search(f"warning: ignoring {OTLP}{variable}, .*{remedy}", done.stderr) and "hush" not in done.stderr
    ((_, headers, _),) = server.requests
    assert "a" not in headers and ("good" in headers) == (variable != "HEADERS")


def test_without_libcurl_only_a_url_is_refused(lab, receiver):
    objects = [path for path in (TRACEBPF.parent / "obj").rglob("*.o")
               if path.name != "http.o" and path.relative_to(TRACEBPF.parent / "obj").parts[0] in ("lib", "loader")
               and (ROOT / path.relative_to(TRACEBPF.parent / "obj")).with_suffix(".c").exists()]
    objects += (TRACEBPF.parent / "obj").rglob("html_page.o")
    assert "libcurl" not in lab.run("ldd", TRACEBPF).stdout
    libraries = re.search(r"^LIBS := (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1].split()
    built = lab.compile("cc", f"-I{ROOT}", "-D_GNU_SOURCE", ROOT / "loader/output/otlp/http.c", *objects, *libraries)
    done = lab.run(built, "report", VERSION_1, "-o", receiver().output)
    assert done.returncode == 1 and "built without libcurl" in done.stderr
    assert lab.run(built, "report", VERSION_1, "-o", "otlp:file").returncode == 0
    assert encoded_spans((lab.folder / "file").read_bytes())
