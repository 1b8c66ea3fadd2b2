"""Reads the portable format, which is a contract: a file that breaks a rule is refused."""

from __future__ import annotations

import functools
from collections.abc import Callable
from sys import intern
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec.structs import astuple

from agent_otel import conventions as names
from agent_otel.journal.records import Attributes
from agent_otel.runs import columns
from agent_otel.runs.formats.base import Format
from agent_otel.runs.formats.json_values import Source, explained
from agent_otel.runs.spans import Origin, Span
from agent_otel.runs.times import timestamp
from agent_otel.semantics import dialects
from agent_otel.semantics.coerce import integer, text
from agent_otel.semantics.usage import Usage

if TYPE_CHECKING:
    from agent_otel.runs.builder import RunBuilder

_ORIGIN = Origin("portable")
_SYNTHETIC = Origin("portable", synthetic=True)
_FIELDS = frozenset({"trace_id", "span_id", "parent_span_id", "kind", "name", "status"})
_USAGE = frozenset(Usage.__struct_fields__)
_EXITS = frozenset({"exit_code", "tool.exit_code"})
_LABELS = frozenset({"tool_name", "skill_name", "target_agent"})
_RENAMED = {"retry_of": names.RETRY_OF, "verdict": names.EVALUATION_LABEL}
_KNOWN = _EXITS | _LABELS | {*_RENAMED, "model"}
_CONVENTIONS = ("agent_otel.", "gen_ai.", "llm.", "process.", "prompt.", "session.")
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class _Counts(msgspec.Struct, gc=False):
    input_tokens: _Count | None = None
    output_tokens: _Count | None = None
    cache_read_tokens: _Count | None = None
    cache_write_tokens: _Count | None = None
    reasoning_tokens: _Count | None = None
    cost_usd: Annotated[float, msgspec.Meta(ge=0, le=2**62)] | None = None


class Line(msgspec.Struct, gc=False, omit_defaults=True):
    trace_id: str
    span_id: str
    parent_span_id: str | None
    kind: str
    name: str
    status: str
    started_at: str | None = None
    ended_at: str | None = None
    attributes: Attributes | None = None


def recognises(value: dict[str, Any]) -> bool:
    """A line that breaks a rule is still ours to refuse, unless it has another format's fields."""
    present = _FIELDS & value.keys()
    if present == _FIELDS and type(value["status"]) is str and not _has_other_times(value):
        return True
    is_near = len(present) >= 3 and not present.isdisjoint(("trace_id", "span_id"))
    return is_near and value.keys() <= set(Line.__struct_fields__)


def _has_other_times(value: dict[str, Any]) -> bool:
    return "started_at" not in value and any(key.lower().startswith("start") for key in value)


def read(source: Source, builder: RunBuilder) -> None:
    spans: dict[str, Span] = {}
    # The spans whose parent had not come yet. Only these can lack one, or close a cycle.
    early: list[tuple[int, Span]] = []
    for at, line in source.values(Line):
        if line.span_id in spans:
            raise source.error(at, "`span_id` is repeated; it must be unique in the file.")
        try:
            span = builder.trim(_span(line))
        except ValueError as error:
            raise source.error(at, str(error)) from None
        if span.parent_id is not None:
            parent = spans.get(span.parent_id)
            if parent is None or parent.trace_id != span.trace_id:
                early.append((at, span))
            else:
                span.parent_id = parent.span_id  # One string fewer to hold.
        spans[span.span_id] = span
    if source.cut_at:
        raise source.error(source.cut_at, "the last line ends in the middle of a JSON object.")
    _check_parents(source, spans, early)
    traces: dict[str, list[Span]] = {}
    for span in spans.values():
        traces.setdefault(span.trace_id, []).append(span)
    new = [trace for trace in traces.values() if builder.is_first(_digest(trace))]
    source.copies += len(traces) - len(new)
    builder.apart.append([span for trace in new for span in trace])


def _digest(trace: list[Span]) -> int:
    """Ids mean nothing outside their file, so only a trace that is equal throughout is a copy."""
    told = ((s.trace_id, s.span_id, s.name, s.start, s.end, s.status, s.usage) for s in trace)
    return hash(frozenset(told))


def _check_parents(source: Source, spans: dict[str, Span], early: list[tuple[int, Span]]) -> None:
    for at, span in early:
        parent = spans.get(span.parent_id or "")
        if parent is None:
            raise source.error(at, "`parent_span_id` names a parent that does not exist.")
        if parent.trace_id != span.trace_id:
            raise source.error(at, "`parent_span_id` names a parent in another trace.")
    reached_from: dict[str, int] = {}
    for walk, (at, span) in enumerate(early):
        span_id: str | None = span.span_id
        while span_id is not None and span_id not in reached_from:
            reached_from[span_id] = walk
            span_id = spans[span_id].parent_id
        if span_id is not None and reached_from[span_id] == walk:
            raise source.error(at, "`parent_span_id` leads into a cycle.")


def _span(line: Line) -> Span:
    if line.status not in ("ok", "error"):
        raise ValueError("`status` must be `ok` or `error`, in lower case.")
    start, end = timestamp(line.started_at), timestamp(line.ended_at)
    if start is None or end is None:
        _check_time("started_at", line.started_at, start)
        _check_time("ended_at", line.ended_at, end)
    elif end < start:
        raise ValueError("`ended_at` is before `started_at`; a span cannot end before its start.")
    attributes = line.attributes or {}
    span = Span(
        line.trace_id,
        line.span_id,
        line.parent_span_id,
        line.name,
        start,
        end,
        "ok" if line.status == "ok" else "error",
        attributes,
        _SYNTHETIC if attributes.get("synthetic") in (True, "true") else _ORIGIN,
        (),
        intern(line.kind.lower()),
    )
    if attributes:
        for step in _plan(tuple(attributes)):
            step(span)
    return span


@functools.lru_cache(maxsize=1024)
def _plan(keys: tuple[str, ...]) -> list[Callable[[Span], None]]:
    """What reads each of these attributes. A file has the same few sets of keys throughout."""
    steps: list[Callable[[Span], None]] = []
    if any(key.startswith(_CONVENTIONS) and key != names.OPERATION for key in keys):
        steps.append(_read_conventions)
    if not _USAGE.isdisjoint(keys):
        steps.append(_read_usage)
    return steps + [functools.partial(_read_known, key) for key in keys if key in _KNOWN]


def _read_known(key: str, span: Span) -> None:
    attributes = span.attributes
    if attributes[key] is None:
        return
    if key in _EXITS:
        span.exit_code = integer(attributes[key])
        if span.exit_code is None:
            raise ValueError(f"`{key}` must be a whole number.")
    elif key in _RENAMED:
        attributes[_RENAMED[key]] = attributes.pop(key)
    elif key == "model":
        span.model = span.model or text(attributes[key])
    else:
        span.label = span.label or text(attributes[key])


def _check_time(field: str, given: str | None, read: int | None) -> None:
    if given and read is None:
        raise ValueError(f"`{field}` must be an ISO 8601 time, such as 2026-07-23T09:00:00Z.")


def _read_conventions(span: Span) -> None:
    span.attributes[names.KIND] = span.kind
    columns.read_ours(span)
    span.usage = dialects.usage_in(span.attributes, dialects.keys_among((*span.attributes,)).usage)


def _read_usage(span: Span) -> None:
    try:
        span.usage = Usage(*astuple(msgspec.convert(span.attributes, _Counts, strict=False)))
    except msgspec.ValidationError as error:
        raise ValueError(explained(error)) from None


FORMAT = Format("the portable format", recognises, read)
