"""An OTLP collector on loopback, which decodes with the official `opentelemetry-proto` package."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from harness.answer import Json


class Collector(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies: list[bytes] = []
        self.arrival = threading.Condition()

    def exports(self) -> list[ExportTraceServiceRequest]:
        return [ExportTraceServiceRequest.FromString(body) for body in self.bodies]

    def spans(self, count: int) -> list[Span]:
        """Waits for `count` spans, and returns all that have come, in the order of their starts."""
        with self.arrival:
            self.arrival.wait_for(lambda: len(self._spans()) >= count)
            return sorted(self._spans(), key=lambda span: span.start_time_unix_nano)

    def _spans(self) -> list[Span]:
        resources = (it for export in self.exports() for it in export.resource_spans)
        return [span for it in resources for scope in it.scope_spans for span in scope.spans]


@contextmanager
def collecting() -> Iterator[Collector]:
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield collector
        finally:
            collector.shutdown()


def values(attributes: Iterable[KeyValue]) -> Json:
    pairs = [(it.key, value) for it in attributes for _, value in it.value.ListFields()]
    assert len(dict(pairs)) == len(pairs), f"a key is repeated in {pairs}"
    return dict(pairs)


class _Handler(BaseHTTPRequestHandler):
    server: Collector

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if (self.path, self.headers["content-type"]) != ("/v1/traces", "application/x-protobuf"):
            self.send_error(400)
            return
        self.send_response(200)
        self.end_headers()
        with self.server.arrival:
            self.server.bodies.append(body)
            self.server.arrival.notify_all()
