"""The background thread of one signal, and how others wait for it.

Each signal has its own, so that a backend that ignores metrics cannot hold up traces. The thread
sleeps without a timeout while nothing is owed. It is woken through a bare lock and watched by
polling, since a signal handler may do either and could deadlock on a condition variable.
"""

from __future__ import annotations

import contextlib
import math
import os
import threading
from collections.abc import Sequence
from time import monotonic, sleep

from agent_otel.export.answers import Answer, Undelivered, Verdict, quoted
from agent_otel.export.backlog import Backlog
from agent_otel.export.courier import Courier
from agent_otel.export.cursor import Debt
from agent_otel.export.forks import importing
from agent_otel.export.notices import say_once
from agent_otel.export.targets import Target
from agent_otel.journal.reader import JournalError
from agent_otel.journal.writer import Writer

# How long an exit waits for a collector that refuses, and for one that says nothing.
REFUSAL_PATIENCE = 0.6
SILENCE_PATIENCE = 2.6
USUAL_LOADING = 1.0
LONGEST_LOADING = 10.0
LONGEST_BACKOFF = 10.0
LONGEST_POLL = 5.0
SEARCH_SECONDS = 30.0
FAILURES_BEFORE_SAYING = 4


def backoff(failures: int, longest: float = LONGEST_BACKOFF) -> float:
    # The host may have seeded `random`, and expects its sequence to be left alone.
    jitter = 0.75 + os.urandom(1)[0] / 512
    return float(min(0.05 * 2 ** min(failures, 16), longest) * jitter)


class Shipper:
    def __init__(self, target: Target, writer: Writer, own: Debt) -> None:
        self.courier = Courier(target)
        self.backlog = Backlog(own)
        self.failure: Answer | None = None
        # Another process held the lock on records that we wait for.
        self.crowded = False
        # Set while the process ends, when one closing line says everything.
        self.quiet = False
        self.failed_at = self.not_before = 0.0
        # Requests are numbered. These are the latest made, tried, and met in full.
        self.asked = self.tried = self.met = 0
        self._writer = writer
        self._failures = 0
        self._hurry_until = 0.0
        self._written = False
        self._has_children = False
        self._next_search = 0.0
        self._stopped = False
        self._bell = threading.Lock()
        name = f"agent-otel-{target.signal}"
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        # From Python 3.12, no thread starts once the interpreter is shutting down.
        with contextlib.suppress(RuntimeError):
            self._thread.start()

    def expect_children(self) -> None:
        if not self._has_children:
            self._has_children = True
            self._wake()

    def ask(self, deadline: float) -> int:
        """Ask for everything written so far to be sent now, and return the request's number."""
        self._hurry_until = max(self._hurry_until, deadline)
        self.asked = number = self.asked + 1
        if self._thread.is_alive():
            self._ring()
        else:
            connection = self.courier.connection
            connection.timeout = max(0.01, min(deadline - monotonic(), SILENCE_PATIENCE))
            self._attempt()
        return number

    def stop(self) -> None:
        self._stopped = True
        self._ring()

    def _wake(self) -> None:
        self._written = True
        self._ring()

    def _ring(self) -> None:
        with contextlib.suppress(RuntimeError):  # It is ringing already.
            self._bell.release()

    def _run(self) -> None:
        delay = self.courier.target.delay
        # The first round recovers what dead processes left, and sends the metrics' canary.
        due, poll = monotonic() + min(delay, 1.0), 0.0
        while not self._stopped:
            now = monotonic()
            if self.asked > self.tried:
                due = self.not_before
            elif self._written and self.failure is None:
                due = min(due, now + delay)
            if now < due:
                self._bell.acquire(timeout=min(due - now, threading.TIMEOUT_MAX))
                continue
            active, progressed = self._written, self.courier.progressed
            self._attempt()
            now = monotonic()
            hurried = self.asked > self.met and now < self._hurry_until
            if self.failure is not None:
                wait = backoff(self._failures, 1.0 if hurried else LONGEST_BACKOFF)
                due = max(now + wait, self.not_before)
            elif self.crowded:
                due = now + (0.02 if hurried else 1.0)
            elif self._has_children:
                # A child that only writes cannot wake us.
                active = active or self.courier.progressed > progressed
                poll = 0.5 if active else min(poll + 0.25, LONGEST_POLL)
                due = now + max(poll, delay)
            else:
                due = math.inf
        self.courier.connection.close()

    def _attempt(self) -> None:
        asked, target = self.asked, self.courier.target
        sent = self.courier.sent
        self._written = False
        self._writer.listeners.add(self._wake)
        try:
            self.crowded = not self._drain_all(search=asked > self.met)
        except Exception as error:
            if isinstance(error, Undelivered):
                answer = error.answer
            else:
                answer = Answer(Verdict.BLOCKED, type(error).__name__ + quoted(str(error), target))
            self.failure, self.crowded = answer, False
            if self.courier.sent > sent:
                self._failures = 0
            self._failures += FAILURES_BEFORE_SAYING if answer.verdict is Verdict.BLOCKED else 1
            self.failed_at = monotonic()
            self.not_before = self.failed_at + (answer.retry_after or 0)
            self.courier.last_error = answer.describe(target)
            if self._failures >= FAILURES_BEFORE_SAYING and not self.quiet:
                self.complain()
        else:
            self.failure, self._failures = None, 0
            if not self.crowded:
                self.met = asked
        self.tried = asked

    def complain(self) -> None:
        if failure := self.failure:
            say_once(f"cannot send {failure.describe(self.courier.target)}", failure.cause)

    def _drain_all(self, *, search: bool) -> bool:
        """Return False if another shipper has the lock on this process's or a child's records."""
        with importing():
            from agent_otel.export.drain import drain

        self._writer.upkeep_if_free()
        backlog, failure, complete = self.backlog, None, True
        debts = [backlog.own]
        if search or self._has_children or self.failure or monotonic() > self._next_search:
            self._next_search = monotonic() + SEARCH_SECONDS
            debts += backlog.others()
        for debt in debts:
            if self._stopped:
                break
            try:
                ours = debt is backlog.own or backlog.is_child(debt)
                if ours or not debt.series.is_alive():
                    complete &= drain(debt, self.courier) or not ours
            except Undelivered as error:
                # One writer's parked record must not hold up the other writers.
                if not error.only_parked:
                    raise
                failure = error
            except (JournalError, OSError) as error:
                if debt is backlog.own:
                    raise
                say_once(f"another process's records cannot be sent: {error}", "unreadable")
        if failure:
            raise failure
        return complete


