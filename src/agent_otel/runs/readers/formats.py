"""Tells a file's format by what is in it, and hands it to that format's reader."""

from __future__ import annotations

from pathlib import Path

from agent_otel.runs.collector import Collector
from agent_otel.runs.errors import SourceError
from agent_otel.runs.readers.journal import JournalReader
from agent_otel.runs.readers.text import Source

# A log of JSON objects may come before the run does.
_VALUES_TRIED = 200


class UnknownFormat(SourceError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name}: {cause}")
        self.name = name


class Formats:
    def __init__(self, collector: Collector, journal: JournalReader) -> None:
        self.collector = collector
        self._journal = journal

    def read(self, source: Source, file: Path | None) -> None:
        self._journal.read(source.lines(), source.name, file)
