"""Prints the ExportTraceServiceRequest on standard input as JSON, by the official classes.

It runs in conda-forge's Python, where those are installed; see otlp.py."""
import json
import sys

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def attributes(pairs):
    found = {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}
    assert len(found) == len(pairs) and "" not in found, "keys must be unique, and not empty"
    return found


def describe(span, resource, scope):
    return {"name": span.name, "trace": span.trace_id.hex(), "id": span.span_id.hex(),
            "parent": span.parent_span_id.hex(), "kind": span.kind, "begin": span.start_time_unix_nano,
            "end": span.end_time_unix_nano, "args": attributes(span.attributes),
            "events": [(event.name, event.time_unix_nano, attributes(event.attributes))
                       for event in span.events],
            "dropped_events": span.dropped_events_count,
            "links": [(link.trace_id.hex(), link.span_id.hex(), attributes(link.attributes))
                      for link in span.links],
            "resource": attributes(resource.attributes), "scope": scope.name}


request = ExportTraceServiceRequest.FromString(sys.stdin.buffer.read())
size = request.ByteSize()
request.DiscardUnknownFields()
assert request.ByteSize() == size, "there are unknown fields"
json.dump([describe(span, group.resource, scoped.scope) for group in request.resource_spans
           for scoped in group.scope_spans for span in scoped.spans], sys.stdout)
