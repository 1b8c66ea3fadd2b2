"""One resource's part of an OTLP protobuf request, as JSON. Nothing in it names its signal."""

from typing import Any

import msgspec
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.logs.v1.logs_pb2 import ResourceLogs
from opentelemetry.proto.metrics.v1.metrics_pb2 import ResourceMetrics
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans


def _are_spans(group: ResourceSpans) -> bool:
    spans = (span for scope in group.scope_spans for span in scope.spans)
    return all(len(span.trace_id) == 16 and span.start_time_unix_nano for span in spans)


def _are_metrics(group: ResourceMetrics) -> bool:
    metrics = (metric for scope in group.scope_metrics for metric in scope.metrics)
    return all(metric.name and metric.WhichOneof("data") for metric in metrics)


def _are_logs(group: ResourceLogs) -> bool:
    logs = (log for scope in group.scope_logs for log in scope.log_records)
    return all(log.time_unix_nano or log.observed_time_unix_nano for log in logs)


_SIGNALS: tuple[tuple[str, Any, Any], ...] = (
    ("resourceSpans", ResourceSpans, _are_spans),
    ("resourceMetrics", ResourceMetrics, _are_metrics),
    ("resourceLogs", ResourceLogs, _are_logs),
)


def as_json(data: bytes) -> bytes | None:
    for key, kind, fits in _SIGNALS:
        try:
            group = kind.FromString(data)
        except DecodeError:
            continue
        if fits(group):
            return msgspec.json.encode({key: [MessageToDict(group)]}) + b"\n"
    return None
