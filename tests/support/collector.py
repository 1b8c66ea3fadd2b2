"""A loopback OTLP collector that decodes what it is sent and fails on request.

    with Collector() as collector:          # or "http/json", or "grpc"
        run(command, env=collector.env("traces", "logs"))
        assert [span["name"] for span in collector.spans] == [...]

`spans`, `logs` and `metrics` (one entry per data point) are plain dicts of what was accepted.
To fail, queue replies in `script`, or set `respond` to a function from a `Request` to a `Reply`
(None accepts).
"""

import json
import socket
import threading
import time
import zlib
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from google.rpc import error_details_pb2, status_pb2
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

from agent_otel.otlp.json_mapping import from_json, to_json

SERVICES = {
    "traces": (trace_service_pb2, "Trace", "rejected_spans"),
    "logs": (logs_service_pb2, "Logs", "rejected_log_records"),
    "metrics": (metrics_service_pb2, "Metrics", "rejected_data_points"),
}
GRPC_CODES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "UNIMPLEMENTED",
    413: "RESOURCE_EXHAUSTED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


@dataclass
class Reply:
    """An answer in HTTP's terms. Over gRPC it becomes the matching status."""

    status: int = 200
    headers: dict = field(default_factory=dict)
    # In place of an OTLP response. The request then does not count as accepted.
    body: bytes | None = None
    rejected: int = 0
    message: str = ""
    retry_after: int | None = None
    delay: float = 0
    # Close the connection with no answer (HTTP only).
    hang_up: bool = False


SILENCE = Reply(status=503, delay=3600)


@dataclass
class Request:
    signal: str
    path: str
    headers: dict
    size: int
    message: object
    time: float = field(default_factory=time.monotonic)
    accepted: bool = False

    @cached_property
    def items(self):
        return list(FLATTEN[self.signal](self.message))


class Collector:
    def __init__(self, protocol="http/protobuf", *, listening=True, tls=None):
        """With `listening=False` (HTTP) the port refuses connections until `listen()`.

        `tls` is an `ssl.SSLContext` for HTTP, and `grpc.ServerCredentials` for gRPC.
        """
        self.protocol = protocol
        self.requests = []
        self.script = deque()
        self.respond = lambda request: None
        self._closed = threading.Event()
        self._serving = False
        if protocol == "grpc":
            self._server, self.port = _grpc_server(self, tls)
        else:
            self._server = _HttpServer(self, tls)
            self.port = self._server.server_address[1]
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        if listening:
            self.listen()

    def listen(self):
        self._serving = True
        self._server.start()

    def close(self):
        self._closed.set()
        if self.protocol == "grpc":
            self._server.stop(0).wait()
            return
        if self._serving:
            self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def env(self, *signals):
        """The variables that send `signals` here: traces alone, if none is named."""
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.endpoint}
        if self.protocol != "http/protobuf":
            env["OTEL_EXPORTER_OTLP_PROTOCOL"] = self.protocol
        for signal in SERVICES if signals else ():
            env[f"OTEL_{signal.upper()}_EXPORTER"] = "otlp" if signal in signals else "none"
        return env

    def accepted(self, signal):
        requests = (r for r in list(self.requests) if r.accepted and r.signal == signal)
        return [item for request in requests for item in request.items]

    spans = property(lambda self: self.accepted("traces"))
    logs = property(lambda self: self.accepted("logs"))
    metrics = property(lambda self: self.accepted("metrics"))

    def total(self, name, of="value", **labels):
        """A metric's `value`, `sum` or `count` over all series that have these labels."""
        series = {}
        for number, point in enumerate(self.metrics):
            if point["name"] == name and labels.items() <= point["attributes"].items():
                key = repr((point["resource"], sorted(point["attributes"].items())))
                series[key if point["cumulative"] else number] = point[of]
        return sum(series.values())

    def _answer(self, request):
        self.requests.append(request)
        reply = (self.script.popleft() if self.script else self.respond(request)) or Reply()
        self._closed.wait(reply.delay)
        request.accepted = reply.status == 200 and reply.body is None and not reply.hang_up
        module, name, rejected = SERVICES[request.signal]
        response = getattr(module, f"Export{name}ServiceResponse")()
        if reply.rejected or reply.message:
            setattr(response.partial_success, rejected, reply.rejected)
            response.partial_success.error_message = reply.message
        return reply, response


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def _request_type(signal):
    module, name, _ = SERVICES[signal]
    return getattr(module, f"Export{name}ServiceRequest")


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, collector, tls):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.collector = collector
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def start(self):
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients are killed in mid-request on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionError
        signal = self.path.partition("?")[0].rpartition("/v1/")[2]
        if signal not in SERVICES:
            return self._send(Reply(404), "text/plain", b"404 page not found")
        if self.headers["Content-Encoding"]:
            body = zlib.decompress(body, 31 if self.headers["Content-Encoding"] == "gzip" else 15)
        kind = self.headers["Content-Type"]
        if "json" in kind:
            message = from_json(json.loads(body), _request_type(signal))
        else:
            message = _request_type(signal).FromString(body)
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(signal, self.path, headers, len(body), message)
        reply, response = self.server.collector._answer(request)
        if reply.hang_up:
            self.connection.shutdown(socket.SHUT_RDWR)
            raise ConnectionError
        if reply.status != 200:
            response = status_pb2.Status(message=reply.message)
        if reply.body is not None:
            return self._send(reply, "text/html", reply.body)
        if "json" in kind:
            return self._send(reply, kind, json.dumps(to_json(response)).encode())
        return self._send(reply, kind, response.SerializeToString())

    def _send(self, reply, kind, body):
        self.send_response(reply.status)
        headers = {"Content-Type": kind, "Content-Length": len(body), **reply.headers}
        if reply.retry_after is not None:
            headers["Retry-After"] = reply.retry_after
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _grpc_server(collector, tls):
    import grpc

    def export(signal, body, context):
        message = _request_type(signal).FromString(body)
        headers = dict(context.invocation_metadata())
        reply, response = collector._answer(Request(signal, "", headers, len(body), message))
        if reply.status == 200:
            return response.SerializeToString()
        code = grpc.StatusCode[GRPC_CODES[reply.status]]
        if reply.retry_after is not None:
            status = status_pb2.Status(code=code.value[0], message=reply.message)
            status.details.add().Pack(
                error_details_pb2.RetryInfo(retry_delay={"seconds": reply.retry_after})
            )
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        return context.abort(code, reply.message)

    handlers = [
        grpc.method_handlers_generic_handler(
            module.DESCRIPTOR.services_by_name[f"{name}Service"].full_name,
            {"Export": grpc.unary_unary_rpc_method_handler(partial(export, signal))},
        )
        for signal, (module, name, _) in SERVICES.items()
    ]
    server = grpc.server(ThreadPoolExecutor(16), handlers)
    if tls:
        return server, server.add_secure_port("127.0.0.1:0", tls)
    return server, server.add_insecure_port("127.0.0.1:0")


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    return getattr(value, kind) if kind else None


