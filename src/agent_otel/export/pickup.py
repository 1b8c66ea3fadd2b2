"""What `agent-otel ship` sends, and its patient loop around the drain.

Asked by name, it sends more than a harness would by itself: also what was recorded with no
endpoint or for a sidecar. What was recorded for another endpoint still needs `redirect`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from time import monotonic, sleep

from agent_otel.export.batches import BatchSender
from agent_otel.export.checkpoint import UNADDRESSED, Checkpoint
from agent_otel.export.drain import drain
from agent_otel.export.worker import backoff
from agent_otel.journal import folders, inventory
from agent_otel.journal.reader import JournalError
from agent_otel.journal.series import Series
from agent_otel.otlp.results import Result, ResultKind, Undelivered
from agent_otel.settings import endpoints
from agent_otel.settings.endpoints import SIDECAR, SIGNALS, Target
from agent_otel.settings.options import Settings
from agent_otel.settings.variables import Variables

LOCKED = Result(ResultKind.UNAVAILABLE, "another process is still sending some of the records")


class Pickup:
    def __init__(self, settings: Settings, *, everywhere: bool, redirect: bool) -> None:
        self._settings = settings
        self._everywhere = everywhere
        self._redirect = redirect
        self.senders = {s: BatchSender(target) for s, target in _all_targets(settings).items()}
        # The writers that owe something to another endpoint.
        self.elsewhere: set[str] = set()
        # Those whose header is damaged, so that their endpoint is unknown.
        self.headless: set[str] = set()
        self.unreadable: list[str] = []
        self._checkpoints: dict[str, list[Checkpoint]] = {signal: [] for signal in self.senders}
        self._known: set[tuple[Path, str]] = set()
        self._names: dict[Path, set[str]] = {}

    def look(self) -> None:
        """Take up the writers that have appeared since the last look."""
        here = self._settings.folder
        for folder in folders.all_folders(here) if self._everywhere else [here]:
            names = set(folders.names_in(folder))
            for name in sorted(names - self._names.get(folder, set())):
                writer = inventory.writer_of(name)
                if writer and (folder, writer) not in self._known:
                    if self._take_up(Series(folder, writer)):
                        self._known.add((folder, writer))
                    else:
                        names.remove(name)
            self._names[folder] = names

    def send(self, signal: str) -> None:
        """Drain each of the signal's checkpoints once. Raises `Undelivered` if any is left."""
        failure, checkpoints = None, self._checkpoints[signal]
        for checkpoint in list(checkpoints):
            dead = not checkpoint.series.is_alive()
            try:
                if not drain(checkpoint, self.senders[signal]):
                    failure = Undelivered(LOCKED)
                elif dead:
                    checkpoints.remove(checkpoint)
            except Undelivered as error:
                if not error.only_parked:
                    raise
                failure = error
            except (JournalError, OSError) as error:
                self.unreadable.append(str(error))
                checkpoints.remove(checkpoint)
        if failure:
            raise failure

    def _take_up(self, series: Series) -> bool:
        """Return False if the writer has yet to finish its first line."""
        try:
            header = series.header
        except (JournalError, OSError) as error:
            self.unreadable.append(str(error))
            return True
        if not header.created and series.is_alive():
            return False
        unaddressed = header.created and set(header.destinations.values()) <= {SIDECAR}
        for signal, sender in self.senders.items():
            ours, wanted = sender.target.destination, signal in self._settings.targets
            owed = header.destinations.get(signal)
            if not header.created:
                # With its header lost, only the mark says where it was meant to go.
                marked = folders.owed_file(series.folder, series.writer, signal, ours).exists()
                owed = ours if marked else UNADDRESSED
            if owed is None and not (wanted and unaddressed):
                continue
            checkpoint = Checkpoint(series, signal, owed or UNADDRESSED)
            if owed == ours or (wanted and unaddressed) or self._redirect:
                if not checkpoint.load().finished:
                    self._checkpoints[signal].append(checkpoint)
            elif checkpoint.outstanding():
                (self.elsewhere if header.created else self.headless).add(series.writer)
        return True


def _all_targets(settings: Settings) -> Mapping[str, Target]:
    """A signal that is owed to this endpoint is sent without its switch being set again."""
    switches = {f"OTEL_{signal.upper()}_EXPORTER": "otlp" for signal in SIGNALS}
    variables = Variables({**switches, **os.environ})
    implied = {s: target for s in SIGNALS if (target := endpoints.load(variables, s))}
    return {**implied, **settings.targets}


def persist(work: Callable[[], object], sender: BatchSender, patience: float) -> None:
    """Repeat `work` until it succeeds, or nothing has been accepted for `patience` seconds."""
    began, failures = monotonic(), 0
    while True:
        progressed = sender.progressed
        try:
            work()
            return
        except Undelivered as error:
            failures = 0 if sender.progressed > progressed else failures + 1
            wait = max(backoff(failures, 1.0), error.result.retry_after or 0)
            hopeless = monotonic() + wait > max(began, sender.progressed) + patience
            if hopeless or error.result.kind is ResultKind.BLOCKED:
                raise
            sleep(wait)
