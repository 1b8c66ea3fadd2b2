"""The tables that SQL sees: each column's name, type, meaning and source, once."""

import functools
import re
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, Final, NamedTuple

import msgspec

from agent_otel import conventions as names
from agent_otel.journal.records import Log, Point
from agent_otel.runs.spans import ended_after_ms
from agent_otel.runs.sql.items import Items, SpanItem, TurnItem
from agent_otel.semantics.coerce import flag, prefixed, text, texts
from agent_otel.semantics.usage import TOKEN_FIELDS

TEXT, INTEGER, NUMBER, FLAG, JSON = "VARCHAR", "BIGINT", "DOUBLE", "BOOLEAN", "JSON"
TEXTS = "VARCHAR[]"
# Given in nanoseconds since the epoch, and stored in UTC.
TIME = "TIMESTAMP"

CONTENT: Final = "content"
# These columns are most of the work, and most statements read none of them.
DETAILS: Final = ("spans.attributes", "spans.resource", "turns.attributes")
_SERVICE = "service.name"
_TOKENS = {
    "input_tokens": "cached tokens included",
    "output_tokens": "reasoning included",
    "cache_read_tokens": "part of input_tokens",
    "cache_write_tokens": "part of input_tokens",
    "reasoning_tokens": "part of output_tokens",
}


class Column(NamedTuple):
    name: str
    type: str
    meaning: str
    value: Callable[[Any], Any]


class Table(NamedTuple):
    meaning: str
    items: Callable[[Items], Iterable[Any]]
    columns: list[Column]


def encoded(table: str, items: Items, *, detail: bool = True) -> bytes:
    """The table's rows as JSON Lines."""
    found = list(TABLES[table].items(items))
    values = (map(column.value, found) for column in columns_of(table, detail=detail))
    return msgspec.json.Encoder().encode_lines(list(map(_row_type(table, detail), *values)))


def columns_of(table: str, *, detail: bool) -> list[Column]:
    return [c for c in TABLES[table].columns if detail or f"{table}.{c.name}" not in DETAILS]


def named_in(sql: str) -> list[str]:
    """The tables that `sql` may read: it can reach one only by its name."""
    words = set(re.findall(r"\w+", sql.lower()))
    return [table for table in TABLES if table in words]


@functools.cache
def _row_type(table: str, detail: bool) -> Any:
    fields = [(column.name, Any, None) for column in columns_of(table, detail=detail)]
    return msgspec.defstruct(table, fields, omit_defaults=True, gc=False)


def _columns_of(owner: str) -> Callable[..., Column]:
    """A maker of columns that are the field of the same name, or of `path`, on an item's part."""

    def column(name: str, type: str, meaning: str = "", path: str = "") -> Column:
        return Column(name, type, meaning, attrgetter(owner + (path or name)))

    return column


_own, _span, _fact = _columns_of(""), _columns_of("span."), _columns_of("facts.")


def _status(item: SpanItem) -> str | None:
    span = item.span
    return span.status if span.state == "ended" or span.status == "error" else None


def _arguments(item: SpanItem) -> dict[str, Any] | None:
    if item.span.kind != "tool":
        return None
    return prefixed(item.span.attributes, names.TOOL_ARGUMENT_PREFIX)


def _context_missing(item: SpanItem) -> list[str] | None:
    missing = item.span.attributes.get(names.CONTEXT_MISSING)
    return texts(missing) if missing or item.span.kind == "context" else None


def _coverage_risk(item: SpanItem) -> bool | None:
    return flag(item.span.attributes.get(names.COVERAGE_RISK)) if item.span.noted else None


def _error_type(item: SpanItem) -> str | None:
    return text(item.span.attributes.get(names.ERROR_TYPE)) if item.span.noted else None


def _finding_codes(item: TurnItem) -> list[str]:
    return [finding.code for finding in item.findings]


def _identity() -> list[Column]:
    """What logs and metrics have in common."""

    def attribute(key: str) -> Callable[[Log | Point], str | None]:
        return lambda record: text(record.attributes.get(key))

    return [
        Column("prompt_id", TEXT, "", attribute(names.PROMPT_ID)),
        Column("session_id", TEXT, "", attribute(names.SESSION_ID)),
        Column("service", TEXT, "", lambda record: text((record.resource or {}).get(_SERVICE))),
        _own("attributes", JSON),
        _own("resource", JSON),
    ]


