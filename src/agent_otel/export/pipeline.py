"""The one object that recording talks to: it takes records and sees them delivered."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from agent_otel import conventions
from agent_otel.export.health import Health
from agent_otel.export.settings import Settings
from agent_otel.journal.records import FORMAT, VERSION, Header, Record
from agent_otel.journal.writer import Writer


class Pipeline:
    """`before_exit` runs as the process ends, ahead of the last drain, to close open spans."""

    def __init__(self, settings: Settings, before_exit: Callable[[], None]) -> None:
        self.settings = settings
        header = Header(FORMAT, VERSION, os.urandom(8).hex(), time.time_ns(), {})
        self._writer = Writer(settings.folder, header)
        self.write: Callable[[Record], None] = self._writer.write

    def child_variables(self) -> dict[str, str]:
        """What a child needs to write where this process will find and ship it."""
        return {conventions.ENV_DIR: str(self.settings.folder)}

    def turn_ended(self) -> None:
        """Called after the outermost span of a turn has been written."""

    def flush(self, timeout: float) -> bool:
        return not self.settings.destinations

    def health(self) -> Health:
        return Health()

    def abandon(self) -> None:
        self._writer.close()

    def close(self) -> None:
        self._writer.close()
