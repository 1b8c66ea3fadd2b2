"""Keeps what each part of a journal comes to, and reads again only the parts that changed.

Files are never changed once written, and a manifest that is replaced in one step lists the good
ones, so any number of commands can share the folder. Captured content is never stored in it.
"""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from agent_otel import version
from agent_otel.journal import folders, locks
from agent_otel.privacy.policy import ContentPolicy
from agent_otel.runs.index import blocks, catalog, parts
from agent_otel.runs.index.catalog import Catalog, Outline, Stamp
from agent_otel.runs.index.parts import Part, Stored
from agent_otel.runs.index.workers import Workers
from agent_otel.runs.prices import lists
from agent_otel.runs.spans import Run
from agent_otel.runs.windows import Window

# Less than this is read sooner than other processes can start.
PARALLEL_BYTES = 32 << 20

_MANIFEST, _LOCK = "manifest", "lock"
_is_ours = re.compile(r"[\w+-]+-[0-9a-f]{16}\.part|.+\.\d+\.new").fullmatch
_FILES_AT_ONCE = 8

# Takes the bytes of journal that have been read, and all that are to be.
Progress = Callable[[int, int], None]


class Job(NamedTuple):
    """What is worked out from each part. `make` must be a function that can be pickled."""

    name: str
    make: Callable[[Run], bytes]
    detail: bool = False


class _Manifest(msgspec.Struct):
    # A digest of the code and the prices that made the results.
    code: str = ""
    files: dict[str, Outline] = {}
    parts: list[Part] = []
    # Other tools' files, as they were when they were divided into blocks.
    divided: dict[str, Stamp] = {}


class _Task(NamedTuple):
    files: list[str]
    jobs: list[Job]


class Inputs(NamedTuple):
    # The folder whose cache holds the index, and what tells it from others there.
    home: Path
    others: Sequence[object]
    stamps: dict[str, Stamp]
    # The title of the format of each file that is no journal's.
    formats: dict[str, str]
    content: ContentPolicy


def location(home: Path, others: Sequence[object] = ()) -> Path:
    """Sources that are read together have an index together, as a trace may be in several."""
    name = f"index-{parts.digest([*map(str, others)])[:16]}" if others else "index"
    return folders.cache_file(home, name)


