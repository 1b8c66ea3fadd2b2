"""Reads the JSON of Jaeger's own API and of its "Download" button. Times are microseconds."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from agent_otel.journal.records import Attributes, Event
from agent_otel.runs.formats.base import Format
from agent_otel.runs.formats.json_values import Source
from agent_otel.runs.formats.telemetry.otlp import span_kind
from agent_otel.runs.spans import NO_EXTRAS, Extras, Origin, Span
from agent_otel.semantics.coerce import flag, mappings, text

if TYPE_CHECKING:
    from agent_otel.runs.builder import RunBuilder

_MAY_BE_ARRAYS = ("agent_otel.", "gen_ai.response.", "gen_ai.request.")
_Microseconds = Annotated[int, msgspec.Meta(ge=0, le=2**62 // 1000)]


class _Tag(msgspec.Struct):
    key: str
    value: Any = None


class _Reference(msgspec.Struct):
    traceID: str
    spanID: str
    refType: str = "CHILD_OF"


class _Log(msgspec.Struct):
    timestamp: _Microseconds
    fields: list[_Tag] | None = None


class _Process(msgspec.Struct):
    serviceName: str = ""
    tags: list[_Tag] | None = None


class _Span(msgspec.Struct):
    traceID: str
    spanID: str
    operationName: str
    startTime: _Microseconds
    duration: _Microseconds
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None
    processID: str = ""
    process: _Process | None = None


class _Trace(msgspec.Struct):
    spans: list[_Span]
    processes: dict[str, _Process] | None = None


def recognises(document: dict[str, Any]) -> bool:
    return any("spans" in trace and "traceID" in trace for trace in _traces(document)[:1])


def read(document: dict[str, Any], builder: RunBuilder) -> bool:
    """Read one document, and say whether it was Jaeger's. A malformed one is a `ValueError`."""
    if not recognises(document):
        return False
    try:
        traces = msgspec.convert(_traces(document), list[_Trace], strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    for trace in traces:
        for span in trace.spans:
            process = span.process or (trace.processes or {}).get(span.processID) or _Process()
            builder.add(_span(span, process, builder))
    return True


def _traces(document: dict[str, Any]) -> list[dict[str, Any]]:
    return mappings(document["data"]) if "data" in document else [document]


def _span(span: _Span, process: _Process, builder: RunBuilder) -> Span:
    tags = _tags(span.tags)
    failed = flag(tags.pop("error", None)) or tags.get("otel.status_code") == "ERROR"
    name = text(tags.pop("otel.scope.name", None) or tags.pop("otel.library.name", None))
    resource = {**_tags(process.tags), "service.name": process.serviceName}
    version = text(tags.pop("otel.scope.version", None))
    trace_id = _hex(span.traceID, 32)
    references = [ref for ref in span.references or () if _hex(ref.traceID, 32) == trace_id]
    parent = min(references, key=lambda ref: ref.refType != "CHILD_OF", default=None)
    kind = span_kind(tags.pop("span.kind", None))
    events = []
    for log in span.logs or ():
        fields = _tags(log.fields)
        events.append(Event(text(fields.pop("event", None)) or "log", log.timestamp * 1000, fields))
    return Span(
        trace_id,
        _hex(span.spanID, 16),
        _hex(parent.spanID, 16) if parent else None,
        span.operationName,
        span.startTime * 1000,
        (span.startTime + span.duration) * 1000,
        "error" if failed else "ok",
        tags,
        builder.origin(Origin("jaeger"), resource, (name or "", version or "")),
        events,
        extras=Extras(kind) if builder.detail else NO_EXTRAS,
    )


def _tags(tags: list[_Tag] | None) -> Attributes:
    return {tag.key: _value(tag.key, tag.value) for tag in tags or ()}


def _value(key: str, value: Any) -> Any:
    """Jaeger has no arrays, and holds one as JSON text."""
    if type(value) is str and value.startswith("[") and key.startswith(_MAY_BE_ARRAYS):
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(value, type=list[str | int | float | bool])
    return value


def _hex(value: str, length: int) -> str:
    """Jaeger leaves out leading zeros."""
    return value.lower().zfill(length)


def _read_file(source: Source, builder: RunBuilder) -> None:
    source.documents(lambda document: read(document, builder))


FORMAT = Format("Jaeger's JSON", recognises, _read_file)
