"""`agent-otel query`: SQL over recorded runs."""

import re

import click

from agent_otel.cli import sources, tabular, terminal
from agent_otel.notices import counted
from agent_otel.runs.index.selection import Selection
from agent_otel.runs.sql import limits
from agent_otel.runs.sql.database import Data, with_tables
from agent_otel.runs.sql.engine import Result
from agent_otel.runs.sql.tables import TABLES

_TERMINAL_CELL = 80


# SQL may begin with a comment, which looks like an option.
@click.command(epilog=sources.SOURCES_HELP, context_settings={"ignore_unknown_options": True})
@click.argument("sql", required=False)
@sources.source_options
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option("--schema", is_flag=True, help="Describe the tables, and run nothing.")
@click.option(
    "--limit",
    type=click.IntRange(1),
    default=limits.ROWS,
    metavar="ROWS",
    help=f"Print at most this many rows.  [default: {limits.ROWS}]",
)
@tabular.timeout_option
def command(
    sql: str | None,
    source: Selection,
    as_json: bool,
    as_csv: bool,
    schema: bool,
    limit: int,
    timeout: float,
) -> None:
    """Ask about runs in SQL.

    SQL is one SELECT, in DuckDB's dialect, over the tables spans, turns, findings, events, logs,
    metrics and content.

    \b
    agent-otel query "SELECT name, max(duration_ms) FROM spans GROUP BY 1 ORDER BY 2 DESC"
    """
    for word in (sql or "", *source.ids):
        if re.fullmatch(r"--?[a-z][\w=-]*", word):
            raise click.NoSuchOption(word)
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    if schema and not (as_json or as_csv):
        terminal.echo(tabular.schema_text())
        return
    if schema:
        result = _schema()
    elif sql is None:
        raise click.UsageError("Give a statement, or --schema to see the tables.")
    else:
        result = with_tables(Data(source), [sql], lambda tables: tables.query(sql, limit), timeout)
    if as_json:
        terminal.print_json(result.objects())
    elif as_csv:
        terminal.echo(tabular.as_csv(result).removesuffix("\n"), utf8=True)
    else:
        width = _TERMINAL_CELL if terminal.is_terminal() and len(result.columns) > 1 else None
        lines = tabular.as_table(result, width)
        terminal.echo("\n".join([*lines, f"({counted(len(result.rows), 'row')})"]))
    if result.cut:
        terminal.notice(f"the result was cut at {counted(limit, 'row')}. Raise --limit for more.")


def _schema() -> Result:
    rows = [
        [name, column.name, column.type, column.meaning]
        for name, table in TABLES.items()
        for column in table.columns
    ]
    return Result(["table", "column", "type", "meaning"], ["VARCHAR"] * 4, rows, cut=False)
