"""Writes any run in the portable format, such that reading it back gives the same facts."""

from collections import ChainMap
from collections.abc import Iterator, Mapping

import msgspec

from agent_otel import conventions as names
from agent_otel.journal.records import Attributes
from agent_otel.privacy.policy import NO_CONTENT, ContentPolicy
from agent_otel.runs import columns
from agent_otel.runs.formats import registry
from agent_otel.runs.formats.portable import Line
from agent_otel.runs.spans import Run, Span, Turn
from agent_otel.runs.times import iso

# Our names for the format's known keys.
_KNOWN_KEYS = {
    **{name: field for field, name in names.USAGE.items()},
    names.COST: "cost_usd",
    names.EXIT_CODE: "exit_code",
    names.RETRY_OF: "retry_of",
    names.EVALUATION_LABEL: "verdict",
    names.SKILL_NAME: "skill_name",
    names.HANDOFF_TARGET: "target_agent",
    names.SYNTHETIC: "synthetic",
}
_RESERVED = frozenset(_KNOWN_KEYS.values())


def portable_lines(run: Run, *, content: ContentPolicy = NO_CONTENT) -> Iterator[bytes]:
    """One line for each span, with the content that it was read with if `content` allows."""
    ids = _Ids()
    groups: list[tuple[Turn | None, list[Span]]] = [(None, run.loose)]
    groups += [(turn, turn.spans) for turn in run.turns]
    loose = {(span.trace_id, span.span_id): ids.unique(span.span_id) for span in run.loose}
    for turn, spans in groups:
        own = {(s.trace_id, s.span_id): ids.unique(s.span_id) for s in spans} if turn else {}
        known = ChainMap(own, loose)
        for span in spans:
            attributes = _attributes(span, turn, content)
            if earlier := known.get((span.trace_id, str(attributes.get("retry_of")))):
                attributes["retry_of"] = earlier
            line = Line(
                span.trace_id,
                known[span.trace_id, span.span_id],
                _parent_id(span, turn, known),
                span.kind,
                span.name,
                span.status,
                None if span.start is None else iso(span.start),
                None if span.end is None else iso(max(span.end, span.start or 0)),
                attributes,
            )
            yield msgspec.json.encode(line) + b"\n"


class _Ids:
    """Other formats need a span id to be unique only in its trace."""

    def __init__(self) -> None:
        self._used: set[str] = set()

    def unique(self, span_id: str) -> str:
        while span_id in self._used:
            span_id = f"{span_id}-{len(self._used)}"
        self._used.add(span_id)
        return span_id


def _parent_id(span: Span, turn: Turn | None, known: Mapping[tuple[str, str], str]) -> str | None:
    """The format allows no parent outside the file, so a span hangs on what is nearest."""
    for candidate in (span.parent_id, span.attributes.get(names.ANCESTOR_ID)):
        if isinstance(candidate, str) and (span.trace_id, candidate) in known:
            return known[span.trace_id, candidate]
    if turn and span.kind == turn.root.kind == "interaction" and span is not turn.root:
        return known[span.trace_id, turn.root.span_id]
    return None


def _attributes(span: Span, turn: Turn | None, content: ContentPolicy) -> Attributes:
    ours = columns.attributes_of(span, registry.CLIENTS.get(span.client or ""))
    del ours[names.KIND]
    ours.pop(names.ANCESTOR_ID, None)
    # Some programs have their own meaning for some of the known keys.
    given = {**content.kept(span.content), **ours}
    attributes = {_KNOWN_KEYS.get(k, k): value for k, value in given.items() if k not in _RESERVED}
    if turn is None:
        attributes[names.LOOSE] = True
    elif span is turn.root and turn.unseen:
        attributes[names.UNSEEN] = list(turn.unseen)
    if turn and span is turn.root and turn.review:
        attributes[names.REVIEW_OUTCOME] = turn.review.outcome
        if turn.review.reason:
            attributes[names.REVIEW_REASON] = turn.review.reason
    return attributes
