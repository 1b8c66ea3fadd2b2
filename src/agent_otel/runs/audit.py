"""One account of a whole run, and each of its turns in one row."""

from collections import Counter
from typing import Any

import msgspec

from agent_otel import conventions as names
from agent_otel.runs import prices
from agent_otel.runs.facts import Facts, Totals, totals_of
from agent_otel.runs.findings import Finding, findings_of
from agent_otel.runs.spans import Run, Span, Turn
from agent_otel.semantics.coerce import prefixed
from agent_otel.semantics.usage import TOKEN_FIELDS, total


class Audit(msgspec.Struct, kw_only=True):
    traces: int
    turns: int
    sources: list[str]
    # Turns by outcome. Those that state none are not counted.
    outcomes: dict[str, int]
    # Each setting, with every value that it had.
    config: dict[str, list[Any]]
    totals: Totals
    # Some model calls report a cost and others do not.
    cost_partial: bool
    estimate: prices.Estimate | None
    findings: list[Finding]
    not_observed: list[str]

    def as_json(self) -> dict[str, Any]:
        """The object that `agent-otel audit --json` prints."""
        totals = msgspec.structs.asdict(self.totals)
        usage = msgspec.structs.asdict(totals.pop("usage"))
        del totals["unseen"]
        return {
            "traces": self.traces,
            "turns": self.turns,
            "sources": self.sources,
            "outcomes": self.outcomes,
            "config": self.config,
            **totals,
            "cost_usd": usage.pop("cost_usd"),
            "estimated_cost_usd": self.estimate.cost_usd if self.estimate else None,
            "unpriced_models": self.estimate.unpriced if self.estimate else None,
            "usage": usage,
            "not_observed": self.not_observed,
            "findings": self.findings,
        }


def audit_of(run: Run, *, estimate_cost: bool = False) -> Audit:
    totals = totals_of(run.turns, run.loose)
    outcomes = Counter(turn.outcome for turn in run.turns if turn.outcome)
    roots = [turn.root for turn in run.turns]
    cost_partial = totals.usage.cost_usd is not None and any(map(has_unpriced_calls, run.turns))
    return Audit(
        traces=len({span.trace_id for span in (*roots, *run.loose)}),
        turns=len(run.turns),
        sources=sorted({root.origin.format for root in roots}),
        outcomes=dict(outcomes.most_common()),
        config=_config(roots),
        totals=totals,
        cost_partial=cost_partial,
        estimate=prices.estimate(run.spans()) if estimate_cost else None,
        findings=[finding for turn in run.turns for finding in findings_of(turn)],
        not_observed=_not_observed(totals, has_outcome=bool(outcomes), cost_partial=cost_partial),
    )


def _config(roots: list[Span]) -> dict[str, list[Any]]:
    seen: dict[str, dict[str, Any]] = {}
    for root in roots:
        for key, value in prefixed(root.attributes, names.CONFIG_PREFIX).items():
            seen.setdefault(key, {})[repr(value)] = value
    return {key: list(values.values()) for key, values in sorted(seen.items())}


def _not_observed(totals: Totals, *, has_outcome: bool, cost_partial: bool) -> list[str]:
    """The facts that are null, or only a lower bound, because the source does not show them."""
    values = {
        "duration_ms": totals.duration_ms,
        "cost_usd": None if cost_partial else totals.usage.cost_usd,
        **{field: getattr(totals.usage, field) for field in TOKEN_FIELDS},
        "outcome": has_outcome or None,
        "messages": totals.messages,
        "model_time": totals.time.model_ms,
        "tool_time": totals.time.tool_ms if totals.tool_calls else 0,
        "permission_wait_time": totals.time.permission_wait_ms if totals.tool_calls else 0,
        "edited_lines": totals.lines_added if totals.tool_calls else 0,
    }
    return [name for name, value in values.items() if value is None] + totals.unseen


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
    # Input total output.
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
        tokens=total(facts.usage.input_tokens, facts.usage.output_tokens),
        cost_usd=facts.usage.cost_usd,
        cost_partial=facts.usage.cost_usd is not None and has_unpriced_calls(turn),
        findings=tuple(finding.code for finding in findings),
        worktree=turn.root.origin.worktree,
    )
