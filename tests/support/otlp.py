"""A collector of spans: an OTLP/HTTP receiver on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

_KINDS = ("UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")


class Span(NamedTuple):
    """Ids are in hexadecimal, and a root's `parent` is empty."""

    service: str
    name: str
    kind: str
    trace: str
    id: str
    parent: str
    attributes: dict
    failed: bool


def traceparent(trace="ab" * 16, span="cd" * 8):
    return f"00-{trace}-{span}-01"


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        receiver = self.server.receiver
        receiver.answering.wait()
        if self.path == "/v1/traces":
            receiver.take(body, self.headers)
        self.send_response(200 if self.path == "/v1/traces" else 404)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Receiver:
    """A context manager. `variables` have a process export to it; clearing `answering` hangs it.

    `received` has every byte that came, and `headers` those of the last request.
    """

    def __init__(self):
        self.spans, self.received, self.headers = [], bytearray(), {}
        self.answering = threading.Event()
        self.answering.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.receiver = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def take(self, body, headers):
        self.received += body
        self.headers = headers
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = _plain(group.resource.attributes)["service.name"]
            self.spans += [
                Span(
                    service,
                    span.name,
                    _KINDS[span.kind],
                    *(id.hex() for id in (span.trace_id, span.span_id, span.parent_span_id)),
                    _plain(span.attributes),
                    span.status.code == span.status.STATUS_CODE_ERROR,
                )
                for scope in group.scope_spans
                for span in scope.spans
            ]

    def named(self, name, kind=None):
        return [span for span in self.spans if span.name == name and kind in (None, span.kind)]

    def lineage(self, span):
        """`span`, after those of its ancestors that have come, outermost first."""
        parent = next((each for each in self.spans if each.id == span.parent), None)
        return [*self.lineage(parent), span] if parent else [span]
