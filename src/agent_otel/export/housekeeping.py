"""Holds the journal to its caps on size and age, and expires captured content.

The default folders of all worktrees share one size cap. Derived data goes first, then files that
nobody is owed, and only then undelivered ones, whose loss is counted and said.
"""

import contextlib
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from agent_otel.export.checkpoint import Checkpoint, Progress
from agent_otel.journal import folders, inventory, reader
from agent_otel.journal.inventory import Item, WriterFiles
from agent_otel.journal.reader import JournalError
from agent_otel.journal.records import Log, Span, Start, encode, exportable
from agent_otel.journal.series import Series, position
from agent_otel.notices import counted, say_once
from agent_otel.settings import paths
from agent_otel.settings.options import Settings

# Trimming below the cap leaves room for what is written before the next tidying.
TRIM_TO = 0.9
# A writer makes its state files a moment before its first data file.
_STARTING_SECONDS = 60


class _Candidate(msgspec.Struct):
    rank: int
    item: Item
    writer: WriterFiles | None = None
    # By signal, for those that still need something from this file.
    progresses: dict[str, Progress] = {}


def tidy(settings: Settings, deadline: float = math.inf) -> None:
    """If `deadline` cuts the expiry of content short, the next process carries on with it."""
    folder = settings.folder
    shared = folder.parent == paths.user_root()
    journals = paths.all_folders(folder) if shared else [folder]
    writers = [writer for journal in journals for writer in inventory.writers(journal)]
    caches = [item for journal in journals for item in inventory.cached(journal)]
    _trim(writers, caches, settings)
    writers = [writer for writer in writers if not _forgotten(writer)]
    for journal in set(journals) - {writer.folder for writer in writers} - {folder}:
        inventory.remove_remains(journal)
    cutoff = time.time_ns() - int(settings.content_max_age * 1e9)
    if all(_expire(writer, cutoff, deadline) for writer in writers):
        with contextlib.suppress(FileNotFoundError):
            folders.shared_file(folder, "tidied").touch(0o600)


def has_unsent(writer: WriterFiles) -> bool:
    series = Series(writer.folder, writer.writer)
    return any(Checkpoint(series, *owed).outstanding() for owed in writer.owed.items())


def _trim(writers: list[WriterFiles], caches: list[Item], settings: Settings) -> None:
    total = sum(item.size for item in caches) + sum(i.size for w in writers for i in w.data)
    cap = settings.max_size
    allowed = cap * TRIM_TO if total > cap * (1 + TRIM_TO) / 2 else math.inf
    oldest = time.time() - settings.max_age
    candidates = [_Candidate(0, item) for item in caches]
    for writer in writers:
        if writer.data and (total > allowed or writer.data[0].modified < oldest):
            candidates += _candidates(writer)
    candidates.sort(key=lambda c: (c.item.modified >= oldest, c.rank, c.item.modified, c.item.path))
    files = spans = events = 0
    for candidate in candidates:
        item = candidate.item
        if total <= allowed and item.modified >= oldest:
            break
        # Another process may be tidying too, and Windows cannot delete a file that is being read.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            lost_spans, lost_events = _unsent(candidate)
            inventory.remove(item.path)
            if candidate.writer:
                candidate.writer.data.remove(item)
            files += bool(candidate.progresses)
            spans, events = spans + lost_spans, events + lost_events
        total -= item.size
    if files:
        also = f" and {counted(events, 'audit event')}" if events else ""
        say_once(
            f"the journal reached its size or age limit, so {counted(files, 'undelivered file')} "
            f"with {counted(spans, 'span')}{also} had to go. "
            "Run `agent-otel ship` sooner, or raise AGENT_OTEL_MAX_SIZE or AGENT_OTEL_MAX_AGE."
        )


