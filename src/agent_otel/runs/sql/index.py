"""What ties a journal's files to each other, so that a change to one spoils few cached rows."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from agent_otel import conventions as names
from agent_otel.journal import folders, locks, search
from agent_otel.journal.folders import writer_of
from agent_otel.journal.records import Log
from agent_otel.runs.formats import registry
from agent_otel.semantics.coerce import text

# Size, time of last change and inode. Growth, a rewrite and a replacement each change it.
Stamp = tuple[int, int, int]


class FileSummary(msgspec.Struct, array_like=True, gc=False):
    stamp: Stamp
    traces: list[str]
    prompts: list[str]
    # The turn and session ids that its logs have something to say about.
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
    traces, prompts, logs = search.outline(file)
    return FileSummary(stamp, traces, prompts, sorted(filter(None, set(map(_subject, logs)))))


def _subject(log: Log) -> str | None:
    """The turn or session whose facts this log may change."""
    if log.name == names.EVENT_REVIEW:
        return text(log.attributes.get(names.PROMPT_ID))
    is_clients = log.name.startswith(registry.LOG_PREFIXES)
    return text(log.attributes.get(names.SESSION_ID)) if is_clients else None
