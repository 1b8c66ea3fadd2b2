"""Finds what a running process should ship: its own records, its children's and the dead's."""

from __future__ import annotations

import contextlib
from pathlib import Path

from agent_otel.export.cursor import Debt
from agent_otel.journal import folders
from agent_otel.journal.reader import JournalError
from agent_otel.journal.series import Series


def debtors(folder: Path, signal: str, destination: str) -> list[str]:
    """The writers that have yet to finish delivering a signal to a destination."""
    marks = (
        name.partition(".") for name in folders.names_in(folders.owed_folder(folder, destination))
    )
    return [writer for writer, _, owed in marks if owed == signal]


class Backlog:
    def __init__(self, own: Debt) -> None:
        self.own = own
        self._others: dict[str, Debt] = {}

    def others_wait(self) -> bool:
        """Whether a child or a dead process had records unsent when last looked for."""
        return any(
            (self.is_child(debt) or not debt.series.is_alive()) and debt.outstanding()
            for debt in list(self._others.values())
        )

    def others(self) -> list[Debt]:
        own = self.own
        folder = own.series.folder
        self._others = {
            writer: self._others.get(writer)
            or Debt(Series(folder, writer), own.signal, own.destination)
            for writer in debtors(folder, own.signal, own.destination)
            if writer != own.series.writer
        }
        return list(self._others.values())

    def is_child(self, debt: Debt) -> bool:
        with contextlib.suppress(JournalError):
            return debt.series.header.parent == self.own.series.writer
        return False
