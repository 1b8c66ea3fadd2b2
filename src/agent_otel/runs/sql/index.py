"""What ties a journal's files to each other, so that a change to one spoils few cached rows."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from agent_otel import conventions as names
from agent_otel.journal import folders, locks
from agent_otel.runs import reading
from agent_otel.runs.coerce import text
from agent_otel.runs.formats.claude_code import logs

# Size, time of last change and inode. Growth, a rewrite and a replacement each change it.
Stamp = tuple[int, int, int]


class FileSummary(msgspec.Struct, array_like=True, gc=False):
    stamp: Stamp
    traces: list[str]
    # The turn and session ids that its logs have something to say about.
    mentions: list[str]


class _Start(msgspec.Struct, tag="start", gc=False):
    trace_id: str


class _Span(_Start, tag="span"):
    pass


class _Log(msgspec.Struct, tag="log", gc=False):
    name: str
    attributes: dict[str, Any]


_decode = msgspec.json.Decoder(_Start | _Span | _Log).decode


def stamps_of(folder: Path) -> dict[str, Stamp]:
    """By file name, oldest first."""
    found = {}
    for file in reading.journal_files(folder):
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
        self._writers: dict[str, list[str]] = {}
        for name, entry in self.entries.items():
            self._writers.setdefault(writer_of(name), []).append(name)
            for trace_id in entry.traces:
                self.holders.setdefault(trace_id, []).append(name)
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
        found.update(*(self.mentioned[subject] for subject in self.mentioned.keys() & subjects))
        # The very last file may hold no more than its header.
        found.update(*(sorted(self._writers.get(writer, ()))[-2:] for writer in writers))
        return found


def writer_of(name: str) -> str:
    return folders.writer_of(Path(name))


def alive(folder: Path, writers: Iterable[str]) -> dict[str, bool]:
    return {writer: locks.is_alive(folder, writer) for writer in writers}


def _scan(file: Path, stamp: Stamp) -> FileSummary:
    traces: dict[str, None] = {}
    mentions = set()
    with contextlib.suppress(FileNotFoundError), file.open("rb") as lines:
        for line in lines:
            try:
                record = _decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                continue
            if type(record) is not _Log:
                traces[record.trace_id] = None
            elif subject := _subject(record):
                mentions.add(subject)
    return FileSummary(stamp, list(traces), sorted(mentions))


def _subject(log: _Log) -> str | None:
    """The turn or session whose facts this log may change."""
    if log.name == names.EVENT_REVIEW:
        return text(log.attributes.get(names.PROMPT_ID))
    is_claude = log.name.startswith(logs.PREFIX)
    return text(log.attributes.get(names.SESSION_ID)) if is_claude else None