_SPANS = [
    _span("trace_id", TEXT),
    _span("span_id", TEXT),
    _span("parent_id", TEXT),
    _span("name", TEXT),
    _span("kind", TEXT, "interaction, model, tool, execution, permission_wait, ..., other"),
    Column("status", TEXT, "ok or error; null if it has neither ended nor failed", _status),
    _span("state", TEXT, "ended, running or unfinished"),
    _span("started_at", TIME, "UTC", "start"),
    _span("ended_at", TIME, "UTC; if it has not ended, when it was last known to be open", "end"),
    Column("duration_ms", NUMBER, "null unless it has ended", lambda it: ended_after_ms(it.span)),
    _span("depth", INTEGER, "how many spans of its turn are above it"),
    _own("turn_id", TEXT, "null for a span in no turn"),
    _span("prompt_id", TEXT),
    _span("session_id", TEXT),
    _own("task", TEXT, "its turn's"),
    _span("label", TEXT, "the bare name of a tool, agent, hook, step or decision"),
    _span("tool_name", TEXT),
    _span("model", TEXT),
    _span("provider", TEXT),
    _span("call_id", TEXT, "a tool's call id, or a model's response id"),
    *(_own(name, INTEGER, _TOKENS[name], f"usage.{name}") for name in TOKEN_FIELDS),
    _own(
        "cost_usd", NUMBER, "as reported; like tokens, counted on one span only", "usage.cost_usd"
    ),
    _span("estimated_cost_usd", NUMBER, "at list prices, where no cost is reported"),
    _span("exit_code", INTEGER),
    Column("error_type", TEXT, "", _error_type),
    _span("outcome", TEXT),
    _span("permission", TEXT, "allow or deny"),
    _span("permission_by", TEXT),
    Column("arguments", JSON, "a tool's kept arguments", _arguments),
    Column("context_missing", TEXTS, "required references left out", _context_missing),
    Column("coverage_risk", FLAG, "null unless coverage was stated", _coverage_risk),
    _own("findings", TEXTS, "the codes of the findings that point at it"),
    Column("service", TEXT, "", lambda item: text(item.span.origin.resource.get(_SERVICE))),
    _span("attributes", JSON),
    _span("resource", JSON, "", "origin.resource"),
]
_TURNS = [
    _fact("turn_id", TEXT, "the prompt id, else the trace id", "id"),
    _fact("trace_id", TEXT),
    _fact("span_id", TEXT, "its root's"),
    _fact("prompt_id", TEXT),
    _fact("session_id", TEXT),
    _fact("name", TEXT),
    _fact("agent", TEXT),
    _fact("task", TEXT),
    _fact("success_criteria", TEXTS),
    _fact("risk", TEXT),
    _fact("config", JSON),
    _fact("outcome", TEXT, "as the harness stated it: completed, needs_review, failed, ..."),
    _fact("outcome_reason", TEXT),
    _fact("reviewed_outcome", TEXT, "the latest review's"),
    _fact("review_reason", TEXT),
    _own(
        "final_outcome",
        TEXT,
        "the review's, else the outcome that `list` shows",
        "turn.final_outcome",
    ),
    _fact("failed", FLAG, "the turn as a whole failed"),
    _fact("state", TEXT, "ended, running or unfinished"),
    _fact("started_at", TIME, "UTC", "start"),
    _fact("ended_at", TIME, "UTC", "end"),
    Column("duration_ms", NUMBER, "null unless it has ended", lambda it: ended_after_ms(it.turn)),
    *(
        _fact(name, NUMBER, "", f"time.{name}")
        for name in ("model_ms", "tool_ms", "permission_wait_ms", "other_ms")
    ),
    _fact("steps", INTEGER, "model calls plus tool calls"),
    _fact("model_calls", INTEGER),
    _fact("tool_calls", INTEGER),
    _fact("failed_tool_calls", INTEGER, "ran and failed"),
    _fact("denied_tool_calls", INTEGER),
    _fact("cut_short_calls", INTEGER, "model and tool calls that were cancelled or never ended"),
    _fact("not_observed", TEXTS, "the counts that are null, or only a lower bound", "unseen"),
    _fact("spans", INTEGER),
    _fact("error_spans", INTEGER),
    _fact("unfinished", INTEGER, "spans that never ended"),
    _fact("exit_codes", "BIGINT[]", "those that are not zero"),
    *(_fact(name, INTEGER) for name in ("retries", "handoffs", "messages", "compactions")),
    *(_fact(name, INTEGER) for name in ("blocked_hooks", "lines_added", "lines_removed")),
    *(_fact(name, INTEGER, _TOKENS[name], f"usage.{name}") for name in TOKEN_FIELDS),
    _fact("cost_usd", NUMBER, "as reported", "usage.cost_usd"),
    _fact("estimated_cost_usd", NUMBER, "at list prices, for the calls that report no cost"),
    _fact("unpriced_models", TEXTS, "those that the estimate leaves out"),
    _fact("context_missing", TEXTS, "required references left out"),
    _fact("coverage_risks", INTEGER, "results that may be incomplete"),
    _fact("attributions", INTEGER, "failures that were put down to a cause"),
    Column("findings", TEXTS, "the code of each finding", _finding_codes),
    _fact("synthetic", FLAG),
    _fact("source", TEXT, "journal, otlp, portable, or a client's name"),
    _own("worktree", TEXT, "", "turn.root.origin.worktree"),
    _own("attributes", JSON, "its root's", "turn.root.attributes"),
]
_FINDINGS = [
    _own("code", TEXT, "as `agent-otel audit` prints it", "finding.code"),
    _own("message", TEXT, "", "finding.message"),
    _fact("turn_id", TEXT, "", "id"),
    _fact("trace_id", TEXT),
    _own("span_ids", TEXTS, "", "finding.span_ids"),
    _fact("prompt_id", TEXT),
    _fact("task", TEXT),
    _own("detail", JSON, "the values behind the message", "finding.detail"),
]
_EVENTS = [
    _own("name", TEXT, "", "event.name"),
    _own("time", TIME, "UTC", "event.time"),
    _span("trace_id", TEXT),
    _span("span_id", TEXT),
    _own("turn_id", TEXT),
    _span("prompt_id", TEXT),
    _own("attributes", JSON, "", "event.attributes"),
]
_LOGS = [
    _own("name", TEXT, "the event's name; a message's text is in `content`"),
    _own("time", TIME, "UTC"),
    _own("severity", INTEGER, "9 is info, 13 warn, 17 error"),
    _own("trace_id", TEXT),
    _own("span_id", TEXT),
    *_identity(),
]
_METRICS = [
    _own("name", TEXT),
    _own("time", TIME, "UTC"),
    _own("started_at", TIME, "UTC", "start"),
    _own("instrument", TEXT, "sum, gauge, histogram, exponential_histogram or summary"),
    _own("value", NUMBER, "a histogram's is its sum"),
    _own("count", INTEGER, "a histogram's number of measurements"),
    _own("unit", TEXT),
    _own("cumulative", FLAG, "if so, take each series' latest point and do not sum"),
    *_identity(),
]
_CONTENT = [
    _own("trace_id", TEXT, "", "record.trace_id"),
    _own("span_id", TEXT, "", "record.span_id"),
    _own("name", TEXT, "the span's or the log record's", "record.name"),
    _own("time", TIME, "UTC"),
    _own("key", TEXT),
    _own("value", TEXT),
]

TABLES: Final = {
    "spans": Table("one row per span", attrgetter("spans"), _SPANS),
    "turns": Table("one row of facts per turn", attrgetter("turns"), _TURNS),
    "findings": Table("one row per finding", Items.findings, _FINDINGS),
    "events": Table("one row per span event", Items.events, _EVENTS),
    "logs": Table("audit events, reviews and other programs' logs", attrgetter("run.logs"), _LOGS),
    "metrics": Table("other programs' data points", attrgetter("run.points"), _METRICS),
    CONTENT: Table(
        "captured text, empty unless AGENT_OTEL_CONTENT was on", Items.content, _CONTENT
    ),
}

FUNCTIONS: Final = {
    "attr(attributes, 'gen_ai.request.model')": "a key of any JSON column as text, or null",
    "attr_num(arguments, 'min_calls')": "the same as a number",
    "completion_rate(final_outcome)": "an aggregate over turns, from 0 to 1, as in `report`",
}
