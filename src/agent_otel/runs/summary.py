"""A turn in one row, as it is listed and counted."""

from __future__ import annotations

import msgspec

from agent_otel.runs.facts import Facts
from agent_otel.runs.findings import Finding
from agent_otel.runs.spans import Turn


class Summary(msgspec.Struct, gc=False):
    id: str
    trace_id: str
    span_id: str
    start: int | None
    name: str
    task: str | None
    outcome: str
    reviewed_outcome: str | None
    final_outcome: str
    duration_ms: float | None
    steps: int
    errors: int
    # Input plus output.
    tokens: int | None
    cost_usd: float | None
    # Some of its model calls report a cost and others do not.
    cost_partial: bool
    # The code of each finding.
    findings: tuple[str, ...]
    worktree: str | None


def has_unpriced_calls(turn: Turn) -> bool:
    """Whether a model call has no cost, in a turn that is not priced as a whole."""
    found = False
    for span in turn.spans:
        priced = span.usage is not None and span.usage.cost_usd is not None
        if span.kind == "model":
            found |= not priced and (span.usage is not None or span.status != "error")
        elif priced and span.kind != "tool":
            return False
        elif span.kind == "interaction" and span.usage is not None:
            found = True  # Some sources give a turn's tokens without its calls.
    return found


def summary_of(turn: Turn, facts: Facts, findings: list[Finding]) -> Summary:
    counts = [n for n in (facts.usage.input_tokens, facts.usage.output_tokens) if n is not None]
    return Summary(
        id=facts.id,
        trace_id=facts.trace_id,
        span_id=facts.span_id,
        start=facts.start,
        name=": ".join(filter(None, (facts.agent, facts.task))) or facts.name,
        task=facts.task,
        outcome=turn.standing,
        reviewed_outcome=facts.reviewed_outcome,
        final_outcome=turn.final_outcome,
        duration_ms=facts.duration_ms,
        steps=facts.steps,
        errors=sum(facts.errors.values()),
        tokens=sum(counts) if counts else None,
        cost_usd=facts.usage.cost_usd,
        cost_partial=facts.usage.cost_usd is not None and has_unpriced_calls(turn),
        findings=tuple(finding.code for finding in findings),
        worktree=turn.root.origin.worktree,
    )
