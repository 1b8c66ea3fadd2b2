"""One writer's records, read by position, whether they are on disk or still in its memory.

A position is a segment's number and a byte offset in it, packed into one integer so that
positions compare in the order written.
"""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Final

from agent_otel.journal import folders, locks, reader
from agent_otel.journal.records import FORMAT, VERSION, Header, Record
from agent_otel.journal.writer import OUT_OF_REACH, Writer

_OFFSET_BITS: Final = 40


def position(sequence: int, offset: int = 0) -> int:
    return sequence << _OFFSET_BITS | offset


def sequence_of(place: int) -> int:
    return place >> _OFFSET_BITS


BEGINNING: Final = position(1)


class Series:
    """`own` is given when the writer is in this process."""

    def __init__(self, folder: Path, writer: str, own: Writer | None = None) -> None:
        self.folder = folder
        self.writer = writer
        self.own = own
        self._header = own.header if own else None
        # What this process may no longer read is lost to it. Another's files are an error.
        self._gone = OUT_OF_REACH if own else (FileNotFoundError, NotADirectoryError)

    @property
    def header(self) -> Header:
        """If none can be read, a stand-in with no creation time that allows no content out."""
        if self._header is None:
            self._header = self.first_header(BEGINNING)
        unknown = {"service.name": "unknown_service"}
        return self._header or Header(FORMAT, VERSION, self.writer, 0, unknown)

    def first_header(self, start: int) -> Header | None:
        """The header of the first readable segment that holds or follows `start`."""
        for sequence in range(sequence_of(start), self._last() + 1):
            if file := self._open(sequence):
                with file:
                    if header := reader.parse_header(file.readline(), self._path(sequence)):
                        return header
        return None

    def is_alive(self) -> bool:
        return self.own is not None or locks.is_alive(self.folder, self.writer)

    def end(self) -> int:
        """The position after the last byte written so far."""
        for sequence in range(self._last(), 0, -1):
            if self.own and (segment := self.own.memory.get(sequence)) is not None:
                return position(sequence, len(segment))
            with contextlib.suppress(*self._gone):
                return position(sequence, self._path(sequence).stat().st_size)
        return BEGINNING

    def lines(self, start: int, end: int) -> Iterator[tuple[int, bytes]]:
        """Each whole line that starts in the range, with its position."""
        for sequence in range(sequence_of(start), sequence_of(end) + 1):
            if file := self._open(sequence):
                with file:
                    place = max(start, position(sequence))
                    file.seek(place - position(sequence))
                    for line in file:
                        if place >= end or line[-1] != 10:
                            break
                        yield place, line
                        place += len(line)

    def holds(self, place: int) -> bool:
        """Whether the segment of `place` still exists."""
        in_memory = self.own is not None and sequence_of(place) in self.own.memory
        return in_memory or os.path.exists(self._path(sequence_of(place)))

    def record_at(self, place: int) -> Record | None:
        return next((reader.parse(line) for _, line in self.lines(place, place + 1)), None)

    def _path(self, sequence: int) -> Path:
        return folders.data_file(self.folder, self.writer, sequence)

    def _last(self) -> int:
        return self.own.sequence if self.own else folders.last_sequence(self.folder, self.writer)

    def _open(self, sequence: int) -> BinaryIO | None:
        if self.own and (segment := self.own.memory.get(sequence)) is not None:
            return io.BytesIO(bytes(segment))
        try:
            return open(self._path(sequence), "rb", buffering=1 << 16)
        except self._gone:
            return None
