"""Divides a journal's rows into parts, so that a change to one file spoils few cached rows.

A part is the rows of a few journal files: their logs, their metrics and the traces they own.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from agent_otel import conventions as names
from agent_otel.journal import folders, locks, search
from agent_otel.journal.folders import writer_of
from agent_otel.journal.records import Log
from agent_otel.runs.builder import RunBuilder
from agent_otel.runs.formats import registry
from agent_otel.runs.prices import estimate
from agent_otel.runs.spans import Run
from agent_otel.semantics.coerce import text

# The most journal that one part covers, and so about the most that one new turn has read again.
PART_BYTES = 16 << 20
# Size, time of last change and inode. Growth, a rewrite and a replacement each change it.
Stamp = tuple[int, int, int]


class FileSummary(msgspec.Struct, array_like=True, gc=False):
    stamp: Stamp
    traces: list[str]
    prompts: list[str]
    # The turn and session ids that its logs, or its spans of `run`, have something to say about.
    mentions: list[str]


def stamps_of(folder: Path) -> dict[str, Stamp]:
    """By file name, oldest first."""
    found = {}
    for file in folders.data_files(folder):
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(file)
            found[os.path.basename(file)] = (status.st_size, status.st_mtime_ns, status.st_ino)
    return dict(sorted(found.items(), key=lambda item: (item[1][1], item[0])))


class Index:
    """A trace belongs to the oldest file that has a span of it."""

    def __init__(
        self, folder: Path, stamps: dict[str, Stamp], known: dict[str, FileSummary]
    ) -> None:
        self.folder = folder
        self.entries = {
            name: known[name]
            if name in known and known[name].stamp == stamp
            else _scan(folder / name, stamp)
            for name, stamp in stamps.items()
        }
        self.holders: dict[str, list[str]] = {}
        self.mentioned: dict[str, list[str]] = {}
        self._attempts: dict[str, list[str]] = {}
        self._writers: dict[str, list[str]] = {}
        for name, entry in self.entries.items():
            self._writers.setdefault(writer_of(name), []).append(name)
            for trace_id in entry.traces:
                self.holders.setdefault(trace_id, []).append(name)
            for prompt_id in entry.prompts:
                self._attempts.setdefault(prompt_id, []).append(name)
            for subject in entry.mentions:
                self.mentioned.setdefault(subject, []).append(name)

    def traces_of(self, files: Iterable[str]) -> list[str]:
        holders = self.holders
        return [t for name in files for t in self.entries[name].traces if holders[t][0] == name]

    def files_for(
        self, traces: Iterable[str], subjects: Iterable[str] = (), writers: Iterable[str] = ()
    ) -> set[str]:
        """The files with a span of `traces`, a log about `subjects` or the last of `writers`."""
        found = {name for trace_id in traces for name in self.holders[trace_id]}
        for subject in self.mentioned.keys() & subjects:
            # Which turn a review is of depends on the others that have the same id.
            found.update(self.mentioned[subject], self._attempts.get(subject, ()))
        # The very last file may hold no more than its header.
        found.update(*(sorted(self._writers.get(writer, ()))[-2:] for writer in writers))
        return found


def alive(folder: Path, writers: Iterable[str]) -> dict[str, bool]:
    return {writer: locks.is_alive(folder, writer) for writer in writers}


def _scan(file: Path, stamp: Stamp) -> FileSummary:
    traces, prompts, runs, logs = search.outline(file)
    return FileSummary(stamp, traces, prompts, sorted(filter(None, {*runs, *map(_subject, logs)})))


def _subject(log: Log) -> str | None:
    """The turn or session whose facts this log may change."""
    if log.name == names.EVENT_REVIEW:
        return text(log.attributes.get(names.PROMPT_ID))
    is_clients = log.name.startswith(registry.LOG_PREFIXES)
    return text(log.attributes.get(names.SESSION_ID)) if is_clients else None


class Part(msgspec.Struct):
    files: list[str]
    # The ids of its turns and sessions.
    subjects: list[str] = []
    # Whether each writer that may have left one of its spans open was alive.
    watched: dict[str, bool] = {}
    # Of everything that the rows were made from.
    digest: str = ""
    notices: list[str] = []
    has_content: bool = False
    # The name and size of its file for each table in which it has rows.
    stored: dict[str, tuple[str, int]] = {}


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(value)).hexdigest()


def is_current(part: Part, index: Index) -> bool:
    return (
        all(name in index.entries for name in part.files)
        and part.watched == alive(index.folder, part.watched)
        and part.digest == _digest(part, index)
    )


def plan(kept: list[Part], index: Index) -> Iterator[list[str]]:
    """Group the files that no part covers. Small parts are taken out of `kept` to join them."""

    def size(files: list[str]) -> int:
        return sum(index.entries[name].stamp[0] for name in files)

    covered = {name for part in kept for name in part.files}
    pending = [name for name in index.entries if name not in covered]
    # Merging only with parts of a like size keeps the parts few and the work per query small.
    for part in sorted(kept, key=lambda part: size(part.files)):
        if size(part.files) > min(2 * size(pending), PART_BYTES // 2):
            break
        kept.remove(part)
        pending = part.files + pending
    files: list[str] = []
    total = 0
    for name in pending:
        files.append(name)
        total += size([name])
        if total >= PART_BYTES or name == pending[-1]:
            yield files
            files, total = [], 0


def build(files: list[str], index: Index) -> tuple[Part, Run]:
    traces = index.traces_of(files)
    needed = index.files_for(traces).union(files)
    # Asked before reading: a writer that dies in between then makes the part stale, not wrong.
    living = alive(index.folder, set(map(writer_of, needed)))
    run = _read(needed, files, set(traces), index)
    spans = list(run.spans())
    ids = {span.session_id for span in spans} | {turn.id for turn in run.turns}
    ids.update(span.prompt_id for span in run.loose)
    still_open = {span.trace_id for span in spans if span.state != "ended"}
    part = Part(
        files,
        subjects=[subject for subject in ids if subject],
        watched={w: living[w] for w in map(writer_of, index.files_for(still_open))},
        notices=run.notices,
        has_content=any(span.content for span in spans) or any(log.content for log in run.logs),
    )
    part.digest = _digest(part, index)
    if (inputs := _inputs(part, traces, index)) != needed:
        run = _read(inputs, files, set(traces), index)
    return part, run


def _inputs(part: Part, traces: list[str], index: Index) -> set[str]:
    return index.files_for(traces, part.subjects, part.watched).union(part.files)


def _digest(part: Part, index: Index) -> str:
    traces = index.traces_of(part.files)
    inputs = sorted(_inputs(part, traces, index))
    return digest([traces, [(name, index.entries[name].stamp) for name in inputs]])


def _read(inputs: set[str], files: list[str], traces: set[str], index: Index) -> Run:
    """Read `inputs`, and keep `traces` and what else `files` hold."""
    builder, own, members = RunBuilder(), Run(), set(files)

    for name in sorted(inputs):
        logs, points, notices = len(builder.logs), len(builder.points), len(builder.notices)
        builder.journal.read_files([index.folder / name])
        if name in members:
            own.logs += builder.logs[logs:]
            own.points += builder.points[points:]
            own.notices += builder.notices[notices:]
    builder.journal.finish()
    # Other attempts with a reviewed id stay until each review has found its turn.
    builder.spans = [
        s for s in builder.spans if s.trace_id in traces or s.prompt_id in index.mentioned
    ]
    whole = builder.build()
    own.turns = [turn for turn in whole.turns if turn.root.trace_id in traces]
    own.loose = [span for span in whole.loose if span.trace_id in traces]
    estimate.add(own.turns)
    return own
