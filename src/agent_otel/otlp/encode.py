"""Fills OTLP requests straight from journal records."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from agent_otel import conventions as names
from agent_otel.journal.records import Header, Log, Point, Span
from agent_otel.otlp.instruments import INSTRUMENTS, Snapshot, Stream
from agent_otel.version import __version__

_MODULES = {"traces": trace_service_pb2, "logs": logs_service_pb2, "metrics": metrics_service_pb2}
# The protocol names its fields after these.
_NOUNS = {"traces": "spans", "logs": "logs", "metrics": "metrics"}
_OUR_SCOPE = (names.SCOPE_NAME, __version__)
_LOCAL_PARENT = trace_pb2.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE_PARENT = _LOCAL_PARENT | trace_pb2.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_CACHED_ATTRIBUTES = 2048
_CACHED_BYTES = 512


class Service:
    """One signal's collector service and its messages."""

    def __init__(self, signal: str) -> None:
        module = _MODULES[signal]
        (service,) = module.DESCRIPTOR.services_by_name.values()
        method = service.methods_by_name["Export"]
        self.grpc_path = f"/{service.full_name}/{method.name}"
        self.request_type: type[Message] = getattr(module, method.input_type.name)
        self.response_type: type[Message] = getattr(module, method.output_type.name)
        self._noun = _NOUNS[signal]
        # Most attributes recur, and merging their bytes costs a fraction of building them.
        self._encoded: dict[tuple[str, Any, type], bytes] = {}

    def request(self, header: Header, items: Sequence[Any]) -> Message:
        """Raises `ValueError` or `TypeError` if an item cannot be expressed in OTLP."""
        request = self.request_type()
        for (resource, scope), run in groupby(items, _origin) if items else [((None, None), ())]:
            group = getattr(request, f"resource_{self._noun}").add()
            if resource is None:
                resource = header.resource
            elif self._noun == "metrics":
                resource = {"service.instance.id": header.writer, **resource}
            _fill_attributes(group.resource.attributes, resource)
            scoped = getattr(group, f"scope_{self._noun}").add()
            scoped.scope.name, scoped.scope.version = scope or _OUR_SCOPE
            for item in run:
                if type(item) is Span:
                    self._add_span(scoped.spans, item)
                elif type(item) is Log:
                    _add_log(scoped.log_records, item)
                elif type(item) is Point:
                    _add_point(scoped.metrics, item)
                else:
                    _add_snapshot(scoped.metrics, item)
        return request

    def _add_span(self, spans: Any, record: Span) -> None:
        span = spans.add()
        span.trace_id = _id(record.trace_id, 16)
        span.span_id = _id(record.span_id, 8)
        if record.parent_id:
            span.parent_span_id = _id(record.parent_id, 8)
        span.name = record.name
        span.kind = record.kind
        span.flags = record.flags | (_REMOTE_PARENT if record.remote_parent else _LOCAL_PARENT)
        span.start_time_unix_nano = record.start
        span.end_time_unix_nano = record.end
        span.MergeFromString(b"".join(self._attribute_bytes(record.attributes)))
        if record.trace_state:
            span.trace_state = record.trace_state
        if record.status:
            span.status.code = record.status
            span.status.message = record.status_message
        for event in record.events:
            added = span.events.add(name=event.name, time_unix_nano=event.time)
            _fill_attributes(added.attributes, event.attributes)
        for link in record.links:
            added = span.links.add(trace_id=_id(link.trace_id, 16), span_id=_id(link.span_id, 8))
            _fill_attributes(added.attributes, link.attributes)
        if record.dropped_attributes or record.dropped_events or record.dropped_links:
            span.dropped_attributes_count = record.dropped_attributes
            span.dropped_events_count = record.dropped_events
            span.dropped_links_count = record.dropped_links

    def _attribute_bytes(self, attributes: Mapping[str, Any]) -> list[bytes]:
        cache, parts = self._encoded, []
        for key, value in attributes.items():
            # The type is part of the key because 1, 1.0 and True are equal.
            entry = (key, value, type(value))
            try:
                parts.append(cache[entry])
            except (KeyError, TypeError) as miss:
                holder = trace_pb2.Span()
                _fill_value(holder.attributes.add(key=key).value, value)
                parts.append(encoded := holder.SerializeToString())
                if isinstance(miss, KeyError) and len(encoded) < _CACHED_BYTES:
                    if len(cache) >= _CACHED_ATTRIBUTES:
                        cache.clear()
                    cache[entry] = encoded
        return parts


