"""Puts sources into an engine: a large journal through its index, anything else directly."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from agent_otel.runs import reading
from agent_otel.runs.index import parts
from agent_otel.runs.index.selection import Selection
from agent_otel.runs.index.store import Index, Job
from agent_otel.runs.spans import Run
from agent_otel.runs.sql import engine, limits, loading, tables
from agent_otel.runs.sql.engine import Engine, QueryError
from agent_otel.runs.sql.items import Items

_T = TypeVar("_T")

_TURNS_AT_ONCE = 2000
# The tables that need no more of a span than its facts do, but for `tables.DETAILS`.
_PLAIN = ("spans", "turns", "findings")
_reads_details = re.compile(r"(?i)attributes|resource|(?<!\()\*\s*(,|from|exclude)").search


class Data(NamedTuple):
    """What the tables are made from."""

    source: Selection
    # Whether the `content` table is filled.
    content: bool = True


def with_tables(
    data: Data,
    statements: Iterable[str],
    work: Callable[[Engine], _T],
    seconds: float = limits.SECONDS,
) -> _T:
    """Return `work(engine)`. Only the tables that `statements` name have their rows.

    `work` runs again if it reads a column that was left out, or if the cache fails under it.
    """
    sql, source = " ".join(statements), data.source
    wanted = [table for table in tables.named_in(sql) if data.content or table != tables.CONTENT]

    def attempt(index: Index, *, detail: bool) -> _T:
        with engine.started(seconds) as database:
            _attach(database, index, source, wanted, detail)
            return work(database)

    def through(index: Index) -> _T:
        try:
            return attempt(index, detail=bool(_reads_details(sql)))
        except QueryError as error:
            if limits.ABSENT not in str(error):
                raise
        return attempt(index, detail=True)

    def directly() -> _T:
        with engine.started(seconds) as database:
            _insert(database, source.run(), wanted)
            database.seal({})
            return work(database)

    engine.require_duckdb()
    with reading.collection_paused():
        return source.indexed(through, directly)


def _attach(
    database: Engine, index: Index, source: Selection, wanted: list[str], detail: bool
) -> None:
    jobs = {}
    for table in wanted:
        if table != tables.CONTENT:
            whole = table not in _PLAIN or (detail and table != "findings")
            make = functools.partial(_parquet, table, whole)
            jobs[table] = Job(table + "-whole" * whole, make, whole)
    results = index.results([*jobs.values()], source.window)
    # Content is read from the journal each time, so that it goes when the journal's does.
    for part in index.parts if tables.CONTENT in wanted else ():
        if any(index.catalog.files[file].may_have_content for file in part.files):
            run = source.window.select(parts.read(part.files, index.catalog, detail=True)[1])
            database.insert(tables.CONTENT, tables.encoded(tables.CONTENT, Items(run)))
    files = {
        table: [str(each[job.name]) for each in results if each[job.name].stat().st_size]
        for table, job in jobs.items()
    }
    database.seal(files, () if detail else tables.DETAILS)


def _parquet(table: str, detail: bool, run: Run) -> bytes:
    columns = {column.name: column.type for column in tables.columns_of(table, detail=detail)}
    return loading.parquet(tables.encoded(table, Items(run), detail=detail), columns)


def _insert(database: Engine, run: Run, wanted: list[str]) -> None:
    starts = range(0, len(run.turns), _TURNS_AT_ONCE)
    slices = [Run(run.turns[start : start + _TURNS_AT_ONCE]) for start in starts]
    for items in map(Items, [*slices, Run([], run.loose, run.logs, run.points)]):
        for table in wanted:
            database.insert(table, tables.encoded(table, items))
