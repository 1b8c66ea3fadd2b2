"""The page of `report --html`: figures and charts, each of which opens its turns."""

from itertools import chain, islice

from agent_otel.runs.index.selection import Selection
from agent_otel.runs.report.build import Report
from agent_otel.views import sections, span_labels
from agent_otel.views.text import duration, safe
from agent_otel.views.turn import token_words, turn_lines
from agent_otel.views.turns import short_ids
from agent_otel.web import pages

# So many turns have their tree in the page. For the others it gives the command.
_TREES = 300
_TREE_WIDTH = 100
_TREE_LINES = 50
_ENTRIES = 200
_LONGEST_NAME = 120


def page(report: Report, source: Selection) -> str:
    wanted = {
        (row.trace_id, row.span_id): at for at in _most_wanted(report) for row in [report.turns[at]]
    }
    headlines = sections.headlines(report)
    tables = sections.sections(report)
    drawn = [headline.figure for headline in headlines]
    drawn += [entry.figure for table in tables for entry in table.entries[:_ENTRIES]]
    # Newest first, but for the two that have an order of their own.
    figures = {figure.key: figure.turns.places.tolist()[::-1] for figure in drawn}
    figures |= {
        own.key: own.turns.places.tolist() for own in (report.review_queue, report.costliest)
    }
    data = {
        "turns": [
            [
                safe(short),
                None if turn.start is None else turn.start // 10**6,
                safe(turn.name, _LONGEST_NAME),
                span_labels.outcome(turn.outcome).text,
                turn.reviewed_outcome and span_labels.outcome(turn.reviewed_outcome).text,
                turn.duration_ms,
                duration(turn.duration_ms),
                turn.steps,
                turn.errors,
                turn.tokens,
                turn.cost_usd,
                span_labels.cost(turn),
                len(turn.findings),
                span_labels.steps(turn),
            ]
            for turn, short in zip(report.turns, short_ids(report.turns), strict=True)
        ],
        "outcomes": [span_labels.outcome(count.name).text for count in report.outcomes],
        "figures": list(figures.values()),
        "percentiles": {
            by: {name.upper(): value.value for name, value in values.items()}
            for by, values in (("steps", report.steps), ("ms", report.duration_ms))
        },
        "trees": {
            wanted[key]: "\n".join(turn_lines(turn, width=_TREE_WIDTH, limit=_TREE_LINES))
            for turn in source.turns_of({trace_id for trace_id, _ in wanted})
            if (key := (turn.root.trace_id, turn.root.span_id)) in wanted
        },
    }
    return pages.render(
        "dashboard",
        data,
        title="Agent report",
        scope=sections.scope(report),
        headlines=headlines,
        tokens=token_words(report.usage),
        split=pages.time_bar(report.time),
        tables=tables,
        most=_ENTRIES,
        report=report,
        figure_at={key: place for place, key in enumerate(figures)},
    )


def _most_wanted(report: Report) -> list[int]:
    """The head of the review queue, the costliest, the latest in trouble, then the latest."""
    columns, latest = report.columns, range(report.turn_count)[::-1]
    troubled = (at for at in latest if columns.outcome[at] != "completed" or columns.findings[at])
    groups = (report.review_queue.turns.places, report.costliest.turns.places, troubled)
    wanted = chain(*(islice(group, _TREES // 3) for group in groups), latest[:_TREES])
    return list(dict.fromkeys(wanted))[:_TREES]
