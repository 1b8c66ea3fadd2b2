"""Reads the portable format, which is a contract: a file that breaks a rule is refused."""

from __future__ import annotations

from sys import intern
from typing import Any

import msgspec

from agent_otel import conventions as names
from agent_otel.journal.records import Attributes
from agent_otel.runs import dialects
from agent_otel.runs.collector import Collector, read_ours
from agent_otel.runs.model import SYNTHETIC, TOKEN_FIELDS, Origin, Span, Usage
from agent_otel.runs.readers.text import Source
from agent_otel.runs.values import count, first, flag, integer, number, text, timestamp

USAGE_KEYS = (*TOKEN_FIELDS, "cost_usd")
_ORIGIN = Origin("portable")
_FIELDS = frozenset({"trace_id", "span_id", "parent_span_id", "kind", "name", "status"})
_EXIT_KEYS = ("exit_code", "tool.exit_code", names.EXIT_CODE)
_LABEL_KEYS = (names.TOOL_NAME, "tool_name", "skill_name", "target_agent", names.AGENT_NAME)
_MODEL_KEYS = (names.RESPONSE_MODEL, names.REQUEST_MODEL, "model")
_USAGE = frozenset(USAGE_KEYS)
_RARE = frozenset(
    {
        *dialects.USAGE_KEYS,
        *_LABEL_KEYS,
        *_MODEL_KEYS,
        "retry_of",
        "verdict",
        names.KIND,
        names.OUTCOME,
        names.PERMISSION_DECISION,
        names.PROMPT_ID,
        names.SESSION_ID,
    }
)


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
    )
    if not _RARE.isdisjoint(attributes):
        _read_rare(span, line.kind)
    span.kind = intern(line.kind)
    if not _USAGE.isdisjoint(attributes):
        span.usage = _usage(attributes)
    if (code := first(attributes, _EXIT_KEYS)) is not None:
        span.exit_code = integer(code)
        if span.exit_code is None:
            raise ValueError("`exit_code` must be a whole number.")
    if "synthetic" in attributes and flag(attributes.pop("synthetic")):
        attributes[SYNTHETIC] = True
    return span


def _check_time(field: str, given: str | None, read: int | None) -> None:
    if given and read is None:
        raise ValueError(f"`{field}` must be an ISO 8601 time, such as 2026-07-23T09:00:00Z.")


def _read_rare(span: Span, kind: str) -> None:
    attributes = span.attributes
    attributes[names.KIND] = kind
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
    given = [*map(attributes.get, USAGE_KEYS)]
    read: list[Any] = [None if value is None else count(value) for value in given[:-1]]
    read.append(number(given[-1]))
    if read.count(None) > given.count(None) or (read[-1] or 0) < 0:
        pairs = zip(USAGE_KEYS, given, read, strict=True)
        key = next((k for k, was, now in pairs if now is None and was is not None), "cost_usd")
        kind = "a number" if key == "cost_usd" else "a whole number"
        raise ValueError(f"`{key}` must be {kind}, zero or more.")
    return Usage(*read)
