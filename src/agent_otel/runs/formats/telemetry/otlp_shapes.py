"""The shapes of OTLP/JSON. Field names are the format's own, and null stands for a default."""

from __future__ import annotations

from typing import Any

import msgspec


class _Shape(msgspec.Struct, gc=False, rename="camel"):
    pass


class Value(_Shape):
    string_value: str | None = None
    int_value: Any = None
    double_value: Any = None
    bool_value: bool | None = None
    bytes_value: str | None = None
    array_value: Array | None = None
    kvlist_value: Map | None = None


class Pair(_Shape):
    key: str = ""
    value: Value | None = None


class Array(_Shape):
    values: list[Value] | None = None


class Map(_Shape):
    values: list[Pair] | None = None


class Status(_Shape):
    code: float | str | None = None
    message: str | None = None


class Event(_Shape):
    name: str | None = None
    time_unix_nano: Any = None
    attributes: list[Pair] | None = None


class Link(_Shape):
    trace_id: str = ""
    span_id: str = ""
    attributes: list[Pair] | None = None


class Span(_Shape):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    name: str | None = None
    kind: float | str | None = None
    start_time_unix_nano: Any = None
    end_time_unix_nano: Any = None
    attributes: list[Pair] | None = None
    events: list[Event] | None = None
    links: list[Link] | None = None
    status: Status | None = None


class Log(_Shape):
    time_unix_nano: Any = None
    observed_time_unix_nano: Any = None
    event_name: str | None = None
    severity_number: float | str | None = None
    severity_text: str | None = None
    body: Value | None = None
    attributes: list[Pair] | None = None
    trace_id: str | None = None
    span_id: str | None = None


class Point(_Shape):
    start_time_unix_nano: Any = None
    time_unix_nano: Any = None
    attributes: list[Pair] | None = None
    as_double: Any = None
    as_int: Any = None
    sum: Any = None
    count: Any = None


class Points(_Shape):
    data_points: list[Point] | None = None
    aggregation_temporality: float | str | None = None
    is_monotonic: bool | None = None


class Metric(_Shape):
    name: str | None = None
    unit: str | None = None
    sum: Points | None = None
    gauge: Points | None = None
    histogram: Points | None = None
    exponential_histogram: Points | None = None
    summary: Points | None = None


class Library(_Shape):
    name: str | None = None
    version: str | None = None


class Scope(_Shape):
    """One instrumentation scope's items, of whichever signal."""

    scope: Library | None = None
    instrumentation_library: Library | None = None
    spans: list[Span] | None = None
    log_records: list[Log] | None = None
    metrics: list[Metric] | None = None


class Resource(_Shape):
    attributes: list[Pair] | None = None


class Group(_Shape):
    """One resource's scopes, of whichever signal."""

    resource: Resource | None = None
    scope_spans: list[Scope] | None = None
    instrumentation_library_spans: list[Scope] | None = None
    scope_logs: list[Scope] | None = None
    scope_metrics: list[Scope] | None = None


class Document(_Shape):
    resource_spans: list[Group] | None = None
    batches: list[Group] | None = None
    resource_logs: list[Group] | None = None
    resource_metrics: list[Group] | None = None
