"""Finds what a running process should ship: its own records, its children's and the dead's."""

from __future__ import annotations

import contextlib
from pathlib import Path

from agent_otel.export.checkpoint import Checkpoint
from agent_otel.journal import folders
from agent_otel.journal.reader import JournalError
from agent_otel.journal.series import Series


def pending_writers(folder: Path, signal: str, destination: str) -> list[str]:
    """The writers that have yet to finish delivering a signal to a destination."""
    marks = (
        name.partition(".") for name in folders.names_in(folders.owed_folder(folder, destination))
    )
    return [writer for writer, _, owed in marks if owed == signal]


class Backlog:
    def __init__(self, own: Checkpoint) -> None:
        self.own = own
        self._others: dict[str, Checkpoint] = {}

    def others_wait(self) -> bool:
        """Whether a child or a dead process had records unsent when last looked for."""
        return any(
            (self.is_child(checkpoint) or not checkpoint.series.is_alive())
            and checkpoint.outstanding()
            for checkpoint in list(self._others.values())
        )

    def others(self) -> list[Checkpoint]:
        own = self.own
        folder = own.series.folder
        self._others = {
            writer: self._others.get(writer)
            or Checkpoint(Series(folder, writer), own.signal, own.destination)
            for writer in pending_writers(folder, own.signal, own.destination)
            if writer != own.series.writer
        }
        return list(self._others.values())

    def is_child(self, checkpoint: Checkpoint) -> bool:
        with contextlib.suppress(JournalError):
            return checkpoint.series.header.parent == self.own.series.writer
        return False
