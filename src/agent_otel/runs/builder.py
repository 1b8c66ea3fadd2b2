"""Takes what the readers find, fills each span's columns and keeps only what was asked for."""

from __future__ import annotations

import functools
from sys import intern
from typing import Final

import msgspec

from agent_otel import conventions as names
from agent_otel.journal.records import Attributes, Event, Link, Log, Point
from agent_otel.privacy import classify
from agent_otel.runs import dialects
from agent_otel.runs.coerce import count, identifier, integer, number, text
from agent_otel.runs.spans import Origin, Span, Usage

# The attributes that facts and findings read, beyond the columns. Few spans have any.
_NOTED: Final = frozenset(
    {
        names.LOOSE,
        names.MESSAGES,
        names.RETRIES,
        names.SYNTHETIC,
        names.UNSEEN,
        names.ANCESTOR_ID,
        names.CONTEXT_MISSING,
        names.COVERAGE_RISK,
        names.DECISION_REPEATS,
        names.DURATION_MS,
        names.ERROR_ATTRIBUTION,
        names.ERROR_TYPE,
        names.HOOK_BLOCKED,
        names.LINES_ADDED,
        names.LINES_REMOVED,
        names.RESUMED,
        names.RETRY_OF,
        names.REVIEW_OUTCOME,
        names.SKILL_STATUS,
        names.TOOL_REPEATS,
        names.UNFINISHED,
        names.WRAPPER,
    }
)
_KEPT_PREFIXES: Final = (
    names.CONFIG_PREFIX,
    names.TOOL_ARGUMENT_PREFIX,
    names.TASK,
    names.RISK,
    names.SUCCESS_CRITERIA,
    names.OUTCOME_REASON,
    names.REVIEW_REASON,
    names.DECISION_CHOICE,
    names.EDIT_ACCEPTED,
    "agent_otel.coverage.",
    "agent_otel.error.",
)
LABEL_KEYS: Final = {
    "interaction": names.AGENT_NAME,
    "subagent": names.AGENT_NAME,
    "agent": names.AGENT_NAME,
    "handoff": names.HANDOFF_TARGET,
    "skill": names.SKILL_NAME,
    "evaluation": names.EVALUATION_NAME,
}
_STANDARD: Final = (*names.USAGE.values(),)
_SHADOWED: Final = (*names.SHADOWED_USAGE.values(),)
_USAGE_KEYS: Final = frozenset({*_STANDARD, *_SHADOWED, names.COST})
_NOTHING: Final[Attributes] = {}
# The same few names come again and again, so this also makes them share one string.
_safe_name: Final = functools.lru_cache(maxsize=4096)(classify.name)


