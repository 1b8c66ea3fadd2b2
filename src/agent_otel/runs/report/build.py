"""Outcomes, cost, latency and findings over many turns. docs/viewing.md defines each figure."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from agent_otel.runs.audit import Summary, summary_of
from agent_otel.runs.facts import facts_of
from agent_otel.runs.findings import findings_of
from agent_otel.runs.prices import estimate
from agent_otel.runs.report.figures import (
    Count,
    Figure,
    Members,
    Spending,
    TaskSpending,
    ToolSpending,
    Value,
    percentile,
)
from agent_otel.runs.report.spending import Ledger
from agent_otel.runs.spans import Turn
from agent_otel.runs.timing import TimeSplit
from agent_otel.semantics.outcomes import UNDECIDED, completion
from agent_otel.semantics.usage import Usage, tidied, total, total_usage


class Report(msgspec.Struct, kw_only=True):
    turn_count: int
    spans: int
    start: int | None
    end: int | None
    synthetic: bool
    usage: Usage
    # For the calls that report no cost or, on request, for all.
    estimated_cost_usd: float | None = None
    unpriced_models: list[str] = []
    estimates_all: bool = False
    time: TimeSplit
    outcomes: list[Count]
    # Reviewed turns, by what was reported and what the review said.
    reviews: list[Count]
    # Its turns are the completed ones.
    completion_rate: Value
    # The same, had there been no reviews.
    completion_rate_as_reported: Value
    review_queue: Figure
    # Turns that report no cost, or none for some of their model calls.
    cost_unknown: Figure
    cost_per_completed_task: Value
    # The value is their share of all reported cost.
    costliest: Value
    # "p50" and "p95". The turns of each are those at or above it.
    steps: dict[str, Value]
    duration_ms: dict[str, Value]
    # Turns whose source does not show all calls, so that their steps are unknown or a lower bound.
    steps_partly_seen: Figure
    by_task: list[TaskSpending]
    by_step: list[Spending]
    by_tool: list[ToolSpending]
    by_model: list[Spending]
    by_retry: list[Spending]
    findings: list[Count]
    turns: list[Summary]

    def figures(self) -> Iterator[Figure]:
        yield Figure(key="all", turns=Members(range(self.turn_count)))
        for value in msgspec.structs.astuple(self):
            if isinstance(value, dict):
                value = list(value.values())
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Figure):
                    yield item

    def as_data(self) -> Any:
        """Plain data, in which each figure names its turns by id."""
        ids = [turn.id for turn in self.turns]
        return msgspec.to_builtins(
            self, enc_hook=lambda members: [ids[at] for at in members.places]
        )


def report_of(turns: Sequence[Turn], *, estimate_cost: bool = False) -> Report:
    if estimate_cost:
        estimate.add(turns, everything=True)
    ledger = Ledger()
    rows: list[Summary] = []
    usages: list[Usage] = []
    time: list[float | None] = [None] * len(TimeSplit.__struct_fields__)
    unpriced, partly_seen = Members(), Members()
    synthetic = False
    for place, turn in enumerate(turns):
        facts = facts_of(turn)
        rows.append(summary_of(turn, facts, findings_of(turn)))
        ledger.add(place, turn, facts)
        usages.append(facts.usage)
        time = list(map(total, time, msgspec.structs.astuple(facts.time)))
        synthetic |= facts.synthetic
        if facts.usage.cost_usd is None or rows[-1].cost_partial:
            unpriced.add(place)
        if "steps" in facts.unseen:
            partly_seen.add(place)

    everyone = range(len(rows))
    unknown = set(unpriced.places)
    reported = [row.outcome for row in rows]
    verdicts = [turn.final_outcome for turn in turns]
    ended = [place for place in everyone if turns[place].state == "ended"]
    tasks = ledger.tasks.finished()
    for task in tasks:
        rate = _completion(task.key, verdicts, task.turns.places)
        task.completion_rate, task.decided = rate.value, rate.out_of
        task.completed = len(rate.turns)
        task.cost_per_completed_usd = _cost_per_completed(rows, task.turns.places, unknown).value
    usage = total_usage(usages)
    return Report(
        turn_count=len(rows),
        spans=sum(len(turn.spans) for turn in turns),
        start=min((turn.start for turn in turns if turn.start is not None), default=None),
        end=max((turn.end for turn in turns if turn.end is not None), default=None),
        synthetic=synthetic,
        usage=msgspec.structs.replace(usage, cost_usd=tidied(usage.cost_usd)),
        estimated_cost_usd=tidied(total(*(row.estimated_cost_usd for row in rows))),
        unpriced_models=sorted({model for turn in turns for model in turn.unpriced}),
        estimates_all=estimate_cost,
        time=TimeSplit(*time),
        outcomes=_counts("outcome", enumerate(reported)),
        reviews=_counts(
            "review",
            (
                (place, f"{row.outcome}:{row.reviewed_outcome}")
                for place, row in enumerate(rows)
                if row.reviewed_outcome
            ),
        ),
        completion_rate=_completion("completed", verdicts, everyone),
        completion_rate_as_reported=_completion("completed-as-reported", reported, everyone),
        review_queue=Figure(
            key="review-queue",
            turns=Members(place for place in everyone if verdicts[place] == "needs_review"),
        ),
        cost_unknown=Figure(key="cost-unknown", turns=unpriced),
        cost_per_completed_task=_cost_per_completed(rows, everyone, unknown),
        costliest=_costliest(rows),
        steps=_percentiles("steps", {place: rows[place].steps for place in ended}),
        duration_ms=_percentiles("time", {place: rows[place].duration_ms for place in ended}),
        steps_partly_seen=Figure(key="steps-partly-seen", turns=partly_seen),
        by_task=tasks,
        by_step=ledger.steps.finished(),
        by_tool=ledger.tools.finished(),
        by_model=ledger.models.finished(),
        by_retry=ledger.attempts.finished(),
        findings=_counts(
            "finding", ((place, code) for place, row in enumerate(rows) for code in row.findings)
        ),
        turns=rows,
    )


def _counts(by: str, named: Iterable[tuple[int, str]]) -> list[Count]:
    counts: dict[str, Count] = {}
    for place, name in named:
        if name not in counts:
            counts[name] = Count(key=f"{by}={name}", name=name)
        counts[name].count += 1
        counts[name].turns.add(place)
    return sorted(counts.values(), key=lambda count: (-count.count, count.name))


def _completion(key: str, outcomes: list[str], places: Sequence[int]) -> Value:
    completed, decided = completion([outcomes[place] for place in places])
    turns = Members(place for place in places if outcomes[place] == "completed")
    return Value(
        key=key, turns=turns, value=completed / decided if decided else None, out_of=decided
    )


def _cost_per_completed(rows: list[Summary], places: Sequence[int], unknown: set[int]) -> Value:
    """What the attempts cost, whatever came of them, for each one that completed."""
    counted = [at for at in places if at not in unknown and rows[at].final_outcome not in UNDECIDED]
    completed = sum(rows[at].final_outcome == "completed" for at in counted)
    cost = math.fsum(rows[at].cost_usd or 0 for at in counted)
    value = tidied(cost / completed) if completed else None
    return Value(key="cost-per-completed", turns=Members(counted), value=value, out_of=len(counted))


def _costliest(rows: list[Summary]) -> Value:
    costs = {place: row.cost_usd for place, row in enumerate(rows) if row.cost_usd is not None}
    top = sorted(costs, key=costs.__getitem__, reverse=True)[: math.ceil(len(costs) / 100)]
    whole = math.fsum(costs.values())
    share = math.fsum(costs[place] for place in top) / whole if whole else None
    return Value(key="costliest", turns=Members(top), value=share, out_of=len(costs))


def _percentiles(by: str, measured: dict[int, float | None]) -> dict[str, Value]:
    values = {place: value for place, value in measured.items() if value is not None}
    ordered = sorted(values.values())
    found = {}
    for percent in (50, 95):
        bound = percentile(ordered, percent)
        above = Members(place for place, value in values.items() if value >= (bound or 0))
        name = f"p{percent}"
        found[name] = Value(key=f"{by}={name}", turns=above, value=bound, out_of=len(values))
    return found
