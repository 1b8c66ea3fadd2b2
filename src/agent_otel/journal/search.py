"""Finds a few records in a large journal without decoding the rest of it.

Records are appended as things happen, so a turn that started after some moment lies wholly in
what was written since. The files are read backwards, newest first, until the turns asked for
all started after everything that is still unread.
"""

import contextlib
import functools
import heapq
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from agent_otel import conventions as names
from agent_otel.journal import folders, locks, reader
from agent_otel.journal.records import Log, Point

# Each file's lines, header first.
Excerpts = dict[Path, list[bytes]]

_FIRST_BLOCK = 8 << 10
# A file's time of change comes from a coarser clock than a span's times.
_CLOCK_SLACK = 50_000_000
_TIMES = re.compile(rb'"(?:start|end|time)": ?(\d{1,20})\b')
TRACE_ID = re.compile(rb'"trace_id": ?"(\w+)"')


class Tails:
    """The ends of many files, extended in the order in which they were written."""

    def __init__(self, files: Iterable[str]) -> None:
        self.size = 0
        self._read: dict[str, tuple[bytes, list[bytes]]] = {}
        # The latest time of anything unread in a file (negated), the file, and where that ends.
        self._unread: list[tuple[int, str, int]] = []
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(file)
                changed = status.st_mtime_ns
                slack = _CLOCK_SLACK if changed % 10**9 else 2 * 10**9
                self._unread.append((-changed - slack, file, status.st_size))
        heapq.heapify(self._unread)

    @property
    def frontier(self) -> int | None:
        """Nothing unread happened after this. None once everything is read."""
        return -self._unread[0][0] if self._unread else None

    def extend(self, size: int) -> None:
        while self._unread and self.size < size:
            _, file, end = heapq.heappop(self._unread)
            with contextlib.suppress(FileNotFoundError):
                self._read_block(file, end)

    def favour_live_writers(self) -> None:
        """A process that waits for its child writes nothing, however recent the child's spans."""
        alive = functools.cache(locks.is_alive)
        latest = self._unread[0][0]
        self._unread = [
            (latest if alive(Path(file).parent, folders.writer_of(Path(file))) else time, file, end)
            for time, file, end in self._unread
        ]
        heapq.heapify(self._unread)

    def excerpts(self) -> Excerpts:
        return {
            Path(file): [header, *b"".join(reversed(blocks)).splitlines(keepends=True)]
            for file, (header, blocks) in self._read.items()
        }

    def _read_block(self, file: str, end: int) -> None:
        with open(file, "rb") as stream:
            header, blocks = self._read.setdefault(file, (stream.readline(), []))
            length = _FIRST_BLOCK << min(len(blocks), 5)
            while True:
                start = stream.seek(max(len(header), end - length))
                if start > len(header):
                    start += len(stream.readline())
                if start < end or end - length <= len(header):
                    break
                length *= 2
            block = stream.read(max(0, end - start))
        blocks.append(block)
        self.size += len(block)
        if start > len(header):
            latest = max(map(int, _TIMES.findall(block)), default=2**63)
            heapq.heappush(self._unread, (-latest, file, start))


def with_ids(files: list[str], prefixes: list[str]) -> Excerpts:
    """The records of every trace, log or point that mentions one of `prefixes`, and all reviews."""
    spelled = (json.dumps(prefix, ensure_ascii=False)[:-1] for prefix in prefixes)
    needles = {start.encode(errors="replace").lower() for start in spelled}
    traces: set[bytes] = set()
    untraced: dict[str, list[bytes]] = {}
    for file, data in _contents(files):
        for line in _lines_with(data, data.lower(), needles):
            if found := TRACE_ID.search(line):
                traces.add(found[1])
            elif reader.is_of(line, Log, Point):
                untraced.setdefault(file, []).append(line)
    review = names.EVENT_REVIEW.encode()
    wanted = {*traces, review}
    excerpts: Excerpts = {}
    for file, data in _contents(files if traces else []):
        if len(wanted) <= 8:
            lines = _lines_with(data, data, wanted)
        else:
            lines = [
                line
                for line in data.splitlines(keepends=True)
                if (found[1] in traces if (found := TRACE_ID.search(line)) else review in line)
            ]
        lines += (line for line in untraced.get(file, ()) if review not in line)
        if lines:
            excerpts[Path(file)] = [data[: data.find(b"\n") + 1], *lines]
    return excerpts


def _contents(files: list[str]) -> Iterator[tuple[str, bytes]]:
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            yield file, Path(file).read_bytes()


def _lines_with(data: bytes, searched: bytes, needles: set[bytes]) -> list[bytes]:
    found = {}
    for needle in needles:
        end = 0
        while (at := searched.find(needle, end)) >= 0:
            start, end = data.rfind(b"\n", 0, at) + 1, data.find(b"\n", at) + 1 or len(data)
            found[start] = data[start:end]
    return [found[start] for start in sorted(found)]