class RunBuilder:
    """Without `detail`, spans keep only what facts and findings need, in half the memory.

    `content` keeps the content of foreign files. A journal's content was captured under the
    switch already, and is kept whenever `detail` is.
    """

    def __init__(self, *, detail: bool = True, content: bool = False) -> None:
        self.detail = detail
        self.content = content and detail
        self.spans: list[Span] = []
        # The spans of each portable file, whose ids mean nothing outside it.
        self.apart: list[list[Span]] = []
        self.logs: list[Log] = []
        self.points: list[Point] = []
        self.notices: list[str] = []
        # Spans of the file in hand whose end was before their start.
        self.backwards = 0
        self._origins: dict[bytes, Origin] = {}

    def origin(self, source: str, resource: Attributes, scope: tuple[str, str]) -> Origin:
        """The shared origin of a foreign file's spans. A resource keeps only its structure."""
        key = msgspec.json.encode((source, resource, scope))
        if key not in self._origins:
            self._origins[key] = dialects.origin(Origin(source), classify.split(resource)[0], scope)
        return self._origins[key]

    def add(self, span: Span, *, screened: bool = False) -> None:
        """Take a span as it was read. `screened` says that its content is already apart."""
        attributes = span.attributes
        if names.KIND in attributes:
            read_ours(span)
        else:
            dialects.interpret(span)
        self.spans.append(self.trim(span, screened=screened))

    def trim(self, span: Span, *, screened: bool = False) -> Span:
        """Finish a span whose columns are filled."""
        attributes = span.attributes
        span.trace_id = intern(span.trace_id)
        span.noted = noted = not _NOTED.isdisjoint(attributes)
        if noted and attributes.get(names.UNFINISHED) and span.state == "ended":
            span.state = "unfinished"
        if screened:
            span.name = intern(span.name)
        else:
            span.name = _safe_name(span.name)
            if span.label:
                span.label = _safe_name(span.label)
            if span.session_id and "@" in span.session_id:
                span.session_id = None
        if self.detail:
            if not screened:
                self._screen(span)
            return span
        span.events = ()
        span.content = None
        if noted or span.kind in ("interaction", "agent", "decision") or span.status == "error":
            keys, plain = _kept_keys(tuple(attributes))
            kept = {key: attributes[key] for key in keys} if keys else _NOTHING
            span.attributes = kept if screened or plain else classify.split(kept)[0]
        else:
            span.attributes = _NOTHING
        return span

    def add_log(self, log: Log, *, screened: bool = False) -> None:
        if not screened:
            log.name = classify.name(log.name)
            log.attributes, content = classify.split(log.attributes)
            if log.body is not None and log.body != log.name:
                content[classify.LOG_BODY] = log.body
            log.body = None
            log.content = self._allowed(content)
        if self.detail or log.name.startswith((names.EVENT_REVIEW, "claude_code.")):
            self.logs.append(log)

    def add_point(self, point: Point, *, screened: bool = False) -> None:
        if self.detail:
            if not screened:
                point.attributes = classify.split(point.attributes)[0]
            self.points.append(point)

    def _screen(self, span: Span) -> None:
        span.model = span.model and _safe_name(span.model)
        span.call_id = span.call_id and classify.name(span.call_id)
        span.attributes, content = classify.split(span.attributes)
        content.update(span.content or ())
        events = []
        for index, event in enumerate(span.events):
            structure, said = classify.split(event.attributes)
            name = classify.name(event.name)
            # A logging bridge makes each message the name of an event.
            if name.count(" ") > 1:
                name, said = "log", {**said, "message": event.name}
            events.append(Event(name, event.time, structure))
            content.update((f"event.{index}.{key}", value) for key, value in said.items())
        span.events = events or ()
        if span.extras.links:
            links = [
                Link(link.trace_id, link.span_id, classify.split(link.attributes)[0])
                for link in span.extras.links
            ]
            span.extras = msgspec.structs.replace(span.extras, links=links)
        span.content = self._allowed(content)

    def _allowed(self, content: Attributes) -> Attributes | None:
        return classify.scrubbed(content) if self.content and content else None


@functools.lru_cache(maxsize=1024)
def _kept_keys(present: tuple[str, ...]) -> tuple[list[str], bool]:
    """The keys that facts and findings read, and whether none of them can hold a user's text."""
    keys = [key for key in present if key in _NOTED or key.startswith(_KEPT_PREFIXES)]
    return keys, set(keys) <= {names.MESSAGES, names.SYNTHETIC, names.UNSEEN, names.DURATION_MS}


def read_ours(span: Span) -> None:
    """Fill the columns of a span that uses our own names."""
    attributes = span.attributes
    get = attributes.get
    span.kind = kind = text(attributes[names.KIND]) or "other"
    span.prompt_id = text(get(names.PROMPT_ID))
    span.session_id = text(get(names.SESSION_ID))
    if kind == "tool":
        span.label = text(get(names.TOOL_NAME))
        span.call_id = identifier(get(names.TOOL_CALL_ID))
    elif kind in ("model", "usage"):
        span.model = text(get(names.RESPONSE_MODEL) or get(names.REQUEST_MODEL))
        span.provider = text(get(names.PROVIDER))
        span.call_id = identifier(get(names.RESPONSE_ID))
    elif kind not in ("execution", "permission_wait"):
        span.label = text(get(LABEL_KEYS.get(kind, names.NAME)) or get(names.NAME))
    if not _USAGE_KEYS.isdisjoint(attributes):
        span.shadowed = not attributes.keys().isdisjoint(_SHADOWED)
        keys = _SHADOWED if span.shadowed else _STANDARD
        given, output, read, written, reasoning = map(count, map(get, keys))
        span.usage = Usage(given, output, read, written, reasoning, number(get(names.COST)))
    if names.EXIT_CODE in attributes:
        span.exit_code = integer(attributes[names.EXIT_CODE])
    if names.OUTCOME in attributes:
        span.outcome = text(attributes[names.OUTCOME])
    if names.PERMISSION_DECISION in attributes:
        span.permission = text(attributes[names.PERMISSION_DECISION])
        span.permission_by = text(get(names.PERMISSION_BY))
