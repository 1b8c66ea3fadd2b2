"""The background thread of one signal, and how others wait for it.

Each signal has its own, so that a backend that ignores metrics cannot hold up traces. The thread
sleeps without a timeout while nothing is owed. It is woken through a bare lock and watched by
polling, since a signal handler may do either and could deadlock on a condition variable.
`time.sleep` is looked up at each use, as gevent may replace it after this module is imported.
"""

import contextlib
import math
import threading
import time
from collections.abc import Sequence
from time import monotonic

from agent_otel.export.backlog import Backlog
from agent_otel.export.checkpoint import Checkpoint
from agent_otel.journal.writer import Writer
from agent_otel.notices import counted, say_once
from agent_otel.otlp.results import ResultKind
from agent_otel.settings.endpoints import Target

# How long an exit waits for a collector that refuses, and for one that says nothing.
REFUSAL_PATIENCE = 0.6
SILENCE_PATIENCE = 2.6
USUAL_LOADING = 1.0
LONGEST_LOADING = 10.0
LONGEST_POLL = 5.0
SEARCH_SECONDS = 30.0
# What dead processes left is sent for so long at a time, between our own records and at exit.
RECOVERY_SLICE = 1.0


class Worker:
    def __init__(self, target: Target, writer: Writer, own: Checkpoint) -> None:
        self.backlog = Backlog(target, own)
        self.sender, self.retry = self.backlog.sender, self.backlog.retry
        # Set while the process ends, when one closing line says everything.
        self.quiet = False
        # Requests are numbered. These are the latest made, tried, and met in full.
        self.asked = self.tried = self.met = 0
        self._writer = writer
        self._hurry_until = self._recover_until = 0.0
        self._written = self._hurried = False
        self._has_children = False
        self._next_search = 0.0
        self._stopped = False
        self._wakeup = threading.Lock()
        name = f"agent-otel-{target.signal}"
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        # From Python 3.12, no thread starts once the interpreter is shutting down.
        with contextlib.suppress(RuntimeError):
            self._thread.start()

    def expect_children(self) -> None:
        if not self._has_children:
            self._has_children = True
            self._wake()

    def ask(self, deadline: float, recover_until: float) -> int:
        """Ask for everything written so far to be sent now, and return the request's number.

        After `recover_until`, it is met even if there is more of what dead processes left.
        """
        self._recover_until = max(self._recover_until, recover_until)
        self._hurry_until = max(self._hurry_until, deadline)
        self.asked = number = self.asked + 1
        if self._thread.is_alive():
            self._notify()
        else:
            connection = self.sender.connection
            connection.timeout = max(0.01, min(deadline - monotonic(), SILENCE_PATIENCE))
            self._attempt()
        return number

    def hurry(self) -> None:
        """Send without the usual delay, unless the collector is failing."""
        self._hurried = True
        self._notify()

    def stop(self) -> None:
        self._stopped = True
        self._notify()

    def _wake(self) -> None:
        self._written = True
        self._notify()

    def _notify(self) -> None:
        with contextlib.suppress(RuntimeError):  # It is ringing already.
            self._wakeup.release()

    def _run(self) -> None:
        delay = self.sender.target.delay
        # The first round recovers what dead processes left, and sends the metrics' canary.
        due, poll = monotonic() + min(delay, 1.0), 0.0
        while not self._stopped:
            now = monotonic()
            # A request that is begun as the process ends would have to be repeated.
            recovering = self.backlog.more and not (self.quiet and self.met == self.asked)
            if self.asked > self.tried or (recovering and self.retry.failure is None):
                due = self.retry.not_before
            elif self._written and self.retry.failure is None:
                due = min(due, now if self._hurried else now + delay)
            if now < due:
                self._wakeup.acquire(timeout=min(due - now, threading.TIMEOUT_MAX))
                continue
            active, progressed = self._written, self.sender.progressed
            finished = self._attempt()
            now = monotonic()
            if not finished:
                due = self.retry.due(hurried=self.asked > self.met and now < self._hurry_until)
            elif self._has_children:
                # A child that only writes cannot wake us.
                active = active or self.sender.progressed > progressed
                poll = 0.5 if active else min(poll + 0.25, LONGEST_POLL)
                due = now + max(poll, delay)
            else:
                due = math.inf
        self.sender.connection.close()

    def _attempt(self) -> bool:
        asked = self.asked
        self._written = self._hurried = False
        self._writer.listeners.add(self._wake)
        if finished := self.retry.attempt(self._send):
            if not self.backlog.more or monotonic() >= self._recover_until:
                self.met = asked
        elif not self.quiet:
            self.retry.complain()
        self.tried = asked
        return finished

    def _send(self) -> bool:
        self._writer.upkeep_if_free()
        search = bool(self.asked > self.met or self._has_children or self.retry.failure)
        if search := search or monotonic() > self._next_search:
            self._next_search = monotonic() + SEARCH_SECONDS
            with contextlib.suppress(OSError):  # Our own records are in memory then.
                self.backlog.look(self._writer.folder)
        complete = self.backlog.send(others=search or self.backlog.more, recovery=RECOVERY_SLICE)
        if waiting := len(self.backlog.elsewhere):
            say_once(
                f"left {counted(waiting, 'run')} recorded for this endpoint under other "
                "credentials. `agent-otel ship --redirect` sends that under these.",
                "credentials",
            )
        for problem in self.backlog.unreadable:
            say_once(f"another process's records cannot be sent: {problem}", "unreadable")
        return complete


class Wait:
    """One request to each worker, to be met by `deadline`."""

    def __init__(
        self,
        workers: Sequence[Worker],
        timeout: float,
        *,
        patient: bool = False,
        retries: bool = True,
    ) -> None:
        """An impatient wait lasts only while the collector accepts."""
        self._began = monotonic()
        self._deadline = self._began + timeout
        self._patient, self._refusal_patience = patient, REFUSAL_PATIENCE if retries else 0.0
        recover_until = self._deadline + RECOVERY_SLICE if patient else self._began + RECOVERY_SLICE
        self._requests = [(worker, worker.ask(self._deadline, recover_until)) for worker in workers]

    def unmet(self) -> list[Worker]:
        """Wait, and return the workers that still owe something."""
        pause = 0.0005
        while True:
            unmet = [(worker, number) for worker, number in self._requests if worker.met < number]
            now = monotonic()
            until = max((self._worth_waiting(*entry) for entry in unmet), default=now)
            if until <= now:
                return [worker for worker, _ in unmet]
            time.sleep(min(pause, until - now))
            pause = min(pause * 1.2, 0.02)

    def _worth_waiting(self, worker: Worker, number: int) -> float:
        failure = worker.retry.failure if worker.tried >= number else None
        if failure is not None and failure.kind is ResultKind.BLOCKED:
            return 0.0
        until = self._deadline
        if not self._patient:
            refused = failure is not None and worker.retry.failed_at > worker.sender.progressed
            patience = self._refusal_patience if refused else SILENCE_PATIENCE
            since = max(self._began, worker.sender.progressed)
            if not refused:
                # On a slow machine, our own imports must not use up the collector's time.
                ready_at = min(worker.sender.connection.ready_at, self._began + LONGEST_LOADING)
                since = max(since, ready_at - USUAL_LOADING)
            until = min(until, since + patience)
        return 0.0 if worker.retry.not_before > until else until
