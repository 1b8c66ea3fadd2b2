"""Appends one process's records to its own rotating files.

A writer's records form one numbered series of segments. When the disk fails, the series goes
on in memory, and those segments are written out, in order, once the disk works again. So the
disk is never ahead of memory, and a position means the same to every reader.

`write` can be entered again, on the same thread, by a signal handler or a finaliser. The writer
is therefore fit to take a record between any two steps of its upkeep.
"""

import contextlib
import os
import threading
from collections.abc import Callable
from os import lseek
from pathlib import Path
from time import monotonic

import msgspec

from agent_otel.journal import folders
from agent_otel.journal.locks import Hold, mark_in_use
from agent_otel.journal.records import (
    Header,
    Log,
    Record,
    Span,
    Start,
    encode,
    encode_lines,
    exportable,
)
from agent_otel.process import descriptors
from agent_otel.process.descriptors import Descriptor

FILE_BYTES = 4 << 20
MEMORY_SEGMENT_BYTES = 256 << 10
MEMORY_SEGMENTS = 64
CHECK_SECONDS = 0.25
RETRY_SECONDS = 2.0
SWITCHED_OFF = "the journal is switched off"
DELETED = "the journal was deleted"

OUT_OF_REACH = (FileNotFoundError, NotADirectoryError, PermissionError)

_APPEND = os.O_RDWR | os.O_APPEND | getattr(os, "O_BINARY", 0)


