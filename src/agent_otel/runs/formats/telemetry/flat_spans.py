"""Reads the exporters that write each span as one JSON object of their own shape."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from agent_otel.journal.records import Attributes, Event
from agent_otel.privacy import classify
from agent_otel.runs.formats.base import Format
from agent_otel.runs.formats.json_values import Source
from agent_otel.runs.formats.telemetry.otlp import span_kind
from agent_otel.runs.spans import Extras, Origin, Span
from agent_otel.runs.times import timestamp
from agent_otel.semantics.coerce import integer, mapping

if TYPE_CHECKING:
    from agent_otel.runs.builder import RunBuilder

_Part = Annotated[int, msgspec.Meta(ge=0, le=2**33)]
# ISO 8601, or seconds and nanoseconds.
_Time = str | tuple[_Part, _Part] | None


class _Resource(msgspec.Struct):
    attributes: Attributes | None = None


class _Event(msgspec.Struct):
    name: str = ""
    attributes: Attributes | None = None
    timestamp: _Time = None
    time: _Time = None


class _Status(msgspec.Struct):
    status_code: str = ""
    code: int = 0
    description: str | None = None
    message: str | None = None


class _Scope(msgspec.Struct):
    name: str = ""
    version: str | None = None


class _Ids(msgspec.Struct):
    trace_id: str
    span_id: str


class _Flat(msgspec.Struct, kw_only=True):
    name: str = ""
    start_time: _Time = None
    end_time: _Time = None
    attributes: Attributes | None = None
    events: list[_Event] | None = None
    status: _Status | None = None
    resource: _Resource | None = None


class _Console(_Flat, kw_only=True):
    context: _Ids
    parent_id: str | None = None
    kind: str = ""


class _Copilot(_Flat, kw_only=True, rename={"start_time": "startTime", "end_time": "endTime"}):
    traceId: str
    spanId: str
    parentSpanId: str | None = None
    # JavaScript's API counts from 0, and OTLP from 1.
    kind: Any = 0
    instrumentationScope: _Scope | None = None


def _is_console(value: dict[str, Any]) -> bool:
    ids = mapping(value.get("context"))
    return "span_id" in ids and "status_code" in mapping(value.get("status"))


def _is_copilot(value: dict[str, Any]) -> bool:
    return value.get("type") == "span" and "traceId" in value and "spanId" in value


def _read_console(value: dict[str, Any], builder: RunBuilder) -> bool:
    if not _is_console(value):
        return "resource_metrics" in value or "severity_number" in value
    span = _shaped(value, _Console)
    ids = (span.context.trace_id, span.context.span_id, span.parent_id)
    kind = span_kind(span.kind.removeprefix("SpanKind."))
    _add(span, [each and each.removeprefix("0x") for each in ids], kind, "console", None, builder)
    return True


def _read_copilot(value: dict[str, Any], builder: RunBuilder) -> bool:
    if not _is_copilot(value):
        return value.get("type") == "metric"
    span = _shaped(value, _Copilot)
    ids = [span.traceId, span.spanId, span.parentSpanId]
    _add(
        span,
        ids,
        span_kind((integer(span.kind) or 0) + 1),
        "copilot",
        span.instrumentationScope,
        builder,
    )
    return True


def _shaped(value: dict[str, Any], shape: Any) -> Any:
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def _add(
    span: _Flat, ids: list[Any], kind: int, format: str, scope: _Scope | None, builder: RunBuilder
) -> None:
    status, scope = span.status or _Status(), scope or _Scope()
    resource = (span.resource and span.resource.attributes) or {}
    start, end = _time(span.start_time), _time(span.end_time)
    if start and end and end < start:
        end = None
        builder.backwards += 1
    found = Span(
        ids[0].lower(),
        ids[1].lower(),
        ids[2].lower() if ids[2] else None,
        span.name,
        start,
        end,
        "error" if status.status_code == "ERROR" or status.code == 2 else "ok",
        span.attributes or {},
        builder.origin(Origin(format), resource, (scope.name, scope.version or "")),
        [
            Event(
                each.name, _time(each.timestamp or each.time) or start or 0, each.attributes or {}
            )
            for each in span.events or ()
        ],
        extras=Extras(kind),
    )
    if message := status.description or status.message:
        found.content = {classify.STATUS_MESSAGE: message}
    builder.add(found)


def _time(given: _Time) -> int | None:
    return given[0] * 10**9 + given[1] or None if isinstance(given, tuple) else timestamp(given)


def _reader(read: Any) -> Any:
    def read_file(source: Source, builder: RunBuilder) -> None:
        source.documents(lambda value: read(value, builder))

    return read_file


CONSOLE = Format("the Python SDK's console output", _is_console, _reader(_read_console))
COPILOT = Format("Copilot CLI's telemetry file", _is_copilot, _reader(_read_copilot), by_line=True)