class Index:
    """Use it as a context manager, for as long as its files are read.

    Without `keep`, or where the journal's folder cannot be written, new results are temporary.
    """

    def __init__(self, inputs: Inputs, progress: Progress, *, keep: bool) -> None:
        self._inputs, self._progress, self._keep = inputs, progress, keep
        self._place = location(inputs.home, inputs.others)
        self._divided = {
            file: inputs.stamps[file] for file in inputs.formats if file in inputs.stamps
        }
        # Which of another tool's attributes are kept depends on the settings.
        self._code = parts.digest([_code_digest(), inputs.formats and inputs.content])
        self._stack = contextlib.ExitStack()
        self._writable = False
        self._handed_out: list[Path] = []
        # Notices of the files beside the sources that are not read.
        self.passed_over: list[str] = []

    def __enter__(self) -> Index:
        with self._stack as stack:
            stack.callback(self._tidy)
            self._workers = stack.enter_context(Workers())
            self._scratch = Path(
                stack.enter_context(tempfile.TemporaryDirectory("", "agent-otel-"))
            )
            with contextlib.suppress(OSError):
                if self._keep:
                    folders.make_private(self._place)
                    os.close(os.open(self._place / _LOCK, os.O_WRONLY | os.O_CREAT, 0o600))
                    self._writable = True
            with contextlib.suppress(OSError):
                if (in_use := locks.try_lock(self._place / _LOCK, probe=True)) is not None:
                    stack.callback(os.close, in_use)
            saved = self._saved() if self._keep else _Manifest()
            self.catalog = Catalog(self._outlines(saved), self._inputs.content)
            current = [part for part in saved.parts if parts.is_current(part, self.catalog)]
            self.parts = parts.planned(current, self.catalog)
            now = (self.catalog.files, self._divided, len(current))
            if (saved.files, saved.divided, len(saved.parts)) != now:
                self._save()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def results(self, jobs: Sequence[Job], window: Window) -> list[dict[str, Path]]:
        """For each part that has anything in `window`, the file of each job's result."""
        found: dict[int, dict[str, Path]] = {}
        tasks: dict[int, _Task] = {}
        for place, part in enumerate(self.parts):
            if self.may_hold(part, window):
                usable = part.results if _is_within(part, window) else {}
                found[place] = {
                    job.name: self._place / usable[job.name].name
                    for job in jobs
                    if job.name in usable and self._is_intact(usable[job.name])
                }
                missing = [job for job in jobs if job.name not in found[place]]
                if missing or not part.digest:
                    tasks[place] = _Task(part.files, missing)
        sizes = [parts.size_of(task.files, self.catalog) for task in tasks.values()]
        common = (self.catalog, window, self._place if self._writable else None, self._scratch)
        answers = self._workers.map(_work, common, [*tasks.values()], sum(sizes) > PARALLEL_BYTES)
        try:
            for done, (place, (part, made)) in enumerate(zip(tasks, answers, strict=True), 1):
                if part.digest == self.parts[place].digest:
                    part.results = self.parts[place].results | part.results
                self.parts[place] = part
                found[place] |= made
                self._progress(sum(sizes[:done]), sum(sizes))
        finally:  # What was read before an interruption is not read again.
            if tasks:
                self._save()
        self._handed_out += (file for each in found.values() for file in each.values())
        return list(found.values())

    def may_hold(self, part: Part, window: Window) -> bool:
        if not part.digest:
            return True
        return bool(part.times and part.times[0] < window.until and part.times[1] >= window.since)

    def runs(self, window: Window, *, detail: bool) -> Iterator[Run]:
        """Each part in turn, read in this process."""
        for part in self.parts:
            if self.may_hold(part, window):
                yield window.select(parts.read(part.files, self.catalog, detail=detail)[1])

    @property
    def notices(self) -> list[str]:
        return [notice for part in self.parts for notice in part.notices]

    def is_whole(self) -> bool:
        """False if a result has been deleted since, as the size cap may do at any time."""
        return all(map(Path.exists, self._handed_out))

    def _stamps(self, saved: _Manifest) -> dict[str, Stamp]:
        """Those of the journals' files, and of the other files' blocks."""
        stamps = {}
        for file, stamp in self._inputs.stamps.items():
            if file not in self._divided:
                stamps[file] = stamp
            elif saved.divided.get(file) == stamp:
                stamps |= {n: o.stamp for n, o in saved.files.items() if blocks.file_of(n) == file}
            else:
                stamps |= blocks.stamps_of(file, self._inputs.formats[file])
        return stamps

    def _outlines(self, saved: _Manifest) -> dict[str, Outline]:
        stamps, known = self._stamps(saved), saved.files
        new = [
            item
            for item in stamps.items()
            if item[0] not in known or known[item[0]].stamp != item[1]
        ]
        batches = [new[at : at + _FILES_AT_ONCE] for at in range(0, len(new), _FILES_AT_ONCE)]
        many = sum(stamp[0] for _, stamp in new) > PARALLEL_BYTES
        made = (
            each
            for batch in self._workers.map(catalog.outlines, (), batches, many)
            for each in batch
        )
        outlines = known | dict(zip((file for file, _ in new), made, strict=True))
        return {file: outlines[file] for file in stamps}

    def _is_intact(self, stored: Stored) -> bool:
        try:
            return zlib.crc32((self._place / stored.name).read_bytes()) == stored.checksum
        except OSError:
            return False

    def _saved(self) -> _Manifest:
        try:
            saved = (self._place / _MANIFEST).read_bytes()
            manifest = msgspec.msgpack.decode(saved, type=_Manifest)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError):
            return _Manifest()
        return manifest if manifest.code == self._code else _Manifest()

    def _save(self) -> None:
        manifest = _Manifest(
            self._code, self.catalog.files, [p for p in self.parts if p.digest], self._divided
        )
        with contextlib.suppress(OSError, UnicodeEncodeError):
            if self._writable:
                folders.replace_file(self._place / _MANIFEST, msgspec.msgpack.encode(manifest))

    def _tidy(self) -> None:
        """Delete the files that the manifest does not list, unless another command is under way."""
        with contextlib.suppress(OSError):
            if self._writable and (alone := locks.try_lock(self._place / _LOCK)) is not None:
                try:
                    listed = {s.name for part in self._saved().parts for s in part.results.values()}
                    for name in set(filter(_is_ours, os.listdir(self._place))) - listed:
                        (self._place / name).unlink()
                finally:
                    os.close(alone)


def _is_within(part: Part, window: Window) -> bool:
    return part.times is None or (part.times[0] in window and part.times[1] in window)


def _work(
    known: Catalog, window: Window, place: Path | None, scratch: Path, task: _Task
) -> tuple[Part, dict[str, Path]]:
    part, run = parts.read(task.files, known, detail=any(job.detail for job in task.jobs))
    # Only the result of a whole part is of use again.
    folder = (_is_within(part, window) and place) or scratch
    run, made = window.select(run), {}
    for job in task.jobs:
        data = job.make(run)
        made[job.name] = file = folder / f"{job.name}-{os.urandom(8).hex()}.part"
        folders.replace_file(file, data)
        if folder == place:
            part.results[job.name] = Stored(file.name, zlib.crc32(data))
    return part, made


def _code_digest() -> str:
    """The version alone would miss an upgrade between releases, from a checkout."""
    root = Path(version.__file__).parent
    patterns = ("conventions.py", "journal/*.py", "privacy/*.py", "semantics/*.py", "runs/**/*.py")
    files = sorted(file for pattern in patterns for file in root.glob(pattern))
    return parts.digest(
        [version.__version__, lists.identity(), *(zlib.crc32(file.read_bytes()) for file in files)]
    )
