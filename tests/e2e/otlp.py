"""A receiver on loopback, and two ways to read what it gets."""
import gzip
import json
import subprocess
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from conda import programs
from harness import TIMEOUT
from protobuf import take_field

Request = namedtuple("Request", "path headers body")
Reply = namedtuple("Reply", "status body headers", defaults=(200, b"", {}))
HANG_UP = Reply(None)


def encoded_spans(message, path=(1, 2, 2)):
    """Needs no package."""
    found, rest = [], memoryview(message)
    while rest:
        number, data, rest = take_field(rest)
        if number == path[0]:
            found += encoded_spans(data, path[1:]) if path[1:] else [bytes(data)]
    return found


def official_python():
    return programs("otlp", "opentelemetry-proto=1.45.1") / "python"


def decode(message):
    """Also checks what must hold for every export, and gives each span its path."""
    done = subprocess.run([official_python(), "-I", Path(__file__).with_name("otlp_decode.py")],
                          input=message, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    spans = [SimpleNamespace(**span) for span in json.loads(done.stdout)]
    by_id = {span.id: span for span in spans}
    assert len(by_id) == len(spans)
    assert len({span.trace for span in spans}) == sum(not span.parent for span in spans)
    for span in sorted(spans, key=lambda span: span.begin):
        assert (len(span.trace), len(span.id), span.kind, span.scope) == (32, 16, 1, "tracebpf")
        assert all(span.begin < time < span.end for _, time, _ in span.events)
        assert all(by_id[other].trace == trace for trace, other, _ in span.links)
        span.linked = [(by_id[other].name, args["tracebpf.flow"]) for _, other, args in span.links]
        span.path = span.name
        if span.parent:
            parent = by_id[span.parent]
            assert parent.trace == span.trace and parent.begin < span.begin <= span.end < parent.end
            span.path = f"{parent.path}/{span.name}"
    return spans


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        server.requests.append(Request(self.path, self.headers, body))
        server.may_answer.wait(TIMEOUT)
        reply = server.replies.pop(0) if len(server.replies) > 1 else server.replies[0]
        server.answered += 1
        if reply is HANG_UP:
            self.close_connection = True
            return
        self.send_response(reply.status)
        headers = {"Content-Type": "application/x-protobuf", "Content-Length": len(reply.body)}
        for name, value in {**headers, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Gives the replies in turn, and then the last for ever. Until it starts, it refuses connections."""

    def __init__(self, *replies):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.socket.bind(self.server_address)
        self.address = f"127.0.0.1:{self.socket.getsockname()[1]}"
        self.output = f"otlp:http://{self.address}"
        self.replies = list(replies) or [Reply()]
        self.requests = []
        self.answered = 0
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.thread = threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True)

    def start(self):
        self.server_activate()
        self.thread.start()
        return self

    def handle_error(self, *_):
        """The tracer may hang up on it."""

    def stop(self):
        self.may_answer.set()
        if self.thread.is_alive():
            self.shutdown()
        self.server_close()

    @property
    def received(self):
        return b"".join(request.body for request in self.requests)
