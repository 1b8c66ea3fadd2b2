"""One account of a whole run, and each of its turns in one row."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

import msgspec

from agent_otel import conventions as names
from agent_otel.runs.facts import Facts, Totals, added, asks_for_tools, exit_codes, totals_of
from agent_otel.runs.findings import Finding, findings_of
from agent_otel.runs.index.rows import Packed, Rows, packed
from agent_otel.runs.index.selection import Selection
from agent_otel.runs.prices import estimate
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
    # The estimate covers the calls that report a cost too.
    estimates_all: bool
    findings: Sequence[Finding]
    # How many there are with each code.
    finding_counts: dict[str, int]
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
            "usage": usage,
            "not_observed": self.not_observed,
            "findings": self.findings,
        }


class AuditPart(msgspec.Struct):
    """What some of a run's turns add to its audit."""

    traces: int
    turns: int
    sources: list[str]
    outcomes: dict[str, int]
    config: list[tuple[str, Any]]
    totals: Totals
    asks_for_tools: bool
    has_unpriced_calls: bool
    # Each turn's start, and its exit codes.
    exit_codes: list[tuple[int, list[int]]]
    findings: Packed
    finding_counts: dict[str, int]


def audit_of(source: Run | Selection, *, estimate_cost: bool = False) -> Audit:
    reduce = functools.partial(_part_of, estimate_cost=estimate_cost)
    merge = functools.partial(_merged, estimate_cost=estimate_cost)
    if isinstance(source, Run):
        return merge([reduce(source)])
    return source.reduced("audit" + "-estimates" * estimate_cost, reduce, AuditPart, merge)


def _part_of(run: Run, *, estimate_cost: bool) -> AuditPart:
    if estimate_cost:
        estimate.add(run.turns, everything=True)
    roots = [turn.root for turn in run.turns]
    found = [
        (turn.start or turn.end or 0, each) for turn in run.turns for each in findings_of(turn)
    ]
    settings = (prefixed(root.attributes, names.CONFIG_PREFIX).items() for root in roots)
    totals = totals_of(run.turns, run.loose)
    failed = run.turns if totals.exit_codes else ()
    return AuditPart(
        len({span.trace_id for span in (*roots, *run.loose)}),
        len(run.turns),
        sorted({root.origin.format for root in roots}),
        Counter(turn.outcome for turn in run.turns if turn.outcome),
        list({repr(pair): pair for pairs in settings for pair in pairs}.values()),
        totals,
        asks_for_tools(run.spans()),
        any(map(has_unpriced_calls, run.turns)),
        [(turn.start or turn.end or 0, codes) for turn in failed if (codes := exit_codes(turn))],
        packed([finding for _, finding in found], [start for start, _ in found]),
        Counter(finding.code for _, finding in found),
    )


def _merged(parts: Iterable[AuditPart], *, estimate_cost: bool) -> Audit:
    totals, findings = Totals(), Rows(Finding)
    traces = turns = 0
    sources: set[str] = set()
    outcomes: Counter[str] = Counter()
    finding_counts: Counter[str] = Counter()
    config: dict[str, dict[str, Any]] = {}
    codes: list[tuple[int, list[int]]] = []
    asked = unpriced = False
    for part in parts:
        traces, turns = traces + part.traces, turns + part.turns
        asked, unpriced = asked or part.asks_for_tools, unpriced or part.has_unpriced_calls
        totals = added(totals, part.totals, turns, asked_for_tools=asked)
        sources.update(part.sources)
        outcomes.update(part.outcomes)
        finding_counts.update(part.finding_counts)
        findings.add(part.findings)
        codes += part.exit_codes
        for key, value in part.config:
            config.setdefault(key, {})[repr(value)] = value
    findings.sort()
    if codes:
        totals.exit_codes = [code for _, some in sorted(codes, key=itemgetter(0)) for code in some]
    cost_partial = totals.usage.cost_usd is not None and unpriced
    return Audit(
        traces=traces,
        turns=turns,
        sources=sorted(sources),
        outcomes=dict(outcomes.most_common()),
        config={key: list(values.values()) for key, values in sorted(config.items())},
        totals=totals,
        cost_partial=cost_partial,
        estimates_all=estimate_cost,
        findings=findings,
        finding_counts=finding_counts,
        not_observed=_not_observed(totals, has_outcome=bool(outcomes), cost_partial=cost_partial),
    )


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
    steps: int | None
    # The facts that are unknown, or only a lower bound.
    not_observed: tuple[str, ...]
    errors: int
    # Input plus output.
    tokens: int | None
    cost_usd: float | None
    # Some of its model calls report a cost and others do not.
    cost_partial: bool
    # For the calls that report none, and whether some of those have no price either.
    estimated_cost_usd: float | None
    estimate_partial: bool
    # The code of each finding.
    findings: tuple[str, ...]
    worktree: str | None


def has_unpriced_calls(turn: Turn) -> bool:
    """Whether a model call has no cost, in a turn that is not priced as a whole."""
    return not estimate.is_priced_as_a_whole(turn) and any(map(_lacks_a_cost, turn.spans))


def _lacks_a_cost(span: Span) -> bool:
    if span.usage is None:
        return span.kind == "model" and span.status != "error"
    # Some sources give a turn's tokens without its calls.
    return span.usage.cost_usd is None and span.kind in ("model", "interaction")


def has_unestimated_calls(turn: Turn) -> bool:
    """Whether a model call has neither a cost nor an estimate."""
    return any(_lacks_a_cost(span) and span.estimated_cost_usd is None for span in turn.spans)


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
        not_observed=tuple(facts.unseen),
        errors=sum(facts.errors.values()),
        tokens=total(facts.usage.input_tokens, facts.usage.output_tokens),
        cost_usd=facts.usage.cost_usd,
        cost_partial=facts.usage.cost_usd is not None and has_unpriced_calls(turn),
        estimated_cost_usd=facts.estimated_cost_usd,
        estimate_partial=facts.estimated_cost_usd is not None and has_unestimated_calls(turn),
        findings=tuple(finding.code for finding in findings),
        worktree=turn.root.origin.worktree,
    )
