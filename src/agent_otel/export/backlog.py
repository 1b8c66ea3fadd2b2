"""Finds the writers that owe a signal to an endpoint, drains them, and decides when to try again.

A recording process sends its own records, its children's and those of dead processes.
`agent-otel ship` has no records of its own, and sends those of every process.
"""

import contextlib
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from time import monotonic

from agent_otel.export.batches import BatchSender
from agent_otel.export.checkpoint import UNADDRESSED, Checkpoint
from agent_otel.journal import folders
from agent_otel.journal.reader import JournalError
from agent_otel.journal.series import Series
from agent_otel.notices import say_once
from agent_otel.otlp.results import Result, ResultKind, Undelivered, quoted
from agent_otel.process.forks import importing
from agent_otel.settings.endpoints import SIDECAR, Target

LONGEST_BACKOFF = 10.0
FAILURES_BEFORE_SAYING = 4

# Sends what is owed. It returns False if another process has the lock on some of it.
Work = Callable[[], bool]


class Retry:
    def __init__(self, sender: BatchSender) -> None:
        self._sender = sender
        self._failures = 0
        # Why the latest attempt did not finish: the collector's fault, or another's lock.
        self.failure: Result | None = None
        self.locked_out = False
        self.failed_at = self.not_before = 0.0

    @property
    def keeps_failing(self) -> bool:
        return self._failures >= FAILURES_BEFORE_SAYING

    def attempt(self, work: Work) -> bool:
        sender, sent = self._sender, self._sender.sent
        try:
            self.locked_out = not work()
        except Exception as error:
            if isinstance(error, Undelivered):
                result = error.result
            else:
                cause = type(error).__name__ + quoted(str(error), sender.target)
                result = Result(ResultKind.BLOCKED, cause)
            self.failure, self.locked_out = result, False
            if sender.sent > sent:
                self._failures = 0
            self._failures += FAILURES_BEFORE_SAYING if result.kind is ResultKind.BLOCKED else 1
            self.failed_at = monotonic()
            self.not_before = self.failed_at + (result.retry_after or 0)
            sender.last_error = result.describe(sender.target)
            return False
        self.failure, self._failures = None, 0
        return not self.locked_out

    def due(self, *, hurried: bool) -> float:
        """When to make the next attempt, after one that did not finish."""
        if self.locked_out:
            return monotonic() + (0.02 if hurried else 1.0)
        # The host may have seeded `random`, and expects its sequence to be left alone.
        jitter = 0.75 + os.urandom(1)[0] / 512
        wait = min(0.05 * (1 << min(self._failures, 16)), 1.0 if hurried else LONGEST_BACKOFF)
        return max(monotonic() + wait * jitter, self.not_before)

    def persist(self, work: Work, patience: float) -> bool:
        """Repeat `work` until it finishes, or nothing has been accepted for `patience` seconds."""
        began = monotonic()
        while not self.attempt(work):
            due = self.due(hurried=True)
            blocked = self.failure is not None and self.failure.kind is ResultKind.BLOCKED
            if blocked or due > max(began, self._sender.progressed) + patience:
                return False
            time.sleep(max(0, due - monotonic()))
        return True

    def complain(self, *, at_once: bool = False) -> None:
        """Say what is wrong, once, if it has lasted."""
        if (failure := self.failure) and (at_once or self.keeps_failing):
            say_once(f"cannot send {failure.describe(self._sender.target)}", failure.cause)