class Wait:
    """One request to each shipper, to be met by `deadline`."""

    def __init__(self, shippers: Sequence[Shipper], timeout: float) -> None:
        self._began = monotonic()
        self._deadline = self._began + timeout
        self._requests = [(shipper, shipper.ask(self._deadline)) for shipper in shippers]

    def unmet(self, *, patient: bool) -> list[Shipper]:
        """Wait, and return the shippers that still owe something.

        An impatient wait lasts only while the collector accepts.
        """
        pause = 0.0005
        while True:
            unmet = [
                (shipper, number) for shipper, number in self._requests if shipper.met < number
            ]
            now = monotonic()
            until = max((self._worth_waiting(*entry, patient) for entry in unmet), default=now)
            if until <= now:
                return [shipper for shipper, _ in unmet]
            sleep(min(pause, until - now))
            pause = min(pause * 1.2, 0.02)

    def _worth_waiting(self, shipper: Shipper, number: int, patient: bool) -> float:
        failure = shipper.failure if shipper.tried >= number else None
        if failure is not None and failure.verdict is Verdict.BLOCKED:
            return 0.0
        until = self._deadline
        if not patient:
            refused = failure is not None and shipper.failed_at > shipper.courier.progressed
            patience = REFUSAL_PATIENCE if refused else SILENCE_PATIENCE
            since = max(self._began, shipper.courier.progressed)
            if not refused:
                # On a slow machine, our own imports must not use up the collector's time.
                ready_at = min(shipper.courier.connection.ready_at, self._began + LONGEST_LOADING)
                since = max(since, ready_at - USUAL_LOADING)
            until = min(until, since + patience)
        return 0.0 if shipper.not_before > until else until
