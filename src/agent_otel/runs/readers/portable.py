"""Reads the portable format, which is a contract: a file that breaks a rule is refused."""

from __future__ import annotations

from sys import intern
from typing import Annotated, Any

import msgspec
from msgspec.structs import astuple

from agent_otel import conventions as names
from agent_otel.journal.records import Attributes
from agent_otel.runs import dialects
from agent_otel.runs.collector import Collector, read_ours
from agent_otel.runs.model import SYNTHETIC, Origin, Span, Usage
from agent_otel.runs.readers.text import Source, explained
from agent_otel.runs.values import first, flag, integer, text, timestamp

_ORIGIN = Origin("portable")
_FIELDS = frozenset({"trace_id", "span_id", "parent_span_id", "kind", "name", "status"})
_LABEL_KEYS = (names.TOOL_NAME, "tool_name", "skill_name", "target_agent", names.AGENT_NAME)
_MODEL_KEYS = (names.RESPONSE_MODEL, names.REQUEST_MODEL, "model")
_USAGE = frozenset(Usage.__struct_fields__)
_RARE = frozenset(
    {
        *dialects.USAGE_KEYS,
        *_LABEL_KEYS,
        *_MODEL_KEYS,
        "retry_of",
        "verdict",
        names.EXIT_CODE,
        names.KIND,
        names.OUTCOME,
        names.PERMISSION_DECISION,
        names.PROMPT_ID,
        names.SESSION_ID,
    }
)
_KNOWN = _RARE | _USAGE | {"exit_code", "tool.exit_code", "synthetic"}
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
    """A line that lacks some required fields is still ours to refuse, by the right rule."""
    present = _FIELDS & value.keys()
    return len(present) >= 3 and not present.isdisjoint(("trace_id", "span_id"))


def read(source: Source, collector: Collector) -> None:
    spans: dict[str, Span] = {}
    # The spans whose parent had not come yet. Only these can lack one, or close a cycle.
    early: list[tuple[int, Span]] = []
    for at, line in source.values(Line):
        if line.span_id in spans:
            raise source.error(at, "`span_id` is repeated; it must be unique in the file.")
        try:
            span = collector.trim(_span(line))
        except ValueError as error:
            raise source.error(at, str(error)) from None
        if span.parent_id is not None:
            parent = spans.get(span.parent_id)
            if parent is None or parent.trace_id != span.trace_id:
                early.append((at, span))
            else:
                span.parent_id = parent.span_id
        spans[span.span_id] = span
    if source.cut_at:
        raise source.error(source.cut_at, "the last line ends in the middle of a JSON object.")
    _check_parents(source, spans, early)
    collector.apart.append(list(spans.values()))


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
        _ORIGIN,
        (),
        intern(line.kind),
    )
    if not _KNOWN.isdisjoint(attributes):
        _read_known(span)
    return span


def _read_known(span: Span) -> None:
    attributes = span.attributes
    if not _RARE.isdisjoint(attributes):
        _read_rare(span)
    if not _USAGE.isdisjoint(attributes):
        span.usage = _usage(attributes)
    if (code := attributes.get("exit_code", attributes.get("tool.exit_code"))) is not None:
        span.exit_code = integer(code)
        if span.exit_code is None:
            raise ValueError("`exit_code` must be a whole number.")
    if "synthetic" in attributes and flag(attributes.pop("synthetic")):
        attributes[SYNTHETIC] = True


def _check_time(field: str, given: str | None, read: int | None) -> None:
    if given and read is None:
        raise ValueError(f"`{field}` must be an ISO 8601 time, such as 2026-07-23T09:00:00Z.")


def _read_rare(span: Span) -> None:
    attributes = span.attributes
    attributes[names.KIND] = span.kind
    read_ours(span)
    span.label = span.label or text(first(attributes, _LABEL_KEYS))
    span.model = span.model or text(first(attributes, _MODEL_KEYS))
    if not dialects.USAGE_KEYS.isdisjoint(attributes):
        span.usage = dialects.usage_in(attributes)
    if earlier := text(attributes.pop("retry_of", None)):
        attributes[names.RETRY_OF] = earlier
    if "verdict" in attributes:
        attributes[names.EVALUATION_LABEL] = attributes.pop("verdict")


def _usage(attributes: Attributes) -> Usage:
    try:
        return Usage(*astuple(msgspec.convert(attributes, _Counts, strict=False)))
    except msgspec.ValidationError as error:
        raise ValueError(explained(error)) from None