class Backlog:
    """`local` adds the runs with no endpoint, and `redirect` those of other endpoints and keys.

    `switched_on` is false for a signal that is sent only where it was recorded to be.
    """

    def __init__(
        self,
        target: Target,
        own: Checkpoint | None = None,
        *,
        switched_on: bool = True,
        local: bool = False,
        redirect: bool = False,
    ) -> None:
        self.sender = BatchSender(target)
        self.retry = Retry(self.sender)
        self._own, self._switched_on = own, switched_on
        self._local, self._redirect = local, redirect
        # The latest `send` ran out of time for what dead processes left.
        self.more = False
        # The writers that were left: those that owe another endpoint or have other credentials,
        # those with no endpoint, and those whose header is damaged, so that theirs is unknown.
        self.elsewhere: set[str] = set()
        self.unaddressed: set[str] = set()
        self.headless: set[str] = set()
        self.unreadable: set[str] = set()
        self._finished: set[str] = set()
        # By folder and writer. None stands for one with nothing more to send.
        self._others: dict[Path, dict[str, Checkpoint | None]] = {}

    def look(self, folder: Path) -> None:
        """Take up the writers that have appeared in `folder`, and forget those that have gone."""
        target, known = self.sender.target, self._others.get(folder, {})
        # The marks of what is owed are far fewer than the files.
        owing = writers = folders.owing(folder, target.signal, target.destination)
        if self._own is None:
            owing |= folders.owing(folder, target.signal, SIDECAR)
            writers = set(map(folders.writer_of, folders.data_files(folder)))
        else:
            writers.discard(self._own.series.writer)
        # One that was taken for dead has marked itself again.
        returned, self._finished = self._finished & owing, self._finished - owing
        found = {w: known[w] for w in known if w in writers and w not in returned}
        for writer in sorted(writers - found.keys()):
            series = Series(folder, writer)
            try:
                if series.header.created or not series.is_alive():  # Else it has only just begun.
                    found[writer] = self._owed_by(series)
            except (JournalError, OSError) as error:
                self.unreadable.add(str(error))
                found[writer] = None
        self._others[folder] = found

    def send(self, *, others: bool = True, recovery: float = math.inf) -> bool:
        """Drain each writer once. False if another process has the lock on one that is awaited.

        The others come last, and get `recovery` seconds between them.
        """
        with importing():
            from agent_otel.export.drain import drain

        failure, complete, self.more = None, True, False
        pending = [*filter(None, [self._own]), *(self._pending() if others else ())]
        until = math.inf
        for checkpoint in sorted(pending, key=lambda each: not self._is_awaited(each.series)):
            series, awaited = checkpoint.series, self._is_awaited(checkpoint.series)
            try:
                if awaited:
                    complete &= drain(checkpoint, self.sender)
                elif not series.is_alive():
                    until = min(until, monotonic() + recovery)
                    drain(checkpoint, self.sender, until)
            except Undelivered as error:
                # One writer's parked record must not hold up the other writers.
                if not error.only_parked:
                    raise
                failure = error
            except (JournalError, OSError) as error:
                if checkpoint is self._own:
                    raise
                self.unreadable.add(str(error))
            if checkpoint.is_finished:
                self._others[series.folder][series.writer] = None
                self._finished.add(series.writer)
            if monotonic() >= until:
                self.more = True
                break
        if failure:
            raise failure
        return complete

    def sends_to(self, destination: str) -> bool:
        return self._redirect or destination in (self.sender.target.destination, SIDECAR)

    def others_wait(self) -> bool:
        """Whether a child or a dead process had records unsent when last looked for."""
        return any(
            (self._is_awaited(each.series) or not each.series.is_alive()) and each.outstanding()
            for each in self._pending()
        )

    def _pending(self) -> list[Checkpoint]:
        return [each for found in list(self._others.values()) for each in found.values() if each]

    def _is_awaited(self, series: Series) -> bool:
        with contextlib.suppress(JournalError):
            own = self._own
            return own is None or own.series.writer in (series.writer, series.header.parent)
        return False

    def _owed_by(self, series: Series) -> Checkpoint | None:
        header, target = series.header, self.sender.target
        signal, ours = target.signal, target.destination
        owed = header.destinations.get(signal)
        if not header.created:  # With its header lost, only the mark says where it was to go.
            marked = folders.owed_file(series.folder, series.writer, signal, ours).exists()
            owed = ours if marked else UNADDRESSED
        elif self._own is None and self._switched_on and signal not in header.switched_off:
            destinations = set(header.destinations.values())
            if destinations == {SIDECAR} or (self._local and not destinations):
                ours = owed = owed or UNADDRESSED
            elif not destinations and Checkpoint(series, signal, UNADDRESSED).outstanding():
                self.unaddressed.add(series.writer)
        if owed is None:
            return None
        checkpoint, credentials = Checkpoint(series, signal, owed), header.credentials.get(signal)
        if credentials == SIDECAR and self._own is not None:
            return None
        allowed = credentials == SIDECAR or target.has_credentials(credentials)
        if self._own is None and checkpoint.is_complete():
            self._finished.add(series.writer)
        elif (owed == ours and allowed) or self._redirect:
            return checkpoint
        elif checkpoint.outstanding() and (self._own is None or not series.is_alive()):
            (self.elsewhere if header.created else self.headless).add(series.writer)
        return None
