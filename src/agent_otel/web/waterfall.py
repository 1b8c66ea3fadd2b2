"""The page of `show --html`: one turn as a waterfall."""

import json
from collections.abc import Iterable
from typing import Any

from msgspec.structs import asdict

from agent_otel import conventions as names
from agent_otel.runs.facts import facts_of
from agent_otel.runs.findings import findings_of
from agent_otel.runs.spans import Span, Turn
from agent_otel.runs.times import iso
from agent_otel.semantics.coerce import texts
from agent_otel.views import folding, span_labels
from agent_otel.views import turn as words
from agent_otel.views.text import duration, safe
from agent_otel.web import pages

_FINDINGS_SHOWN = 100


def page(turn: Turn) -> str:
    """All the content that the spans have is written."""
    facts, findings = facts_of(turn), findings_of(turn)
    noted, pool = span_labels.Notes(turn), _Texts()
    places = {span.span_id: place for place, span in enumerate(turn.spans)}
    prominent = set(folding.without_housekeeping(turn))
    first = turn.start or 0
    spans = [
        {
            "id": safe(span.span_id),
            "depth": span.depth,
            "name": pool.place(span_labels.title(span)),
            "group": span_labels.group(span),
            "error": span.status == "error",
            "open": span.state != "ended",
            "minor": span not in prominent,
            "at": None if span.start is None or span.end is None else (span.start - first) / 1e6,
            "ms": span.duration_ms,
            "took": span_labels.took(turn, span),
            "notes": pool.pairs(noted.of(span)),
            "parts": [
                [pool.place(heading), pool.pairs(pairs)] for heading, pairs in _details(span)
            ],
            "related": [
                [label, places[span_id]] for label, span_id in _related(span) if span_id in places
            ],
        }
        for span in turn.spans
    ]
    shown = findings[:_FINDINGS_SHOWN]
    data = {
        "spans": spans,
        "texts": list(pool.places),
        "findings": [[places[span_id] for span_id in finding.span_ids] for finding in shown],
    }
    return pages.render(
        "waterfall",
        data,
        title=span_labels.title(turn.root),
        standing=words.standing(turn),
        about=words.about(turn, facts) + words.timing_caveats(turn),
        took=words.turn_time(turn),
        split=pages.time_bar(facts.time),
        tokens=words.token_words(facts.usage),
        cost=", ".join(piece.text for piece in words.cost_words(turn, facts)),
        calls=words.calls(facts),
        advice=words.how_to_see(facts.unseen, [facts.source]),
        findings=[safe(finding.message) for finding in shown],
        more_findings=len(findings) - len(shown),
        housekeeping=len(turn.spans) - len(prominent),
        has_content=any(span.content for span in turn.spans),
    )


class _Texts:
    """Spans repeat most of their keys and values, so the page holds each text once."""

    def __init__(self) -> None:
        self.places: dict[str, int] = {}

    def place(self, text: str) -> int:
        return self.places.setdefault(text, len(self.places))

    def pairs(self, pairs: Iterable[tuple[str, str]]) -> list[int]:
        return [self.place(text) for pair in pairs for text in pair]


def _details(span: Span) -> Iterable[tuple[str, list[tuple[str, str]]]]:
    own = {
        "kind": span.kind,
        "status": span.status,
        "state": span.state,
        "started": None if span.start is None else iso(span.start),
        "service": span.origin.resource.get("service.name"),
        "trace id": span.trace_id,
        "span id": span.span_id,
        "parent id": span.parent_id,
    }
    parts: list[tuple[str, dict[str, Any]]] = [
        ("Content", span.content or {}),
        ("Usage", asdict(span.usage) if span.usage else {}),
        ("Attributes", dict(sorted(span.attributes.items()))),
    ]
    for event in span.events:
        after = duration((event.time - span.start) / 1e6) if span.start and event.time else None
        parts.append((f"Event {safe(event.name)}", {"after": after, **event.attributes}))
    for heading, values in [*parts, ("Span", own)]:
        if pairs := [(safe(key), _text(v)) for key, v in values.items() if v is not None]:
            yield heading, pairs


def _text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return "\n".join(map(safe, text.expandtabs(4).replace("\r\n", "\n").split("\n")))


def _related(span: Span) -> list[tuple[str, str]]:
    keys = {"Retry of": names.RETRY_OF, "Evidence": names.DECISION_EVIDENCE}
    return [
        (label, span_id)
        for label, key in keys.items()
        for span_id in texts(span.attributes.get(key))
    ]
