"""When a failed delivery is tried again, for the background worker and `agent-otel ship` alike."""

from __future__ import annotations

import os
from collections.abc import Callable
from time import monotonic, sleep

from agent_otel.export.batches import BatchSender
from agent_otel.notices import say_once
from agent_otel.otlp.results import Result, ResultKind, Undelivered, quoted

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
            sleep(max(0, due - monotonic()))
        return True

    def complain(self, *, at_once: bool = False) -> None:
        """Say what is wrong, once, if it has lasted."""
        if (failure := self.failure) and (at_once or self._failures >= FAILURES_BEFORE_SAYING):
            say_once(f"cannot send {failure.describe(self._sender.target)}", failure.cause)
