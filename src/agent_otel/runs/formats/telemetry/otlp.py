"""Reads OTLP/JSON, and the near misses that protobuf's own printer and Tempo write.

Those have base64 ids, enum names for numbers, snake_case keys or the names of older releases.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from agent_otel import conventions as names
from agent_otel.journal import records
from agent_otel.journal.records import Attributes, Event, Link, Log, Point
from agent_otel.privacy import classify
from agent_otel.runs.formats.base import Format
from agent_otel.runs.formats.json_values import Source
from agent_otel.runs.formats.telemetry import otlp_shapes as wire
from agent_otel.runs.spans import Extras, Origin, Span
from agent_otel.runs.times import timestamp
from agent_otel.semantics.coerce import integer, mapping, number, text

if TYPE_CHECKING:
    from agent_otel.runs.builder import RunBuilder

_SIGNALS = frozenset({"resourceSpans", "batches", "resourceLogs", "resourceMetrics"})
_SNAKE_SIGNALS = frozenset({"resource_spans", "resource_logs", "resource_metrics"})
# Jaeger's v3 API and Tempo's v2 API put the document under one of these.
_WRAPPERS = ("result", "trace")
_SPAN_KINDS = {"internal": 1, "server": 2, "client": 3, "producer": 4, "consumer": 5}
_ERROR_CODES = frozenset({2, "2", "STATUS_CODE_ERROR", "ERROR", "Error"})
_SEVERITIES = {"TRACE": 1, "DEBUG": 5, "INFO": 9, "WARN": 13, "ERROR": 17, "FATAL": 21}
_CUMULATIVE = (2, "AGGREGATION_TEMPORALITY_CUMULATIVE")
_LATEST = 2**63
_INSTRUMENTS = ("sum", "gauge", "histogram", "exponential_histogram", "summary")


def recognises(value: dict[str, Any]) -> bool:
    return not (_SIGNALS | _SNAKE_SIGNALS).isdisjoint(_unwrapped(value))


def read_file(source: Source, builder: RunBuilder) -> None:
    # A plain document decodes straight into its shape, which is much quicker.
    is_plain = all(not _SIGNALS.isdisjoint(mapping(value)) for _, value in source.ahead[-1:])
    source.documents(lambda each: read(each, builder), wire.Document if is_plain else dict)


def read(document: dict[str, Any] | wire.Document, builder: RunBuilder) -> bool:
    """Read one document, and say whether it had any signal. A malformed one is a `ValueError`."""
    if isinstance(document, dict):
        document = _shaped(_unwrapped(document))
    signals = msgspec.structs.astuple(document)
    for origin, scope in _scopes(signals, builder):
        for span in scope.spans or ():
            builder.add(_span(span, origin, builder))
        for log in scope.log_records or ():
            builder.add_log(_log(log, origin, builder.log_prefixes))
        for metric in scope.metrics or ():
            for point in _points(metric, origin):
                builder.add_point(point)
    return signals.count(None) < len(signals)


def span_kind(value: object) -> int:
    if (code := integer(value)) and code in _SPAN_KINDS.values():
        return code
    return _SPAN_KINDS.get(str(value).lower().removeprefix("span_kind_"), records.KIND_INTERNAL)


def _unwrapped(document: dict[str, Any]) -> dict[str, Any]:
    return next((document[key] for key in _WRAPPERS if type(document.get(key)) is dict), document)


def _shaped(document: dict[str, Any]) -> wire.Document:
    try:
        snake = not _SNAKE_SIGNALS.isdisjoint(document)
        return msgspec.convert(_camel_case(document) if snake else document, wire.Document)
    except (msgspec.ValidationError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _camel_case(value: Any) -> Any:
    if type(value) is dict:
        return {
            re.sub("_(.)", lambda match: match[1].upper(), key): _camel_case(item)
            for key, item in value.items()
        }
    return [_camel_case(item) for item in value] if type(value) is list else value


def _scopes(
    signals: tuple[list[wire.Group] | None, ...], builder: RunBuilder
) -> Iterator[tuple[Origin, wire.Scope]]:
    for groups in signals:
        for group in groups or ():
            resource = _attributes(group.resource.attributes if group.resource else None)
            spans = group.scope_spans or group.instrumentation_library_spans
            for scope in spans or group.scope_logs or group.scope_metrics or ():
                library = scope.scope or scope.instrumentation_library or wire.Library()
                named = (library.name or "", library.version or "")
                yield builder.origin(Origin("otlp"), resource, named), scope


def _span(span: wire.Span, origin: Origin, builder: RunBuilder) -> Span:
    start, end = _time(span.start_time_unix_nano), _time(span.end_time_unix_nano)
    trace_id, span_id, status = _id(span.trace_id), _id(span.span_id), span.status
    if trace_id is None or span_id is None:
        raise ValueError("a span's `traceId` or `spanId` is empty or all zeros")
    found = Span(
        trace_id,
        span_id,
        _id(span.parent_span_id),
        span.name or "",
        start,
        end,
        "error" if status is not None and status.code in _ERROR_CODES else "ok",
        _attributes(span.attributes),
        origin,
    )
    if start is not None:
        if end is None:
            found.state = "unfinished"
        elif end < start:
            found.end = None
            builder.backwards += 1
        elif end == start and found.attributes.get(names.TIMING) == "partial":
            found.end = None  # We shipped it with no length, because none was seen.
    if span.events:
        found.events = [
            Event(e.name or "", _time(e.time_unix_nano) or start or 0, _attributes(e.attributes))
            for e in span.events
        ]
    if builder.detail:
        links = [
            Link(trace_id, span_id, _attributes(link.attributes))
            for link in span.links or ()
            if (trace_id := _id(link.trace_id)) and (span_id := _id(link.span_id))
        ]
        found.extras = Extras(span_kind(span.kind), links or ())
        if status and status.message:
            found.content = {classify.STATUS_MESSAGE: status.message}
    return found


def _id(value: str | None) -> str | None:
    """Lower-case hex. Base64 of 8 or of 16 bytes always ends in padding."""
    if not value:
        return None
    if value[-1] not in "=0":
        return value.lower()
    if value[-1] == "=":
        try:
            value = base64.urlsafe_b64decode(value).hex()
        except ValueError:
            raise ValueError("an id is neither hex nor base64") from None
    return value.lower() if value.strip("0") else None


def _time(value: Any) -> int | None:
    if not value:
        return None
    try:
        time = int(value)
    except (ValueError, TypeError, OverflowError):
        time = integer(value) or timestamp(value) or -1
    if not 0 <= time < _LATEST:
        raise ValueError("a time is not a number of nanoseconds since 1970")
    return time or None


def _attributes(pairs: list[wire.Pair] | None) -> Attributes:
    attributes = {}
    for pair in pairs or ():
        if (value := pair.value) is not None:
            attributes[pair.key] = value.string_value or _value(value)
    return attributes


def _value(value: wire.Value) -> Any:
    if value.int_value is not None:
        try:
            return int(value.int_value)
        except (ValueError, TypeError, OverflowError):
            return number(value.int_value)
    if value.double_value is not None:
        return number(value.double_value)
    if value.array_value:
        return [_value(item) for item in value.array_value.values or ()]
    if value.kvlist_value:
        return _attributes(value.kvlist_value.values)
    if value.bool_value is not None:
        return value.bool_value
    return value.bytes_value or value.string_value


def _log(log: wire.Log, origin: Origin, prefixes: tuple[str, ...]) -> Log:
    attributes, body = _attributes(log.attributes), _value(log.body) if log.body else None
    name = text(attributes.get("event.name") or log.event_name) or "log"
    # A client's `event.name` may lack the prefix that the body has.
    name = next((p + name for p in prefixes if p + name in (body, log.event_name)), name)
    severity = integer(log.severity_number)
    if not severity:
        word = str(log.severity_number or log.severity_text).upper()
        severity = next((level for known, level in _SEVERITIES.items() if known in word), 0)
    time = _time(log.time_unix_nano) or _time(log.observed_time_unix_nano) or 0
    trace_id, span_id = _id(log.trace_id), _id(log.span_id)
    return Log(name, time, attributes, trace_id, span_id, severity, body, origin.resource)


def _points(metric: wire.Metric, origin: Origin) -> Iterator[Point]:
    for instrument in _INSTRUMENTS:
        data: wire.Points = getattr(metric, instrument) or wire.Points()
        for point in data.data_points or ():
            values = map(number, (point.as_double, point.as_int, point.sum))
            yield Point(
                metric.name or "",
                _time(point.time_unix_nano) or 0,
                instrument,
                _attributes(point.attributes),
                value=next((value for value in values if value is not None), None),
                count=integer(point.count),
                unit=metric.unit or "",
                start=_time(point.start_time_unix_nano),
                cumulative=data.aggregation_temporality in _CUMULATIVE,
                resource=origin.resource,
                monotonic=bool(data.is_monotonic),
            )


FORMAT = Format("OTLP", recognises, read_file, by_line=True)