class Writer:
    def __init__(
        self,
        folder: Path,
        header: Header,
        *,
        on_disk: bool = True,
        file_bytes: int = FILE_BYTES,
        on_upkeep: Callable[[], None] = lambda: None,
    ) -> None:
        self.folder = folder
        self.header = header
        self.sequence = 1
        self.memory = {1: bytearray(encode(header) + b"\n")}
        # Why the newest records are in memory, or None while they reach the disk.
        self.trouble: str | None = SWITCHED_OFF
        self.spans = self._withheld = 0
        # Each is called once, after the next record.
        self.listeners: set[Callable[[], None]] = set()
        self._logs = 0
        self._on_disk = on_disk
        self._file_bytes = file_bytes
        self._on_upkeep = on_upkeep
        self._lock = threading.RLock()
        self._tail: bytearray | None = self.memory[1]
        self._file = descriptors.NONE
        # The first line of each span that has not ended, oldest first.
        self._open: dict[str, bytes] = {}
        self._alive: Hold | None = None
        self._in_upkeep = False
        self._earlier_bytes = 0
        # Of the latest segment. A descriptor at any other place may not be our file's.
        self._size = len(self.memory[1])
        self._limit = MEMORY_SEGMENT_BYTES
        self._next_check = monotonic() + CHECK_SECONDS
        self._next_retry = 0.0
        self._return_to_disk()

    @property
    def bytes_written(self) -> int:
        return self._earlier_bytes + self._size

    @property
    def exportable_spans(self) -> int:
        return self.spans - self._withheld

    @property
    def has_files(self) -> bool:
        return self._alive is not None and self.trouble is not DELETED

    def write(self, record: Record) -> None:
        line = encode_lines((record,))
        with self._lock:
            if self._size > self._limit or monotonic() > self._next_check:
                self._upkeep(writing=True)
            if type(record) is Start:
                self._open[record.span_id] = line
            elif type(record) is Span:
                self._open.pop(record.span_id, None)
                self.spans += 1
                if not exportable(record):
                    self._withheld += 1
            elif type(record) is Log:
                self._logs += 1
            written = 0
            try:
                # This costs a fifth of asking which file it is.
                if self._tail is None and lseek(self._file.number, 0, 1) == self._size:
                    written = os.write(self._file.number, line)
                    self._size += written
            except OSError:
                pass
            if written < len(line):
                self._write_rest(record, line, written)
        while self.listeners:
            with contextlib.suppress(KeyError):  # Another thread took the last one.
                self.listeners.pop()()

    def _write_rest(self, record: Record, line: bytes, written: int) -> None:
        if self._tail is None:
            try:
                _write_all(self._own_file(), line[written:])
                self._size += len(line) - written
                return
            except OSError as error:
                self._fail(error)
                self._tail = self._continue_in_memory(record)
        self._tail += line
        self._size += len(line)

    def upkeep_if_free(self) -> None:
        """For a worker, which the lock's holder may be waiting for in a signal handler."""
        if self._lock.acquire(blocking=False):
            try:
                self._upkeep()
            finally:
                self._lock.release()

    def look_alive(self) -> None:
        """A child is about to start, and would take us for dead if the host had closed our lock."""
        if self._tail is None and not self._file.is_ours():
            self.upkeep_if_free()

    def secure(self) -> None:
        """Get as much as possible onto the disk now, since the process may be about to end."""
        with self._lock:
            self._next_retry = 0.0
            self._upkeep()
            if self._tail is None:
                with contextlib.suppress(OSError):
                    self._mark()

    def close(self) -> None:
        with self._lock:
            self.abandon()

    def abandon(self) -> None:
        """Let go of the files. It takes no lock, since after a fork the holder may be gone."""
        self._on_disk = False
        if self._tail is None:
            self._tail = bytearray()
        self._file.close()
        if self._alive is not None:
            self._alive.release()

    def _upkeep(self, *, writing: bool = False) -> None:
        """Rotate, put back a file that was deleted, and try a failed disk again."""
        if self._in_upkeep:
            return
        try:
            self._in_upkeep = True
            self._next_check = monotonic() + CHECK_SECONDS
            if self._tail is None:
                self._tend_file()
            elif self._size > self._limit:
                self._continue_in_memory()
            if self.trouble is DELETED and not writing:
                # Whoever deleted the folder should not see it return unless recording goes on.
                self._next_check = 0.0
            elif self._tail is not None:
                self._return_to_disk()
            self._on_upkeep()
        finally:
            self._in_upkeep = False

    def _tend_file(self) -> None:
        try:
            number = self._own_file()
            if not self._can_be_read():
                # The open descriptor still reaches what the file held.
                with open(number, "rb", closefd=False) as file:
                    file.seek(0)
                    self._tail = self.memory[self.sequence] = bytearray(file.read())
                status = os.fstat(number)
                # Nothing was written since it was deleted.
                if not status.st_nlink and status.st_mtime_ns < status.st_ctime_ns:
                    self.trouble = DELETED
                self._next_retry = 0.0
                return
            self._claim()
            if self._size > self._limit:
                self._create(self.sequence + 1, opening := self._opening(self._file_bytes))
                self._advance(len(opening))
        except OSError as error:
            self._fail(error)
            self._continue_in_memory()

    def _own_file(self) -> int:
        """The descriptor of the latest file, opened again if the host has closed it."""
        if not self._file.is_ours():
            self._file = descriptors.kept(os.open(self._path(self.sequence), _APPEND))
            mark_in_use(self._file.number)
            self._claim()
        self._size = lseek(self._file.number, 0, os.SEEK_END)
        return self._file.number

    def _can_be_read(self) -> bool:
        """The file may have been deleted, or this process may have dropped its privileges."""
        try:
            os.close(os.open(self._path(self.sequence), os.O_RDONLY))
        except OUT_OF_REACH:
            return False
        return True

    def _path(self, sequence: int) -> Path:
        return folders.data_file(self.folder, self.header.writer, sequence)

    def _return_to_disk(self) -> None:
        if not self._on_disk or monotonic() < self._next_retry:
            return
        try:
            self._claim()
            for sequence, segment in sorted(self.memory.items()):
                written = len(segment)
                self._create(sequence, bytes(segment[:written]))
                if segment is self._tail:
                    _write_all(self._file.number, bytes(segment[written:]))
                    self._tail, self.trouble, self._limit = None, None, self._file_bytes
                del self.memory[sequence]
        except OSError as error:
            self._fail(error)

    def _continue_in_memory(self, counted: Record | None = None) -> bytearray:
        segment = self._tail = bytearray(self._opening(MEMORY_SEGMENT_BYTES, counted))
        self.memory[self.sequence + 1] = segment
        self._advance(len(segment))
        self._limit = MEMORY_SEGMENT_BYTES
        # With the journal off and no destination, nothing will ever read these.
        wanted = self._on_disk or self.header.destinations
        while len(self.memory) > (MEMORY_SEGMENTS if wanted else 1):
            del self.memory[min(self.memory)]
        return segment

    def _advance(self, size: int) -> None:
        self.sequence += 1
        self._earlier_bytes += self._size
        self._size = size

    def _fail(self, error: OSError) -> None:
        self.trouble = f"{self.folder} cannot be written: {error.strerror or error}"
        self._next_retry = monotonic() + RETRY_SECONDS

    def _opening(self, size: int, counted: Record | None = None) -> bytes:
        """The header of a new segment, and the starts that have to outlive the earlier ones.

        `counted` is a record that is in the counts already, but goes in the new segment.
        """
        spans = self.exportable_spans - (type(counted) is Span and exportable(counted))
        logs = self._logs - (type(counted) is Log)
        header = msgspec.structs.replace(self.header, spans_before=spans, logs_before=logs)
        opening = bytearray(encode(header) + b"\n")
        for line in list(self._open.values()):
            if len(opening) + len(line) <= size // 4:
                opening += line
        return bytes(opening)

    def _claim(self) -> None:
        """Take the lock that says that this writer is alive."""
        if self._alive is not None:
            if self._alive.is_seen():
                return
            self._alive.release()
        alive = folders.state_file(self.folder, self.header.writer, "alive")
        folders.make_private(alive.parent)
        self._alive = Hold(alive)
        try:
            if not self._alive.is_seen():
                raise OSError("its lock is taken")
            self._mark()
        except OSError:
            self._alive.release()
            raise

    def _mark(self) -> None:
        """Make the files that say what this writer owes, and that it may hold content."""
        folder, writer = self.folder, self.header.writer
        marks = [folders.owed_file(folder, writer, *to) for to in self.header.destinations.items()]
        if self.header.content != "off":
            marks.append(folders.state_file(folder, writer, "content"))
        for mark in marks:
            folders.make_private(mark.parent)
            mark.touch(0o600)

    def _create(self, sequence: int, data: bytes) -> None:
        if sequence > 1:
            # It lets a reader find the end of a series with gaps, without listing the folder.
            last = folders.state_file(self.folder, self.header.writer, "last")
            with open(os.open(last, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(b"%012d" % sequence)
        path = self._path(sequence)
        descriptor = os.open(path, _APPEND | os.O_CREAT | os.O_TRUNC, 0o600)
        mark_in_use(descriptor)
        try:
            _write_all(descriptor, data)
        except OSError:
            os.close(descriptor)
            path.unlink()
            raise
        if self._file.is_ours():
            # An interrupted `write` may hold the old number, which must never name another file.
            self._file = Descriptor(os.dup2(descriptor, self._file.number, inheritable=False))
            os.close(descriptor)
        else:
            self._file = descriptors.kept(descriptor)


def _write_all(descriptor: int, data: bytes) -> None:
    while (written := os.write(descriptor, data)) < len(data):
        data = data[written:]
