"""Outcomes, cost, latency and findings over many turns. docs/viewing.md defines each figure."""

import functools
import heapq
import math
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count
from operator import not_
from typing import Any

import msgspec

from agent_otel.runs.audit import Summary
from agent_otel.runs.index.selection import Selection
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
from agent_otel.runs.report.parts import Columns, Merged, ReportPart, part_of
from agent_otel.runs.spans import Run
from agent_otel.runs.timing import TimeSplit
from agent_otel.semantics.outcomes import UNDECIDED, completion
from agent_otel.semantics.usage import Usage, tidied

_SORTED_AT_ONCE = 1 << 16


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
    turns: Sequence[Summary]
    # Each turn's, for choosing among them without unpacking `turns`.
    columns: Columns

    def figures(self) -> Iterator[Figure]:
        yield Figure(key="all", turns=Members(range(self.turn_count)))
        for value in msgspec.structs.astuple(self):
            if isinstance(value, dict):
                value = list(value.values())
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Figure):
                    yield item

    def as_json(self) -> tuple[dict[str, Any], Callable[[Any], Any]]:
        """The object that `report --json` prints, and what names a figure's turns by id."""
        ids = [turn.id for turn in self.turns]
        data = msgspec.structs.asdict(self)
        del data["columns"]
        return (
            data,
            lambda some: [ids[at] for at in some.places] if type(some) is Members else list(some),
        )


def report_of(source: Run | Selection, *, estimate_cost: bool = False) -> Report:
    reduce = functools.partial(part_of, estimate_cost=estimate_cost)
    if isinstance(source, Run):
        merged = Merged([reduce(source)])
    else:
        merged = source.reduced("report" + "-estimates" * estimate_cost, reduce, ReportPart, Merged)
    columns, sums, ledger, moved = merged.columns, merged.sums, merged.ledger, merged.moved
    everyone = range(len(merged.rows))
    tasks = ledger.tasks.finished(moved)
    for task in tasks:
        rate = _completion(task.key, columns.final, task.turns.places)
        task.completion_rate, task.decided = rate.value, rate.out_of
        task.completed = len(rate.turns)
        task.cost_per_completed_usd = _cost_per_completed(columns, task.turns.places).value
    reviewed = compress(everyone, columns.reviewed)
    with_findings = compress(everyone, columns.findings)
    return Report(
        turn_count=len(everyone),
        spans=sums.spans,
        start=sums.start,
        end=sums.end,
        synthetic=sums.synthetic,
        usage=msgspec.structs.replace(sums.usage, cost_usd=tidied(sums.usage.cost_usd)),
        estimated_cost_usd=tidied(sums.estimated_cost_usd),
        unpriced_models=sorted(sums.unpriced_models),
        estimates_all=estimate_cost,
        time=sums.time,
        outcomes=_counts("outcome", enumerate(columns.outcome)),
        reviews=_counts(
            "review", ((at, f"{columns.outcome[at]}:{columns.reviewed[at]}") for at in reviewed)
        ),
        completion_rate=_completion("completed", columns.final, everyone),
        completion_rate_as_reported=_completion("completed-as-reported", columns.outcome, everyone),
        review_queue=_where("review-queue", map("needs_review".__eq__, columns.final)),
        cost_unknown=_where("cost-unknown", map(not_, columns.cost_is_whole)),
        cost_per_completed_task=_cost_per_completed(columns, everyone),
        costliest=_costliest(columns),
        steps=_percentiles("steps", columns.steps),
        duration_ms=_percentiles("time", columns.duration_ms),
        steps_partly_seen=_where("steps-partly-seen", columns.steps_partly_seen),
        by_task=tasks,
        by_step=ledger.steps.finished(moved),
        by_tool=ledger.tools.finished(moved),
        by_model=ledger.models.finished(moved),
        by_retry=ledger.attempts.finished(moved),
        findings=_counts(
            "finding", ((at, code) for at in with_findings for code in columns.findings[at].split())
        ),
        turns=merged.rows,
        columns=columns,
    )


def _where(key: str, chosen: Iterable[bool]) -> Figure:
    return Figure(key=key, turns=Members(compress(count(), chosen)))


def _counts(by: str, named: Iterable[tuple[int, str]]) -> list[Count]:
    counts: dict[str, Count] = {}
    for place, name in named:
        if name not in counts:
            counts[name] = Count(key=f"{by}={name}", name=name)
        counts[name].count += 1
        counts[name].turns.add(place)
    return sorted(counts.values(), key=lambda each: (-each.count, each.name))


def _completion(key: str, outcomes: list[str], places: Sequence[int]) -> Value:
    completed, decided = completion([outcomes[place] for place in places])
    turns = Members(place for place in places if outcomes[place] == "completed")
    return Value(
        key=key, turns=turns, value=completed / decided if decided else None, out_of=decided
    )


def _cost_per_completed(columns: Columns, places: Sequence[int]) -> Value:
    """What the attempts cost, whatever came of them, for each one that completed."""
    final, is_whole = columns.final, columns.cost_is_whole
    counted = Members(at for at in places if is_whole[at] and final[at] not in UNDECIDED)
    completed = sum(final[at] == "completed" for at in counted.places)
    cost = math.fsum(columns.cost_usd[at] for at in counted.places)
    value = tidied(cost / completed) if completed else None
    return Value(key="cost-per-completed", turns=counted, value=value, out_of=len(counted))


def _costliest(columns: Columns) -> Value:
    costs, known = columns.cost_usd, array("I", compress(count(), columns.has_cost))
    top = heapq.nlargest(math.ceil(len(known) / 100), known, key=costs.__getitem__)
    whole = math.fsum(costs)
    share = math.fsum(costs[place] for place in top) / whole if whole else None
    return Value(key="costliest", turns=Members(top), value=share, out_of=len(known))


def _percentiles(by: str, values: Sequence[float]) -> dict[str, Value]:
    """Negative values are unknown."""
    pieces = (
        sorted(values[at : at + _SORTED_AT_ONCE]) for at in range(0, len(values), _SORTED_AT_ONCE)
    )
    runs = [array("d", piece[bisect_left(piece, 0) :]) for piece in pieces]
    found = {}
    for percent in (50, 95):
        bound, name = percentile(runs, percent), f"p{percent}"
        above = Members(compress(count(), map(float(bound or 0).__le__, values)))
        value = int(bound) if bound is not None and by == "steps" else bound
        found[name] = Value(
            key=f"{by}={name}", turns=above, value=value, out_of=sum(map(len, runs))
        )
    return found