def _attributes(pairs):
    return {pair.key: _value(pair.value) for pair in pairs}


def _ids(item):
    return {"trace_id": item.trace_id.hex() or None, "span_id": item.span_id.hex() or None}


def _walk(groups, scopes, items):
    for group in groups:
        resource = _attributes(group.resource.attributes)
        for scoped in getattr(group, scopes):
            for item in getattr(scoped, items):
                yield item, {"resource": resource, "scope": scoped.scope.name}


def _spans(request):
    for span, origin in _walk(request.resource_spans, "scope_spans", "spans"):
        yield {
            **origin,
            **_ids(span),
            "parent_id": span.parent_span_id.hex() or None,
            "name": span.name,
            "kind": span.kind,
            "flags": span.flags,
            "trace_state": span.trace_state,
            "start": span.start_time_unix_nano,
            "end": span.end_time_unix_nano,
            "status": span.status.code,
            "status_message": span.status.message,
            "attributes": _attributes(span.attributes),
            "dropped_attributes": span.dropped_attributes_count,
            "events": [
                {"name": e.name, "time": e.time_unix_nano, "attributes": _attributes(e.attributes)}
                for e in span.events
            ],
            "links": [{**_ids(k), "attributes": _attributes(k.attributes)} for k in span.links],
        }


def _logs(request):
    for log, origin in _walk(request.resource_logs, "scope_logs", "log_records"):
        yield {
            **origin,
            **_ids(log),
            "name": log.event_name,
            "time": log.time_unix_nano,
            "severity": log.severity_number,
            "body": _value(log.body),
            "attributes": _attributes(log.attributes),
        }


def _metrics(request):
    for metric, origin in _walk(request.resource_metrics, "scope_metrics", "metrics"):
        instrument = metric.WhichOneof("data")
        data = getattr(metric, instrument)
        for point in data.data_points:
            if instrument in ("sum", "gauge"):
                numbers = {"value": getattr(point, point.WhichOneof("value"))}
            else:
                numbers = {"sum": point.sum, "count": point.count}
            yield {
                **origin,
                **numbers,
                "name": metric.name,
                "unit": metric.unit,
                "instrument": instrument,
                "cumulative": getattr(data, "aggregation_temporality", None) == 2,
                "start": point.start_time_unix_nano,
                "time": point.time_unix_nano,
                "attributes": _attributes(point.attributes),
                "bounds": list(getattr(point, "explicit_bounds", ())),
                "buckets": list(getattr(point, "bucket_counts", ())),
                "exemplars": [_ids(exemplar) for exemplar in getattr(point, "exemplars", ())],
            }


FLATTEN = {"traces": _spans, "logs": _logs, "metrics": _metrics}
