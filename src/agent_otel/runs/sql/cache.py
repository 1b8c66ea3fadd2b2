"""Keeps a journal's rows as Parquet files beside it, and makes again only the parts that changed.

Files are never changed once written, and a manifest that is replaced in one step lists the good
ones, so any number of queries can share the folder. Captured content is never stored in it.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection
from pathlib import Path

import msgspec

from agent_otel import version
from agent_otel.journal import folders, locks
from agent_otel.runs.prices import lists
from agent_otel.runs.sql import parts, tables
from agent_otel.runs.sql.engine import Engine
from agent_otel.runs.sql.items import Items
from agent_otel.runs.sql.parts import FileSummary, Index, Part, Stamp, alive

_MANIFEST, _LOCK = "manifest", "lock"
_is_ours = re.compile(r"[a-z]+-[0-9a-f]{16}\.parquet|manifest\.\d+\.new").fullmatch


class _Manifest(msgspec.Struct):
    # Digests of the code and the prices that made the rows, and of the journal that they are of.
    code: str = ""
    journal: str = ""
    parts: list[Part] = []
    # The index's entries, which a query of an unchanged journal never decodes.
    entries: msgspec.Raw = msgspec.Raw(msgspec.msgpack.encode({}))


def location(folder: Path) -> Path:
    return folders.cache_file(folder, "tables")


class Cache:
    """Use it as a context manager, for as long as the engine may read its files."""

    def __init__(self, folder: Path, stamps: dict[str, Stamp]) -> None:
        self._folder, self._stamps = folder, stamps
        self._place = location(folder)
        self._code = _code_digest()
        self._index: Index | None = None
        self._in_use: int | None = None
        self._writable = False

    def __enter__(self) -> Cache:
        with contextlib.suppress(OSError):
            folders.make_private(self._place)
            os.close(os.open(self._place / _LOCK, os.O_WRONLY | os.O_CREAT, 0o600))
            self._writable = True
        with contextlib.suppress(OSError):
            self._in_use = locks.try_lock(self._place / _LOCK, probe=True)
        self._manifest = self._saved()
        return self

    def __exit__(self, *_: object) -> None:
        if self._in_use is not None:
            os.close(self._in_use)
        with contextlib.suppress(OSError):
            self._tidy()

    @property
    def parts(self) -> list[Part]:
        return self._manifest.parts

    @property
    def index(self) -> Index:
        if self._index is None:
            known: dict[str, FileSummary] = {}
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                known = msgspec.msgpack.decode(self._manifest.entries, type=dict[str, FileSummary])
            self._index = Index(self._folder, self._stamps, known)
        return self._index

    def refresh(self, engine: Engine, wanted: Collection[str]) -> None:
        """Where nothing can be stored, as in a sandbox, new `wanted` rows are held in memory."""
        journal = parts.digest(self._stamps)
        if (
            journal == self._manifest.journal
            and all(part.watched == alive(self._folder, part.watched) for part in self.parts)
            and self.is_whole()
        ):
            return
        index = self.index
        kept = [p for p in self.parts if self._has_files(p) and parts.is_current(p, index)]
        made = [self._make(files, engine, wanted) for files in list(parts.plan(kept, index))]
        engine.wait()
        for part in made:
            part.stored = {t: (name, self._size(name)) for t, (name, _) in part.stored.items()}
        entries = msgspec.Raw(msgspec.msgpack.encode(index.entries))
        self._manifest = _Manifest(self._code, journal, kept + made, entries)
        if self._writable:
            self._save()

    def files(self, table: str) -> list[str]:
        return [str(self._place / p.stored[table][0]) for p in self.parts if table in p.stored]

    def load_content(self, engine: Engine) -> None:
        """Content is read from the journal each time, so that it goes when the journal's does."""
        for part in self.parts:
            if part.has_content:
                items = Items(parts.build(part.files, self.index)[1])
                engine.insert(tables.CONTENT, tables.encoded(tables.CONTENT, items))

    def unread_bytes(self) -> int:
        covered = {name for part in self.parts for name in part.files}
        return sum(stamp[0] for name, stamp in self._stamps.items() if name not in covered)

    def is_whole(self) -> bool:
        return all(map(self._has_files, self.parts))

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            (self._place / _MANIFEST).unlink()

    def _make(self, files: list[str], engine: Engine, wanted: Collection[str]) -> Part:
        part, run = parts.build(files, self.index)
        items = Items(run)
        # The largest table goes last, for the engine to write while the next part is read.
        for table in reversed(tables.TABLES):
            if table == tables.CONTENT:
                continue
            if not self._writable:
                engine.insert(table, tables.encoded(table, items) if table in wanted else b"")
            elif lines := tables.encoded(table, items):
                name = f"{table}-{os.urandom(8).hex()}.parquet"
                engine.write(table, lines, self._place / name)
                part.stored[table] = (name, 0)
        return part

    def _has_files(self, part: Part) -> bool:
        try:
            return all(self._size(name) == size for name, size in part.stored.values())
        except FileNotFoundError:
            return False

    def _size(self, name: str) -> int:
        return (self._place / name).stat().st_size

    def _saved(self) -> _Manifest:
        try:
            saved = (self._place / _MANIFEST).read_bytes()
            manifest = msgspec.msgpack.decode(saved, type=_Manifest)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError):
            return _Manifest()
        return manifest if manifest.code == self._code else _Manifest()

    def _save(self) -> None:
        folders.replace_file(self._place / _MANIFEST, msgspec.msgpack.encode(self._manifest))

    def _tidy(self) -> None:
        """Delete the files that the manifest does not list, unless another query is under way."""
        if not self._unlisted(self._manifest):
            return
        if (alone := locks.try_lock(self._place / _LOCK)) is not None:
            try:
                for name in self._unlisted(self._saved()):
                    (self._place / name).unlink()
            finally:
                os.close(alone)

    def _unlisted(self, manifest: _Manifest) -> set[str]:
        listed = {name for part in manifest.parts for name, _ in part.stored.values()}
        return set(filter(_is_ours, os.listdir(self._place))) - listed


def _code_digest() -> str:
    """The version alone would miss an upgrade between releases, from a checkout."""
    root = Path(version.__file__).parent
    patterns = ("conventions.py", "journal/*.py", "privacy/*.py", "semantics/*.py", "runs/**/*.py")
    files = sorted(file for pattern in patterns for file in root.glob(pattern))
    return parts.digest(
        [version.__version__, lists.identity(), *(file.read_bytes() for file in files)]
    )
