"""Appends one process's records to its own rotating files."""

from __future__ import annotations

import os
import threading
from pathlib import Path

from agent_otel.journal import folders, locks
from agent_otel.journal.records import Header, Record, encode

FILE_BYTES = 4 << 20


class Writer:
    def __init__(self, folder: Path, header: Header) -> None:
        self._folder = folder
        self._header = header
        self._lock = threading.RLock()
        self._sequence = 0
        self._size = 0
        alive = folders.state_file(folder, header.writer, "alive")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        alive.parent.mkdir(mode=0o700, exist_ok=True)
        self._alive = locks.try_lock(alive)
        self._descriptor = self._open()

    def _open(self) -> int:
        self._sequence += 1
        path = folders.data_file(self._folder, self._header.writer, self._sequence)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._size = os.write(descriptor, encode(self._header) + b"\n")
        return descriptor

    def write(self, record: Record) -> None:
        line = encode(record) + b"\n"
        with self._lock:
            if self._size > FILE_BYTES:
                os.close(self._descriptor)
                self._descriptor = self._open()
            self._size += os.write(self._descriptor, line)

    def close(self) -> None:
        os.close(self._descriptor)
        if self._alive is not None:
            os.close(self._alive)
