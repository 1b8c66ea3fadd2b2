"""What each table has one row for, with the context that its columns need."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from agent_otel.journal.records import Event, Log
from agent_otel.runs.facts import Facts, facts_of, task_of
from agent_otel.runs.findings import Finding, findings_of
from agent_otel.runs.spans import Run, Span, Turn
from agent_otel.semantics.usage import NO_USAGE, Usage


class TurnItem(msgspec.Struct, gc=False):
    turn: Turn
    facts: Facts
    findings: list[Finding]


class SpanItem(msgspec.Struct, gc=False):
    span: Span
    usage: Usage
    turn_id: str | None = None
    task: str | None = None
    findings: Sequence[str] = ()


class EventItem(NamedTuple):
    event: Event
    span: Span
    turn_id: str | None


class FindingItem(NamedTuple):
    finding: Finding
    facts: Facts


class ContentItem(NamedTuple):
    record: Span | Log
    time: int | None
    key: str
    value: Any


class Items:
    """Facts and findings are worked out once, and only if a table needs them."""

    def __init__(self, run: Run) -> None:
        self.run = run

    @functools.cached_property
    def turns(self) -> list[TurnItem]:
        return [TurnItem(turn, facts_of(turn), findings_of(turn)) for turn in self.run.turns]

    @functools.cached_property
    def spans(self) -> list[SpanItem]:
        items: list[SpanItem] = []
        for turn in self.run.turns:
            codes: dict[str, list[str]] = {}
            for finding in findings_of(turn):
                for span_id in finding.span_ids:
                    codes.setdefault(span_id, []).append(finding.code)
            turn_id, task = turn.id, task_of(turn)
            items += [
                SpanItem(span, span.usage or NO_USAGE, turn_id, task, codes.get(span.span_id, ()))
                for span in turn.spans
            ]
        return items + [SpanItem(span, span.usage or NO_USAGE) for span in self.run.loose]

    def events(self) -> Iterator[EventItem]:
        for item in self.spans:
            for event in item.span.events:
                yield EventItem(event, item.span, item.turn_id)

    def findings(self) -> Iterator[FindingItem]:
        return (FindingItem(found, item.facts) for item in self.turns for found in item.findings)

    def content(self) -> Iterator[ContentItem]:
        for span in self.run.spans():
            for key, value in (span.content or {}).items():
                yield ContentItem(span, span.start, key, value)
        for log in self.run.logs:
            for key, value in (log.content or {}).items():
                yield ContentItem(log, log.time, key, value)
