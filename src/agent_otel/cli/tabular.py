"""What `query`, `check` and `mcp` share: sources as tables, and results as text."""

import csv
import io
from typing import Any

import click

from agent_otel.runs.sql import limits
from agent_otel.runs.sql.engine import Result
from agent_otel.runs.sql.tables import FUNCTIONS, TABLES
from agent_otel.views.text import cell, safe

timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0.001, 86400),
    default=limits.SECONDS,
    metavar="SECONDS",
    help=f"Stop a statement after this long.  [default: {limits.SECONDS:g}]",
)

_FORMULA_STARTS = ("=", "+", "-", "@")


def as_table(result: Result, width: int | None = None) -> list[str]:
    """Aligned lines. A value that is longer than `width` ends in dots."""
    from wcwidth import wcswidth as cell_len

    from agent_otel.views.lines import padded

    columns = []
    for at, name in enumerate(result.columns):
        values = [row[at] for row in result.rows]
        cells = [safe(cell(value), width) for value in (name, *values)]
        widest = max(map(cell_len, cells))
        cells.insert(1, "-" * widest)
        numeric = any(type(value) in (int, float) for value in values)
        columns.append([padded(text, widest, right=numeric) for text in cells])
    return ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]


def as_csv(result: Result) -> str:
    text = io.StringIO()
    rows = (map(_csv_field, row) for row in (result.columns, *result.rows))
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _csv_field(value: Any) -> Any:
    if value is None or type(value) in (int, float):
        return value
    text = "\n".join(map(safe, cell(value).split("\n")))
    # A spreadsheet would run it as a formula. The apostrophe is its own mark for text.
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text


def schema_text() -> str:
    lines = []
    for name, table in TABLES.items():
        lines.append(f"{name}: {table.meaning}")
        lines += [f"  {c.name:20}{c.type:11}{c.meaning}".rstrip() for c in table.columns]
        lines.append("")
    lines.append("Functions:")
    lines += [f"  {call:42}{meaning}" for call, meaning in FUNCTIONS.items()]
    return "\n".join(lines)
