"""What a report needs of some of its turns, in a form that can be stored and added up."""

from array import array
from collections.abc import Iterable, MutableSequence, Sequence
from sys import intern
from typing import Any

import msgspec
from msgspec.structs import astuple

from agent_otel.runs.audit import Summary, summary_of
from agent_otel.runs.facts import facts_of
from agent_otel.runs.findings import findings_of
from agent_otel.runs.index.rows import Packed, Rows, packed
from agent_otel.runs.prices import estimate
from agent_otel.runs.report.spending import Ledger, Share
from agent_otel.runs.spans import Run
from agent_otel.runs.timing import TimeSplit
from agent_otel.semantics.usage import Usage, total, total_usage


class Columns(msgspec.Struct):
    """A value for each turn."""

    outcome: list[str] = []
    reviewed: list[str | None] = []
    final: list[str] = []
    # These two are negative if they are unknown, or the turn has not ended.
    steps: MutableSequence[int] = []
    duration_ms: MutableSequence[float] = []
    # Zero unless `has_cost`.
    cost_usd: MutableSequence[float] = []
    has_cost: list[bool] = []
    cost_is_whole: list[bool] = []
    steps_partly_seen: list[bool] = []
    # The codes, with spaces between them.
    findings: list[str] = []


class Sums(msgspec.Struct):
    spans: int = 0
    start: int | None = None
    end: int | None = None
    synthetic: bool = False
    usage: Usage = Usage()
    estimated_cost_usd: float | None = None
    unpriced_models: set[str] = set()
    time: TimeSplit = msgspec.field(default_factory=TimeSplit)


class ReportPart(msgspec.Struct):
    rows: Packed
    columns: Columns
    sums: Sums
    divisions: list[dict[str, Share]]


def part_of(run: Run, *, estimate_cost: bool) -> ReportPart:
    if estimate_cost:
        estimate.add(run.turns, everything=True)
    ledger, rows, sums = Ledger(), [], []
    for place, turn in enumerate(run.turns):
        facts = facts_of(turn)
        rows.append(summary_of(turn, facts, findings_of(turn)))
        ledger.add(place, turn, facts)
        about = (facts.synthetic, facts.usage, facts.estimated_cost_usd, set(turn.unpriced))
        sums.append(Sums(len(turn.spans), turn.start, turn.end, *about, facts.time))
    ended = [
        row if turn.state == "ended" else None for row, turn in zip(rows, run.turns, strict=True)
    ]
    columns = Columns(
        [row.outcome for row in rows],
        [row.reviewed_outcome for row in rows],
        [row.final_outcome for row in rows],
        [row.steps if row and row.steps is not None else -1 for row in ended],
        [row.duration_ms if row and row.duration_ms is not None else -1 for row in ended],
        [row.cost_usd or 0 for row in rows],
        [row.cost_usd is not None for row in rows],
        [row.cost_usd is not None and not row.cost_partial for row in rows],
        ["steps" in row.not_observed for row in rows],
        [" ".join(row.findings) for row in rows],
    )
    times = [turn.start or turn.end or 0 for turn in run.turns]
    shares = [division.shares() for division in ledger.divisions()]
    return ReportPart(packed(rows, times), columns, _added(sums), shares)


class Merged:
    """All the parts of a source, with their turns oldest first."""

    def __init__(self, parts: Iterable[ReportPart]) -> None:
        self.rows, self.ledger = Rows(Summary), Ledger()
        self.columns = Columns(steps=array("i"), duration_ms=array("d"), cost_usd=array("d"))
        sums = []
        for part in parts:
            for division, shares in zip(self.ledger.divisions(), part.divisions, strict=True):
                division.add(shares, len(self.rows))
            for column, more in zip(astuple(self.columns), astuple(part.columns), strict=True):
                column.extend(_shared(more))
            self.rows.add(part.rows)
            sums.append(part.sums)
        self.sums = _added(sums)
        order = self.rows.sort()
        # The place of each turn as the ledger knows it, if that is another.
        self.moved: Sequence[int] | None = None
        if not isinstance(order, range):
            for column in astuple(self.columns):
                reordered = column[:0]
                reordered.extend(map(column.__getitem__, order))
                column[:] = reordered
            self.moved = moved = array("I", order)
            for place, added_at in enumerate(order):
                moved[added_at] = place


def _shared(values: list[Any]) -> Iterable[Any]:
    return map(intern, values) if values and set(map(type, values)) == {str} else values


def _added(parts: list[Sums]) -> Sums:
    if not parts:
        return Sums()
    times = zip(*(astuple(part.time) for part in parts), strict=True)
    return Sums(
        sum(part.spans for part in parts),
        min((part.start for part in parts if part.start is not None), default=None),
        max((part.end for part in parts if part.end is not None), default=None),
        any(part.synthetic for part in parts),
        total_usage([part.usage for part in parts]),
        total(*(part.estimated_cost_usd for part in parts)),
        set().union(*(part.unpriced_models for part in parts)),
        TimeSplit(*(each and round(each, 6) for each in (total(*column) for column in times))),
    )
