"""Holds each journal to its own caps on size and age.

Derived data goes first, then files that nobody is owed, and only then undelivered ones, whose loss
is counted and said. What a collector is taking is left for it to take.
"""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from agent_otel.export.checkpoint import Checkpoint, Progress
from agent_otel.export.expiry import expire_writer
from agent_otel.journal import folders, inventory, reader
from agent_otel.journal.inventory import Item, WriterFiles
from agent_otel.journal.reader import JournalError
from agent_otel.journal.records import Log, Span, exportable
from agent_otel.journal.series import Series, position
from agent_otel.notices import counted, say_once
from agent_otel.settings import paths
from agent_otel.settings.options import Caps, Settings

# Trimming below the cap leaves room for what is written before the next tidying.
TRIM_TO = 0.9
# A writer makes its state files a moment before its first data file.
_STARTING_SECONDS = 60
# How far past the size cap files may wait for a collector that is working, but slower than we are.
CATCH_UP_BYTES = 1 << 30
# Another process's sending counts as working for so long after its last sign.
_SIGN_SECONDS = 5

# Whether this process's collector takes a signal at a destination. None if that is not ours.
Accepts = Callable[[str, str], bool | None]


class _Candidate(msgspec.Struct):
    rank: int
    item: Item
    writer: WriterFiles | None = None
    # By signal, for those that still need something from this file.
    progresses: dict[str, Progress] = {}


def tidy(settings: Settings, accepts: Accepts, deadline: float = math.inf) -> None:
    """If `deadline` cuts the expiry of content short, the next process carries on with it."""
    folder = settings.folder
    done = _tidy_folder(folder, settings.caps, functools.cache(accepts), deadline)
    # Nothing else would tidy the journal of a worktree that has been deleted.
    for other in paths.all_folders(folder)[1:] if folder.parent == paths.user_root() else ():
        with contextlib.suppress(JournalError):
            done &= _tidy_folder(other, None, lambda *_: None, deadline)
    if done:
        with contextlib.suppress(FileNotFoundError):
            folders.shared_file(folder, "tidied").touch(0o600)


def _tidy_folder(folder: Path, own: Caps | None, accepts: Accepts, deadline: float) -> bool:
    """Without caps of our `own`, those of the journal's latest writer apply."""
    writers = inventory.writers(folder)
    caps = own or _recorded_caps(writers)
    if _trim(writers, inventory.cached(folder), caps, accepts):
        writers = inventory.writers(folder)  # Asking the collector has sent some of it.
        _trim(writers, inventory.cached(folder), caps, accepts)
    writers = [writer for writer in writers if not _forgotten(writer)]
    if not writers and own is None:
        inventory.remove_remains(folder)
    cutoff = time.time_ns() - int(caps.content_age * 1e9)
    return all(expire_writer(writer, cutoff, deadline) for writer in writers)


def _recorded_caps(writers: list[WriterFiles]) -> Caps:
    latest = max((w for w in writers if w.data), key=lambda w: w.data[-1].modified, default=None)
    caps = latest and Series(latest.folder, latest.writer).header.caps
    return Caps(*caps) if caps else Settings().caps


def has_unsent(writer: WriterFiles) -> bool:
    series = Series(writer.folder, writer.writer)
    return any(Checkpoint(series, *owed).outstanding() for owed in writer.owed.items())


def _trim(writers: list[WriterFiles], caches: list[Item], caps: Caps, accepts: Accepts) -> bool:
    """Return whether a file was left for a collector to take."""
    total = sum(item.size for item in caches) + sum(i.size for w in writers for i in w.data)
    cap = caps.size
    allowed = cap * TRIM_TO if total > cap * (1 + TRIM_TO) / 2 else math.inf
    oldest = time.time() - caps.age
    candidates = [_Candidate(0, item) for item in caches]
    for writer in writers:
        if writer.data and (total > allowed or writer.data[0].modified < oldest):
            candidates += _candidates(writer)
    candidates.sort(key=lambda c: (c.item.modified >= oldest, c.rank, c.item.modified, c.item.path))
    files = spans = events = spared = 0
    for candidate in candidates:
        item = candidate.item
        if total <= allowed and item.modified >= oldest:
            break
        if candidate.progresses:
            is_taken = _is_being_taken(candidate, accepts)
            # With nobody here to try its collector, age alone removes it only after twice as long.
            untried = is_taken is None and total <= allowed and item.modified >= oldest - caps.age
            if untried or (is_taken and total <= cap + CATCH_UP_BYTES):
                spared += bool(is_taken)
                continue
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
    return bool(spared)


def _is_being_taken(candidate: _Candidate, accepts: Accepts) -> bool | None:
    """Whether a collector that is owed this file is working. None if nobody has tried."""
    assert candidate.writer is not None
    writer, recently = candidate.writer, time.time() - _SIGN_SECONDS
    series, answers = Series(writer.folder, writer.writer), set()
    for signal in candidate.progresses:
        destination = writer.owed[signal]
        answer = accepts(signal, destination)
        if answer is None and Checkpoint(series, signal, destination).is_sent_since(recently):
            answer = True
        answers.add(answer)
    return True in answers or (None if None in answers else False)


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
