"""Puts sources into an engine: a large journal through its cache, anything else directly."""

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from agent_otel.runs import reading
from agent_otel.runs.spans import Run
from agent_otel.runs.sql import cache, engine, limits, tables
from agent_otel.runs.sql.cache import Cache
from agent_otel.runs.sql.engine import Engine, QueryError
from agent_otel.runs.sql.items import Items
from agent_otel.runs.sql.parts import stamps_of

_T = TypeVar("_T")

# Below this, reading the journal takes no longer than starting DuckDB.
SMALL_JOURNAL_BYTES = 1 << 20
_WORTH_A_NOTICE = 200 << 20
_TURNS_AT_ONCE = 2000


class Data(NamedTuple):
    """What the tables are made from."""

    read: Callable[[], Run]
    # If `read` gives all of these journal folders and nothing else, their caches may stand in.
    journals: Sequence[Path] = ()
    # Whether the `content` table is filled.
    content: bool = True
    notify: Callable[[str], None] = lambda notice: None


def with_tables(
    data: Data,
    statements: Iterable[str],
    work: Callable[[Engine], _T],
    seconds: float = limits.SECONDS,
) -> _T:
    """Return `work(engine)`. Only the tables that `statements` name have their rows.

    `work` runs a second time if the cache fails under it.
    """
    wanted = tables.named_in(" ".join(statements))
    if not data.content and tables.CONTENT in wanted:
        wanted.remove(tables.CONTENT)
    with reading.collection_paused():
        with contextlib.suppress(_NoCache):
            return _through_caches(data, wanted, work, seconds)
        with engine.started(seconds) as database:
            run = data.read()
            _insert(database, run, wanted)
            for notice in run.notices:
                data.notify(notice)
            del run
            database.seal({})
            return work(database)


class _NoCache(Exception):
    """The cache is not worth having, has no room on the disk, or was deleted while in use."""


def _through_caches(
    data: Data, wanted: list[str], work: Callable[[Engine], _T], seconds: float
) -> _T:
    with contextlib.ExitStack() as stack:
        try:
            stamps = {folder.absolute(): stamps_of(folder) for folder in data.journals}
            size = sum(stamp[0] for found in stamps.values() for stamp in found.values())
            has_cache = [folder for folder in stamps if cache.location(folder).exists()]
            if not has_cache and size <= SMALL_JOURNAL_BYTES:
                raise _NoCache
            database = stack.enter_context(engine.started(seconds))
            used = [folder for folder in stamps if stamps[folder] or folder in has_cache]
            caches = [stack.enter_context(Cache(folder, stamps[folder])) for folder in used]
            if (unread := sum(each.unread_bytes() for each in caches)) > _WORTH_A_NOTICE:
                data.notify(f"reading {unread >> 20:,} MiB of journal that is not yet cached.")
            _fill(database, caches, wanted)
        except (OSError, QueryError):
            raise _NoCache from None
        try:
            result = work(database)
        except QueryError as error:
            if all(each.is_whole() for each in caches) and not _blames_a_file(error):
                raise
            for each in caches:
                each.discard()
            raise _NoCache from None
        for notice in (n for each in caches for part in each.parts for n in part.notices):
            data.notify(notice)
        return result


def _fill(database: Engine, caches: list[Cache], wanted: list[str]) -> None:
    for each in caches:
        each.refresh(database, wanted)
    if len(caches) > 1 and _are_linked(caches):
        raise _NoCache
    if tables.CONTENT in wanted:
        for each in caches:
            each.load_content(database)
    database.seal({table: [f for each in caches for f in each.files(table)] for table in wanted})


def _blames_a_file(error: QueryError) -> bool:
    return re.search(r"parquet|zstd|thrift|TProtocol", str(error), re.IGNORECASE) is not None


def _are_linked(caches: list[Cache]) -> bool:
    """Whether a trace goes on in another folder, or is reviewed there, which no cache knows."""
    seen: set[str] = set()
    for each in caches:
        if not seen.isdisjoint(each.index.holders):
            return True
        seen.update(each.index.holders)
        elsewhere = {s for other in caches if other is not each for s in other.index.mentioned}
        if any(not elsewhere.isdisjoint(part.subjects) for part in each.parts):
            return True
    return False


def _insert(database: Engine, run: Run, wanted: list[str]) -> None:
    starts = range(0, len(run.turns), _TURNS_AT_ONCE)
    slices = [Run(run.turns[start : start + _TURNS_AT_ONCE]) for start in starts]
    for items in map(Items, [*slices, Run([], run.loose, run.logs, run.points)]):
        for table in wanted:
            database.insert(table, tables.encoded(table, items))
