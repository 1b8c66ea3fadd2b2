"""A report in words and tables, which the terminal and the page both draw."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from agent_otel.notices import counted
from agent_otel.runs.report.build import Report
from agent_otel.runs.report.figures import Count, Figure, Spending, Value
from agent_otel.runs.report.spending import NONE
from agent_otel.semantics.outcomes import NOT_STATED
from agent_otel.semantics.usage import total
from agent_otel.views import span_labels
from agent_otel.views.lines import Column, Piece
from agent_otel.views.text import UNKNOWN, duration, moment, money, number, safe

_S = TypeVar("_S", bound=Spending)
_LONGEST_NAME = 120


class Headline(NamedTuple):
    label: str
    value: str
    # What it is out of.
    basis: str
    figure: Figure


class Row(NamedTuple):
    figure: Figure
    cells: list[Piece]
    # The length of its bar, from 0 to 1, or None if it is unknown.
    share: float | None


class Section(NamedTuple):
    title: str
    note: str
    columns: list[Column]
    entries: list[Row]


def scope(report: Report) -> list[str]:
    said = [counted(report.turn_count, "turn"), counted(report.spans, "span")]
    if report.start is not None:
        said.append(f"{moment(report.start)} to {moment(report.end)}")
    return said + ["includes synthetic data"] * report.synthetic


def headlines(report: Report) -> list[Headline]:
    each, costliest = report.cost_per_completed_task, report.costliest
    completed = sum(report.columns.final[at] == "completed" for at in each.turns.places)
    unknown = len(report.cost_unknown.turns)
    found = [_rate("Completion rate", report.completion_rate)]
    if report.reviews:
        found.append(_rate("Before reviews", report.completion_rate_as_reported))
    queue = report.review_queue
    found += [
        Headline("Review queue", number(len(queue.turns)), "waiting for a verdict", queue),
        Headline(
            "Reported cost",
            money(report.usage.cost_usd),
            f"missing or partial for {unknown:,} of {counted(report.turn_count, 'turn')}"
            if unknown
            else "known for every turn",
            report.cost_unknown if unknown else next(report.figures()),
        ),
        *_estimate(report),
        Headline(
            "Cost per completed task",
            money(each.value),
            "no completed turn has a known cost"
            if each.value is None
            else f"the cost of {counted(each.out_of, 'turn')}, over {completed:,} completed",
            each,
        ),
        Headline(
            "Costliest 1%",
            _percent(costliest.value),
            f"of the cost, in {len(costliest.turns):,} of {counted(costliest.out_of, 'turn')}"
            if costliest.out_of
            else "no turn reports a cost",
            costliest,
        ),
    ]
    hidden = len(report.steps_partly_seen.turns)
    caveat = f"; calls not observed in {hidden:,}" if hidden else ""
    for name, value in report.steps.items():
        basis = f"of {counted(value.out_of, 'ended turn')}{caveat}"
        found.append(Headline(f"Steps {name.upper()}", number(value.value), basis, value))
    for name, value in report.duration_ms.items():
        basis = f"of {counted(value.out_of, 'ended turn')} with times"
        found.append(Headline(f"Time {name.upper()}", duration(value.value), basis, value))
    return found


def sections(report: Report) -> list[Section]:
    """Those that have something to say."""
    unstated = any(count.name == NOT_STATED for count in report.outcomes)
    found = [
        _counts(
            "Outcomes",
            f'As reported. "{NOT_STATED}" is no error, with no outcome stated.' if unstated else "",
            report.outcomes,
            report.turn_count,
            span_labels.outcome,
        ),
        _counts("Findings", "", report.findings, report.turn_count, Piece),
        _spending(
            "task",
            "",
            report.by_task,
            [
                Column("TURNS", right=True),
                Column("COMPLETED", right=True, spare=1),
                Column("PER COMPLETED", right=True, spare=2),
            ],
            lambda task: [
                number(task.count),
                f"{task.completed:,}/{task.decided:,}" if task.decided else UNKNOWN,
                money(task.cost_per_completed_usd),
            ],
        ),
        _spending(
            "tool",
            "A tool is charged with the model call that read its result, and with the other calls"
            " inside it. Its times leave out the wait for permission.",
            report.by_tool,
            [
                Column("CALLS", right=True),
                Column("FAILED", right=True, spare=1),
                Column("DENIED", right=True, spare=4),
                Column("COST INSIDE", right=True, spare=8),
            ],
            lambda tool: [
                number(tool.count or None),
                number(tool.failed),
                number(tool.denied if tool.count else None),
                money(tool.inside_usd),
            ],
        ),
        _plain_spending("model", "", report.by_model, "CALLS"),
        _plain_spending("step", "By the innermost step around each call.", report.by_step, "RUNS"),
        _plain_spending(
            "retry",
            "A retry is charged with the model calls that repeat a call or read a retried tool.",
            report.by_retry,
            "RETRIES",
        ),
        _counts(
            "Reviews",
            "What was reported, and what a later review said.",
            report.reviews,
            report.turn_count,
            lambda name: Piece(safe(name.replace(":", " → ", 1), _LONGEST_NAME)),
        ),
    ]
    return [section for section in found if section.entries]


def _estimate(report: Report) -> list[Headline]:
    if report.estimated_cost_usd is None and not report.estimates_all:
        return []
    unpriced = safe(", ".join(report.unpriced_models), _LONGEST_NAME)
    rest = report.usage.cost_usd is not None and not report.estimates_all
    basis = (
        "from list prices"
        + ", where none is reported" * rest
        + (f"; no price for {unpriced}" if unpriced else "")
    )
    everyone = next(report.figures())
    return [Headline("Estimated cost", money(report.estimated_cost_usd), basis, everyone)]


def _percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    # Rounding must not make all of nearly all, or none of a few.
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _rate(label: str, rate: Value) -> Headline:
    basis = f"{len(rate.turns):,} of {counted(rate.out_of, 'turn')} with an outcome"
    return Headline(label, _percent(rate.value), basis if rate.out_of else "no outcomes", rate)


def _counts(
    title: str, note: str, counts: list[Count], total: int, named: Callable[[str], Piece]
) -> Section:
    columns = [
        Column(title.upper().removesuffix("S"), least=20),
        Column("TURNS", right=True),
        Column("OF ALL", right=True, spare=1),
    ]
    entries = []
    for count in counts:
        share = len(count.turns) / total
        cells = [named(count.name), Piece(number(len(count.turns))), Piece(_percent(share))]
        entries.append(Row(count, cells, share))
    return Section(title, note, columns, entries)


def _plain_spending(by: str, note: str, parts: list[Spending], unit: str) -> Section:
    columns = [Column(unit, right=True, spare=1)]
    return _spending(by, note, parts, columns, lambda part: [number(part.count or None)])


def _spending(
    by: str, note: str, parts: Sequence[_S], own: list[Column], cells: Callable[[_S], list[str]]
) -> Section:
    """Bars compare cost or, where no part has one, tokens. A column with no value is left out."""
    columns = [
        Column(by.upper(), least=16),
        *own,
        Column("P50", right=True, spare=7),
        Column("P95", right=True, spare=5),
        Column("TOKENS", right=True, spare=3),
        Column("COST", right=True),
        Column("ESTIMATED", right=True, spare=1),
    ]
    tokens = [total(part.input_tokens, part.output_tokens) for part in parts]
    sizes = [total(part.cost_usd, part.estimated_cost_usd) for part in parts]
    sizes = sizes if any(sizes) else tokens
    whole = sum(filter(None, sizes))
    rows = [
        [
            f"(no {by})" if part.name == NONE else safe(part.name, _LONGEST_NAME),
            *cells(part),
            duration(part.p50_ms),
            duration(part.p95_ms),
            number(used),
            money(part.cost_usd),
            money(part.estimated_cost_usd),
        ]
        for part, used in zip(parts, tokens, strict=True)
    ]
    kept = [
        at
        for at, column in enumerate(columns)
        if not column.spare or any(row[at] != UNKNOWN for row in rows)
    ]
    entries = [
        Row(part, [Piece(row[at]) for at in kept], size / whole if size and whole > 0 else None)
        for part, row, size in zip(parts, rows, sizes, strict=True)
    ]
    return Section(f"Cost by {by}", note, [columns[at] for at in kept], entries)
