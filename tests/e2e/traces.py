"""Reads a run's outputs strictly, and checks what must hold for every trace."""
import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Decimal


@dataclass
class Span:
    name: str
    group: str
    pid: int
    tid: int
    begin: int
    end: int
    args: dict
    parent: "Span" = None

    def __post_init__(self):
        """Keeps apart the arguments that nearly every span has."""
        self.args = dict(self.args)
        self.location = self.args.pop("source_location", None)
        self.overhead = self.args.pop("overhead_ns", 0)

    @property
    def flag(self):
        return self.args.get("incomplete")

    @property
    def path(self):
        own = f"{self.name} <{self.flag}>" if self.flag else self.name
        return f"{self.parent.path}/{own}" if self.parent else own


def refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def parse(data):
    return json.loads(data.decode("utf-8"), parse_float=Decimal, parse_constant=refuse)


def nanoseconds(microseconds):
    return int(microseconds * 1000)


def span_of(event, duration):
    begin = nanoseconds(event["ts"])
    return Span(event["name"], event["cat"], event["pid"], event["tid"], begin, begin + duration,
                event.get("args", {}))


def nest(spans):
    stacks = defaultdict(list)
    for span in sorted(spans, key=lambda span: span.begin):
        stack = stacks[span.pid, span.tid]
        while stack and stack[-1].end < span.begin:
            stack.pop()
        if stack:
            span.parent = stack[-1]
            assert span.parent.begin < span.begin <= span.end < span.parent.end, "spans overlap"
        stack.append(span)
        yield span


class Trace:
    def __init__(self, data):
        self.events = parse(data)
        self.spans = list(nest(span_of(e, nanoseconds(e["dur"])) for e in self.phase("X")))
        ends = {e["id2"]["local"]: nanoseconds(e["ts"]) for e in self.phase("e")}
        self.async_spans = [span_of(e, ends.pop(e["id2"]["local"]) - nanoseconds(e["ts"]))
                            for e in self.phase("b")]
        assert not ends

    def phase(self, phase):
        return [event for event in self.events if event["ph"] == phase]

    def named(self, name):
        return [span for span in self.spans + self.async_spans if span.name == name]

    def paths(self, pid=None):
        return Counter(span.path for span in self.spans if pid in (None, span.pid))

    def names(self, kind):
        """The last name of each thread or process."""
        return {e["tid"]: e["args"]["name"] for e in self.phase("M") if e["name"] == kind}

    @property
    def origin(self):
        return int(self.events[0]["args"]["monotonic_origin_ns"])

    @property
    def is_complete(self):
        return self.events[-1]["name"] == "tracebpf_complete"


def is_shortened(shown, name):
    """Whether a name of over 255 bytes is shown by its start, a hash and its end."""
    start, digest, end = shown.split("…")
    return (name.startswith(start) and len(digest) == 12 and name.endswith(end)
            and 249 <= len(shown.encode()) <= 255)


def work(count, under=""):
    """The paths that the puppet's "spans COUNT" makes."""
    return Counter({f"{under}work": count, f"{under}work/step": count})
