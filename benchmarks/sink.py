"""An OTLP/HTTP receiver that decodes each request and counts its spans, and does nothing else."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Sink(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.batches = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    def spans(self):
        """Decoded only now, so that the receiver takes no CPU from what is being measured."""
        requests = map(ExportTraceServiceRequest.FromString, self.batches)
        scopes = (
            scope for r in requests for group in r.resource_spans for scope in group.scope_spans
        )
        return sum(len(scope.spans) for scope in scopes)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("/v1/traces"):
            zipped = self.headers["Content-Encoding"] == "gzip"
            self.server.batches.append(gzip.decompress(body) if zipped else body)
        self.send_response(200)
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