def _candidates(writer: WriterFiles) -> Iterator[_Candidate]:
    series = Series(writer.folder, writer.writer)
    try:
        series.first_header(position(writer.data[0].sequence))
    except JournalError:
        return  # A newer release tidies its own files.
    progresses = {
        signal: Checkpoint(series, signal, to).load() for signal, to in writer.owed.items()
    }
    for item in writer.data[:-1] if writer.is_alive() else writer.data:
        end = position(item.sequence, item.size)
        needy = {signal: c for signal, c in progresses.items() if _first_needed(c) < end}
        yield _Candidate(2 if needy else 1, item, writer, needy)


def _waiting(progress: Progress) -> list[int]:
    """The positions, behind the checkpoint, of spans that have yet to be sent."""
    turns = progress.reading.turns.values()
    held = (span.position for turn in turns for span in turn.held.values())
    return [*progress.reading.open.values(), *held]


def _first_needed(progress: Progress) -> int:
    return min([progress.reading.position, *_waiting(progress)])


def _unsent(candidate: _Candidate) -> tuple[int, int]:
    """How many ended spans and audit events of this file have not been delivered."""
    writer, item, progresses = candidate.writer, candidate.item, candidate.progresses
    spans = events = 0
    if writer and progresses:
        traces, logs = progresses.get("traces"), progresses.get("logs")
        held = set(_waiting(traces)) if traces else set()
        series = Series(writer.folder, writer.writer)
        for place, line in series.lines(
            position(item.sequence), position(item.sequence, item.size)
        ):
            record = reader.parse(line)
            if traces and isinstance(record, Span) and exportable(record):
                spans += place >= traces.reading.position or place in held
            elif logs and isinstance(record, Log):
                events += place >= logs.reading.position
    return spans, events


def _forgotten(writer: WriterFiles) -> bool:
    """Remove the state of a dead writer that has no data left."""
    if writer.data or writer.is_alive():
        return False
    alive = folders.state_file(writer.folder, writer.writer, "alive")
    with contextlib.suppress(FileNotFoundError):
        if time.time() - alive.stat().st_mtime < _STARTING_SECONDS:
            return False
    for path in writer.state:
        inventory.remove(path)
    return True


def _expire(writer: WriterFiles, cutoff: int, deadline: float) -> bool:
    """Return False if time ran out. The writer's mark holds the last file known to be clean."""
    mark = folders.state_file(writer.folder, writer.writer, "content")
    if os.fspath(mark) not in writer.state:
        return True
    with contextlib.suppress(FileNotFoundError, JournalError):
        if Series(writer.folder, writer.writer).header.created > cutoff:
            return True
        alive, noted = writer.is_alive(), mark.read_bytes()
        for item in writer.data:
            if noted.isdigit() and item.sequence <= int(noted):
                continue
            growing = alive and item is writer.data[-1]
            if not expire_content(Path(item.path), cutoff) or growing:
                return True
            mark.write_bytes(b"%d" % item.sequence)
            if time.monotonic() > deadline:
                return False
        if not alive:
            mark.unlink()
    return True


def expire_content(file: Path, before: int) -> bool:
    """Strip records older than `before`. Return whether the file now holds no content.

    A line is rewritten in place and padded with spaces, so every saved position stays valid.
    """
    times = file.stat()
    file_is_old = times.st_mtime_ns < before
    clean = True
    with file.open("rb") as lines, file.open("r+b", buffering=0) as rewritten:
        reader.parse_header(lines.readline(), file)
        for line in lines:
            if b'"content":' not in line:
                continue
            record = reader.parse(line)
            if isinstance(record, Start | Span | Log) and line.endswith(b"\n"):
                if record.content is None:
                    continue
                expired = file_is_old or record.time < before
                record.content = None
                kept = encode(record)
            else:
                # A damaged line has no time of its own, and may be one that is being written.
                expired, kept = file_is_old, b""
            if expired:
                rewritten.seek(lines.tell() - len(line))
                width = len(line.removesuffix(b"\n"))
                rewritten.write((kept if len(kept) <= width else b"").ljust(width))
            else:
                clean = False
    # The age cap goes by when the last record was written.
    if file.stat().st_size == times.st_size:
        os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    return clean