def _origin(item: Any) -> tuple[Any, Any]:
    return getattr(item, "resource", None), getattr(item, "scope", None)


def _id(text: str, size: int) -> bytes:
    if len(raw := bytes.fromhex(text)) != size:
        raise ValueError(f"an id must have {size} bytes")
    return raw


def _fill_attributes(target: Any, attributes: Mapping[str, Any]) -> None:
    for key, value in attributes.items():
        _fill_value(target.add(key=key).value, value)


def _fill_value(target: AnyValue, value: Any) -> None:
    if isinstance(value, str):
        target.string_value = value
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int) and -(2**63) <= value < 2**63:
        target.int_value = value
    elif isinstance(value, float):
        target.double_value = value
    elif isinstance(value, list | tuple):
        target.array_value.SetInParent()
        for item in value:
            _fill_value(target.array_value.values.add(), item)
    elif isinstance(value, dict):
        target.kvlist_value.SetInParent()
        _fill_attributes(target.kvlist_value.values, value)
    elif value is not None:
        target.string_value = str(value)


def _add_log(logs: Any, record: Log) -> None:
    log = logs.add(
        time_unix_nano=record.time,
        observed_time_unix_nano=record.time,
        severity_number=record.severity,
        event_name=record.name,
        trace_id=_id(record.trace_id, 16) if record.trace_id else b"",
        span_id=_id(record.span_id, 8) if record.span_id else b"",
    )
    # Several log stores show only the body, and an event would be a blank line there.
    _fill_value(log.body, record.name if record.body is None else record.body)
    _fill_attributes(log.attributes, record.attributes)


def _temporality(*, delta: bool) -> int:
    if delta:
        return metrics_pb2.AGGREGATION_TEMPORALITY_DELTA
    return metrics_pb2.AGGREGATION_TEMPORALITY_CUMULATIVE


def _add_point(metrics: Any, record: Point) -> None:
    """The journal keeps only the count and sum of another program's histogram."""
    metric = metrics.add(name=record.name, unit=record.unit)
    if record.instrument in ("sum", "gauge"):
        data = getattr(metric, record.instrument)
        point = data.data_points.add(as_double=record.value)
    else:
        data = metric.summary if record.instrument == "summary" else metric.histogram
        point = data.data_points.add(sum=record.value, count=record.count)
    if record.instrument == "sum":
        data.is_monotonic = record.monotonic
    if record.instrument not in ("gauge", "summary"):
        data.aggregation_temporality = _temporality(delta=not record.cumulative)
    point.start_time_unix_nano = record.start or 0
    point.time_unix_nano = record.time
    _fill_attributes(point.attributes, record.attributes)


def _add_snapshot(metrics: Any, snapshot: Snapshot) -> None:
    for name, streams in snapshot.streams.items():
        instrument = INSTRUMENTS[name]
        metric = metrics.add(name=name, unit=instrument.unit, description=instrument.description)
        data = metric.histogram if instrument.bounds else metric.sum
        data.aggregation_temporality = _temporality(delta=snapshot.delta)
        if not instrument.bounds:
            data.is_monotonic = True
        for stream in streams.values():
            point = data.data_points.add(**_numbers(name, stream))
            point.start_time_unix_nano = snapshot.start
            point.time_unix_nano = snapshot.time
            _fill_attributes(point.attributes, stream.labels)
            if stream.exemplar:
                trace_id, span_id, time, value = stream.exemplar
                exemplar = point.exemplars.add(time_unix_nano=time, as_double=value)
                exemplar.trace_id, exemplar.span_id = _id(trace_id, 16), _id(span_id, 8)


def _numbers(name: str, stream: Stream) -> dict[str, Any]:
    if bounds := INSTRUMENTS[name].bounds:
        return {
            "explicit_bounds": bounds,
            "bucket_counts": stream.buckets,
            "count": sum(stream.buckets),
            "sum": stream.total,
            "min": stream.low,
            "max": stream.high,
        }
    return (
        {"as_double": stream.total} if name == names.METRIC_COST else {"as_int": int(stream.total)}
    )
