"""Decides when a process should tidy the journal, without looking through it.

Tidying reads the whole folder, so it must be rare: every few minutes among all processes, and
once per twentieth of the size cap that they write between them.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable

from agent_otel.journal import folders
from agent_otel.notices import say_once
from agent_otel.process.forks import importing
from agent_otel.settings.options import Settings

INTERVAL = 600.0
SLACK = 0.05
EXIT_SECONDS = 0.2


class TidySchedule:
    def __init__(self, settings: Settings, accepts: Callable[[str, str], bool | None]) -> None:
        self._settings, self._accepts = settings, accepts
        self._interval = min(INTERVAL, settings.max_age / 4, settings.content_max_age / 4)
        self._accounted = 0
        self._next_look = time.monotonic() + 1
        self._thread: threading.Thread | None = None
        self._stopped = False

    def tick(self, written: int) -> None:
        """Called now and then while records are being written."""
        if self._stopped or (self._thread is not None and self._thread.is_alive()):
            return
        due = written - self._accounted >= SLACK * self._settings.max_size
        if not due and time.monotonic() > self._next_look:
            self._next_look = time.monotonic() + max(self._interval / 4, 1)
            due = self._stale()
        if due:
            self._accounted = written
            self._thread = threading.Thread(target=self._tidy, name="agent-otel-tidy", daemon=True)
            with contextlib.suppress(RuntimeError):  # The interpreter is shutting down.
                self._thread.start()

    def stop(self) -> None:
        self._stopped = True

    def at_exit(self, written: int) -> None:
        if self._thread is not None and self._thread.is_alive():
            self._thread.join(EXIT_SECONDS)
        # Short processes cannot add up what they write, so each takes its share of the chance.
        chance = (written - self._accounted) / (SLACK * self._settings.max_size)
        self._accounted = written
        if int.from_bytes(os.urandom(4), "big") < chance * 2**32 or self._stale():
            self._tidy(time.monotonic() + EXIT_SECONDS)

    def _stale(self) -> bool:
        stamp = folders.shared_file(self._settings.folder, "tidied")
        try:
            return not 0 <= time.time() - stamp.stat().st_mtime < self._interval
        except OSError:
            return True

    def _tidy(self, deadline: float = float("inf")) -> None:
        if not os.access(self._settings.folder, os.X_OK):
            return  # This process has dropped its privileges.
        try:
            with importing():
                from agent_otel.export.housekeeping import tidy

            tidy(self._settings, self._accepts, deadline)
        except (OSError, ImportError) as error:
            say_once(f"the journal's limits could not be applied: {error}", "tidy")
