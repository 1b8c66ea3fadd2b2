"""Two runs side by side. Figures are per turn, so that runs of different lengths compare."""

from typing import Any

from agent_otel.notices import SourceError
from agent_otel.runs.sql.database import Data, with_tables
from agent_otel.runs.sql.engine import Engine, Result

_TURNS = """
    SELECT count(*) AS turns, avg(COLUMNS(*)) FROM (
        SELECT duration_ms, model_ms, tool_ms, permission_wait_ms, steps, tool_calls,
            failed_tool_calls, error_spans, input_tokens, output_tokens, cost_usd,
            estimated_cost_usd FROM turns)"""
_PER_TURN = "/ (SELECT count(*) FROM turns)"
_SHARES = f"""
    SELECT 'outcome ' || outcome, count(*) {_PER_TURN} FROM turns WHERE outcome != '' GROUP BY 1
    UNION ALL SELECT 'finding ' || code, count(*) {_PER_TURN} FROM findings GROUP BY 1 ORDER BY 1"""
_SPANS = f"""
    SELECT name, count(*) {_PER_TURN}, sum(duration_ms) {_PER_TURN} FROM spans
    WHERE turn_id IS NOT NULL GROUP BY name ORDER BY 3 DESC"""
_SPANS_SHOWN = 15


def compare(before: Data, after: Data) -> tuple[Result, Result]:
    """The totals, and the span names whose time changed most."""
    (old, old_shares, old_spans), (new, new_shares, new_spans) = (
        with_tables(data, [_TURNS, _SHARES, _SPANS], _figures) for data in (before, after)
    )
    totals = [[name, old[name], new[name]] for name in old]
    totals += [[n, old_shares.get(n, 0), new_shares.get(n, 0)] for n in old_shares | new_shares]
    spans: list[list[Any]] = []
    for name in old_spans | new_spans:
        (old_count, old_ms), (new_count, new_ms) = (
            found.get(name, (0, 0)) for found in (old_spans, new_spans)
        )
        spans.append([name, old_count, new_count, old_ms, new_ms])
    spans.sort(key=lambda row: (-abs((row[4] or 0) - (row[3] or 0)), row[0]))
    span_columns = ["span, per turn", "count before", "count after", "ms before", "ms after"]
    return (
        _changes(["per turn", "before", "after"], totals, len(totals)),
        _changes(span_columns, spans, _SPANS_SHOWN),
    )


def _figures(engine: Engine) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    [totals] = engine.query(_TURNS).objects()
    if not totals["turns"]:
        raise SourceError("one of the runs has no turns, so there is nothing to compare.")
    shares = dict(map(tuple, engine.query(_SHARES).rows))
    return totals, shares, {name: rest for name, *rest in engine.query(_SPANS).rows}


def _changes(columns: list[str], rows: list[list[Any]], most: int) -> Result:
    """Add how the last figure of each row differs from the one before it."""
    shown = []
    for name, *figures in rows[:most]:
        old, new = figures[-2:]
        change = f"{new / old - 1:+.1%}" if old and new is not None else ""
        shown.append([name, *(figure and round(figure, 6) for figure in figures), change])
    types = ["VARCHAR", *["DOUBLE"] * (len(columns) - 1), "VARCHAR"]
    return Result([*columns, "change"], types, shown, cut=len(rows) > most)
