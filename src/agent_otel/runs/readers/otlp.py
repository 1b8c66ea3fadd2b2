"""Reads OTLP/JSON, and the near misses that protobuf's own printer and Tempo write.

Those have base64 ids, enum names for numbers, snake_case keys or the names of older releases.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from typing import Any

from agent_otel.journal import records
from agent_otel.journal.records import Attributes, Event, Link, Log, Point
from agent_otel.privacy import foreign
from agent_otel.runs.collector import Collector
from agent_otel.runs.model import Extras, Origin, Span
from agent_otel.runs.values import first, integer, number, text, timestamp

_Json = dict[str, Any]
_SIGNALS = ("resourceSpans", "batches", "resourceLogs", "resourceMetrics")
_SNAKE_SIGNALS = ("resource_spans", "resource_logs", "resource_metrics")
# Jaeger's v3 API and Tempo's v2 API put the document under one of these.
_WRAPPERS = ("result", "trace")
SPAN_KINDS = {"internal": 1, "server": 2, "client": 3, "producer": 4, "consumer": 5}
_SEVERITIES = {"TRACE": 1, "DEBUG": 5, "INFO": 9, "WARN": 13, "ERROR": 17, "FATAL": 21}
_INSTRUMENTS = {
    "sum": "sum",
    "gauge": "gauge",
    "histogram": "histogram",
    "exponentialHistogram": "exponential_histogram",
    "summary": "summary",
}


def recognises(document: _Json) -> bool:
    return not _unwrapped(document).keys().isdisjoint(_SIGNALS + _SNAKE_SIGNALS)


def read(document: _Json, collector: Collector) -> None:
    """Read one document of any signal. One that is malformed raises `ValueError`."""
    try:
        document = _unwrapped(document)
        if not document.keys().isdisjoint(_SNAKE_SIGNALS):
            document = _camel_case(document)
        for origin, scope in _scopes(document, "Spans", collector):
            for span in scope.get("spans") or ():
                collector.add(_span(span, origin, collector))
        for origin, scope in _scopes(document, "Logs", collector):
            for log in scope.get("logRecords") or ():
                collector.add_log(_log(log, origin))
        if collector.detail:
            for origin, scope in _scopes(document, "Metrics", collector):
                for metric in scope.get("metrics") or ():
                    for point in _points(metric, origin):
                        collector.add_point(point)
    except KeyError as error:
        raise ValueError(f"the required field `{error.args[0]}` is missing") from None
    except (TypeError, AttributeError, RecursionError):
        raise ValueError("a field has another type than OTLP gives it") from None


def _unwrapped(document: _Json) -> _Json:
    inner = first(document, _WRAPPERS)
    return inner if type(inner) is dict else document


def _camel_case(value: Any) -> Any:
    if type(value) is dict:
        return {
            re.sub("_(.)", lambda match: match[1].upper(), key): _camel_case(item)
            for key, item in value.items()
        }
    return [_camel_case(item) for item in value] if type(value) is list else value


def _scopes(document: _Json, signal: str, collector: Collector) -> Iterator[tuple[Origin, _Json]]:
    batches = document.get("batches") if signal == "Spans" else None
    for group in document.get("resource" + signal) or batches or ():
        resource = _attributes((group.get("resource") or {}).get("attributes"))
        scopes = group.get("scope" + signal) or group.get("instrumentationLibrary" + signal)
        for scope in scopes or ():
            library = scope.get("scope") or scope.get("instrumentationLibrary") or {}
            name, version = text(library.get("name")), text(library.get("version"))
            yield collector.origin("otlp", resource, (name or "", version or "")), scope


def _span(span: _Json, origin: Origin, collector: Collector) -> Span:
    get = span.get
    start, end = _time(get("startTimeUnixNano")), _time(get("endTimeUnixNano"))
    status = get("status")
    failed = status and status.get("code") in (2, "2", "STATUS_CODE_ERROR", "ERROR", "Error")
    found = Span(
        _id(span["traceId"]) or _missing("traceId"),
        _id(span["spanId"]) or _missing("spanId"),
        _id(get("parentSpanId")),
        text(get("name")) or "",
        start,
        end,
        "error" if failed else "ok",
        _attributes(get("attributes")),
        origin,
    )
    if start is not None:
        if end is None:
            found.state = "unfinished"
        elif end < start:
            found.end = None
            collector.backwards += 1
    if events := get("events"):
        found.events = [
            Event(
                text(event.get("name")) or "",
                _time(event.get("timeUnixNano")) or start or 0,
                _attributes(event.get("attributes")),
            )
            for event in events
        ]
    if collector.detail:
        links = [
            Link(trace_id, span_id, _attributes(link.get("attributes")))
            for link in get("links") or ()
            if (trace_id := _id(link.get("traceId"))) and (span_id := _id(link.get("spanId")))
        ]
        found.extras = Extras(span_kind(get("kind")), links or ())
        if status and status.get("message"):
            found.content = {foreign.STATUS_MESSAGE: status["message"]}
    return found


def span_kind(value: object) -> int:
    if value in SPAN_KINDS.values():
        return int(value)  # type: ignore[call-overload,no-any-return]
    return SPAN_KINDS.get(str(value).lower().removeprefix("span_kind_"), records.KIND_INTERNAL)


def _missing(field: str) -> str:
    raise KeyError(field)


def _id(value: str | None) -> str | None:
    """Lower-case hex. Base64 of 8 or of 16 bytes always ends in padding."""
    if not value:
        return None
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
    except (ValueError, OverflowError):
        time = integer(value) or timestamp(value) or -1
    if not 0 <= time < 2**63:
        raise ValueError("a time is not a number of nanoseconds since 1970")
    return time or None


def _attributes(pairs: list[_Json] | None) -> Attributes:
    found: Attributes = {}
    for pair in pairs or ():
        value, key = pair.get("value"), pair["key"]
        if type(key) is not str:
            raise TypeError
        if value:
            found[key] = value["stringValue"] if "stringValue" in value else _value(value)
    return found


def _value(value: _Json | None) -> Any:
    for kind, held in (value or {}).items():
        if kind == "intValue":
            try:
                return int(held)
            except (ValueError, TypeError):
                return number(held)
        if kind == "doubleValue":
            return number(held)
        if kind == "arrayValue":
            return [_value(item) for item in (held or {}).get("values") or ()]
        if kind == "kvlistValue":
            return _attributes((held or {}).get("values"))
        if kind in ("stringValue", "boolValue", "bytesValue"):
            return held
    return None


def _log(log: _Json, origin: Origin) -> Log:
    get = log.get
    attributes, body = _attributes(get("attributes")), _value(get("body"))
    name = text(attributes.get("event.name") or get("eventName")) or "log"
    # Claude Code's `event.name` lacks the prefix that the body has.
    if f"claude_code.{name}" in (body, get("eventName")):
        name = f"claude_code.{name}"
    severity = integer(get("severityNumber"))
    if not severity:
        word = str(get("severityNumber") or get("severityText")).upper()
        severity = next((level for known, level in _SEVERITIES.items() if known in word), 0)
    time = _time(get("timeUnixNano")) or _time(get("observedTimeUnixNano")) or 0
    trace_id, span_id = _id(get("traceId")), _id(get("spanId"))
    return Log(name, time, attributes, trace_id, span_id, severity, body, origin.resource)


def _points(metric: _Json, origin: Origin) -> Iterator[Point]:
    for key, instrument in _INSTRUMENTS.items():
        data = metric.get(key) or {}
        temporality = data.get("aggregationTemporality")
        for point in data.get("dataPoints") or ():
            yield Point(
                text(metric.get("name")) or "",
                _time(point.get("timeUnixNano")) or 0,
                instrument,
                _attributes(point.get("attributes")),
                value=number(first(point, ("asDouble", "asInt", "sum"))),
                count=integer(point.get("count")),
                unit=text(metric.get("unit")) or "",
                start=_time(point.get("startTimeUnixNano")),
                cumulative=temporality in (2, "AGGREGATION_TEMPORALITY_CUMULATIVE"),
                resource=origin.resource,
                monotonic=data.get("isMonotonic") is True,
            )
