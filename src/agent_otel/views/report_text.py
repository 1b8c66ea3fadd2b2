"""Draws a report in the terminal."""

from collections.abc import Iterator, Mapping

from agent_otel.runs.report.build import Report
from agent_otel.runs.report.figures import Figure
from agent_otel.runs.report.groups import Group
from agent_otel.views import sections
from agent_otel.views.lines import Column, Line, Piece, flowed, labelled, padded, table
from agent_otel.views.text import UNKNOWN, duration, money, number, safe
from agent_otel.views.turn import time_shares, token_words
from agent_otel.views.turns import some_short_ids, turn_table

_ENTRIES = 12
_TURNS = 5
_BAR = 10
# Each with how readily it is left out of a narrow terminal.
_GROUP_COLUMNS = {
    "TURNS": 0,
    "MODEL CALLS": 3,
    "TOOL CALLS": 2,
    "IN": 0,
    "CACHED": 4,
    "OUT": 0,
    "COST": 0,
    "ESTIMATED": 0,
    "WAITED": 1,
}
_HINT = (
    "EXAMPLE is a row's costliest turn, for `agent-otel show`. To list all the turns behind a"
    " figure, add --turns outcome=NAME, finding=NAME, task=NAME, tool=NAME, model=NAME, step=NAME,"
    " retry=retries, steps=p95, time=p95, review-queue, costliest or cost-unknown."
)


def report_lines(report: Report, width: int) -> Iterator[Line]:
    tables = sections.sections(report)
    shown = [_example(report, row.figure) for table in tables for row in table.entries[:_ENTRIES]]
    for figure in (report.review_queue, report.costliest):
        shown += figure.turns.places[:_TURNS]
    ids = some_short_ids(report.turns, shown)
    yield from flowed((Piece(said, "title") for said in sections.scope(report)), width)
    yield []
    headlines = sections.headlines(report)
    labels = max(len(headline.label) for headline in headlines)
    values = max(len(headline.value) for headline in headlines)
    for label, value, basis, _ in headlines:
        start = Piece(f"{padded(label, labels)}  {padded(value, values, right=True)}  ")
        if len(start.text) > width * 2 // 3:
            yield from flowed([Piece(f"{label} {value}"), Piece(basis, "quiet")], width)
        else:
            yield from labelled(start, [Piece(basis, "quiet")], width)
    yield []
    if tokens := token_words(report.usage):
        yield from labelled(Piece("Tokens  ", "title"), tokens, width)
    if spent := [piece for piece, _ in time_shares(report.time)]:
        yield from labelled(Piece("Time    ", "title"), spent, width)
    for section in tables:
        yield from _heading(section.title, section.note, width)
        yield from _table(report, section, ids, width)
    for title, note, listed in (
        (
            "Review queue",
            "Oldest first. `agent-otel review` records a verdict.",
            report.review_queue,
        ),
        ("Costliest 1%", "", report.costliest),
    ):
        if places := listed.turns.places:
            yield from _heading(title, note, width)
            first = places[:_TURNS]
            yield from turn_table(
                [report.turns[at] for at in first], width, [ids[at] for at in first]
            )
            yield from _more(len(places) - _TURNS, f"--turns {listed.key}", width)
    yield []
    yield from flowed([Piece(_HINT, "quiet")], width)


def _heading(title: str, note: str, width: int) -> list[Line]:
    return [[], [Piece(title, "title")], *flowed([Piece(note, "quiet")] if note else [], width)]


def _more(amount: int, option: str, width: int) -> list[Line]:
    said = Piece(f"and {amount:,} more, which {option} lists", "quiet")
    return flowed([said] if amount > 0 else [], width)


def _table(
    report: Report, section: sections.Section, ids: Mapping[int, str], width: int
) -> list[Line]:
    columns = [*section.columns, Column("", spare=6), Column("EXAMPLE", spare=1)]
    rows = [
        [*cells, Piece(_bar(share), "model"), Piece(safe(ids[_example(report, figure)]), "quiet")]
        for figure, cells, share in section.entries[:_ENTRIES]
    ]
    return table(columns, rows, width) + _more(len(section.entries) - _ENTRIES, "--json", width)


def _bar(share: float | None) -> str:
    if not share:
        return ""
    halves = round(2 * _BAR * min(1, share))
    return "█" * (halves // 2) + "▌" * (halves % 2) or "▏"


def _example(report: Report, figure: Figure) -> int:
    return max(reversed(figure.turns.places), key=report.columns.cost_usd.__getitem__)


def group_lines(by: str, groups: list[Group], width: int) -> Iterator[Line]:
    columns = [
        Column(by.upper(), least=12),
        *(Column(title, right=True, spare=spare) for title, spare in _GROUP_COLUMNS.items()),
    ]
    rows = []
    for group in groups:
        bound = "≥" * bool(group.turns_not_observed)
        counts = (group.model_calls, group.tool_calls)
        cells = [
            f"(no {by})" if group.key is None else safe(group.key, 60),
            number(group.turns),
            *(bound * (calls is not None) + number(calls) for calls in counts),
            *map(number, (group.input_tokens, group.cache_read_tokens, group.output_tokens)),
            *map(money, (group.cost_usd, group.estimated_cost_usd)),
            duration(group.permission_wait_ms),
        ]
        rows.append(cells)
    kept = [at for at in range(len(columns)) if any(row[at] != UNKNOWN for row in rows)]
    yield from table(
        [columns[at] for at in kept], [[Piece(row[at]) for at in kept] for row in rows], width
    )
