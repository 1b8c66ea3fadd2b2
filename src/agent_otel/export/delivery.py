"""Delivery as one process sees it: its workers, its counts, and what it says as it leaves."""

import contextlib
import importlib
import time
from time import monotonic

from agent_otel.export.checkpoint import Checkpoint
from agent_otel.export.worker import Wait, Worker
from agent_otel.journal.series import Series
from agent_otel.journal.writer import Writer
from agent_otel.notices import counted, say, say_once, was_said
from agent_otel.otlp.results import CHECK_KEY
from agent_otel.process import exits, forks
from agent_otel.process.import_hook import when_imported
from agent_otel.settings import paths
from agent_otel.settings.options import Settings


class Delivery:
    def __init__(self, settings: Settings, writer: Writer) -> None:
        self._settings = settings
        self._writer = writer
        self._series = Series(settings.folder, writer.header.writer, writer)
        self._checkpoints = {
            signal: Checkpoint(self._series, signal, destination)
            for signal, destination in settings.destinations.items()
        }
        own = {
            signal: target
            for signal, target in settings.targets.items()
            if settings.export != "sidecar"
            and not (target.protocol == "grpc" and forks.grpc_is_unusable)
        }
        self.workers = [Worker(own[signal], writer, self._checkpoints[signal]) for signal in own]
        if self.workers:
            when_imported("gevent.socket", _load_resolver)
        # A parent or a sidecar sends these. Metrics go at a slow pace, so none waits on them.
        self._delegated = [
            checkpoint
            for signal, checkpoint in self._checkpoints.items()
            if signal not in (*own, "metrics")
        ]
        self._losses_reported = 0
        if self._delegated and not settings.journal:
            say_once("nothing is sent: another process is to send it, but the journal is off.")

    @property
    def last_error(self) -> str | None:
        return next(filter(None, (worker.sender.last_error for worker in self.workers)), None)

    def expect_children(self) -> None:
        for worker in self.workers:
            worker.expect_children()

    def stop(self) -> None:
        for worker in self.workers:
            worker.stop()

    def abandon(self) -> None:
        for worker in self.workers:
            worker.sender.connection.abandon()

    def accepts(self, signal: str, destination: str) -> bool | None:
        """Send now, and say whether the collector takes it. None if we do not send there."""
        for worker in self.workers:
            target = worker.sender.target
            if target.signal == signal and target.destination == destination:
                began = monotonic()
                if worker.retry.keeps_failing:
                    return False
                unmet = Wait([worker], self._settings.exit_timeout).unmet()
                return not unmet or worker.retry.locked_out or worker.sender.progressed > began
        return None

    def counts(self) -> dict[str, int]:
        """How many of this process's spans were sent, rejected and dropped, and still wait."""
        if "traces" not in self._checkpoints:
            return {}
        progress = self._checkpoints["traces"].load()
        reading = progress.reading
        dropped = reading.dropped
        if not self._series.holds(reading.position):
            # The worker has yet to reach the gap, perhaps because the collector is down.
            following = self._series.first_header(reading.position)
            dropped += (
                max(0, following.spans_before - reading.seen - progress.skip) if following else 0
            )
        settled = progress.sent + progress.rejected + dropped + reading.thinned
        return {
            "sent": progress.sent,
            "rejected": progress.rejected,
            "dropped": dropped,
            "waiting": max(0, self._writer.exportable_spans - settled),
        }

    def flush(self, timeout: float) -> bool:
        deadline, end = monotonic() + timeout, self._series.end()
        met = self.send_now(timeout, patient=True)
        while not (sent := all(_is_sent(checkpoint, end) for checkpoint in self._delegated)):
            if monotonic() >= deadline:
                break
            time.sleep(min(0.02, max(0, deadline - monotonic())))
        own = self.counts()
        losses = own.get("rejected", 0) + own.get("dropped", 0)
        losses += sum(s.sender.rejected + s.sender.dropped for s in self.workers)
        lossless, self._losses_reported = losses == self._losses_reported, losses
        return sent and lossless and met

    def send_now(self, timeout: float, *, patient: bool = False) -> bool:
        unmet = Wait(self.workers, timeout, patient=patient).unmet()
        for worker in unmet if timeout or patient else ():
            if worker.retry.failure is None and not worker.retry.locked_out:
                worker.sender.last_error = _unanswered(worker)
            worker.retry.complain(at_once=True)
        return not unmet

    def begin_exit(self, timeout: float) -> Wait:
        for worker in self.workers:
            worker.quiet = True
        return Wait(self.workers, timeout, retries=not exits.abrupt)

    def finish_exit(self, wait: Wait) -> None:
        # Records that another process has locked are on their way.
        if unmet := [worker for worker in wait.unmet() if not worker.retry.locked_out]:
            say(self._exit_notice(unmet))

    def _exit_notice(self, unmet: list[Worker]) -> str:
        first = unmet[0]
        if first.retry.failure is None:
            cause = f"cannot send {_unanswered(first)} "
        elif was_said(first.retry.failure.cause):
            cause = ""
        else:
            cause = f"cannot send {first.retry.failure.describe(first.sender.target)} "
        owed = []
        for worker in unmet:
            signal = worker.sender.target.signal
            if signal != "traces":
                owed.append("audit events" if signal == "logs" else signal)
            elif waiting := self.counts()["waiting"]:
                owed.append(counted(waiting, "span"))
        if any(worker.backlog.others_wait() for worker in unmet):
            owed.append("other processes' records")
        what = ", ".join(owed) or "the latest records"
        if dropped := self.counts().get("dropped"):
            cause += f"Lost {counted(dropped, 'span')} to the journal's limits. "
        if self._writer.trouble:
            return f"{cause}Unsent: {what}. Those in memory are lost, as {self._writer.trouble}."
        folder = self._settings.folder
        # Once its address or its key is put right, it is another endpoint to us.
        failure = first.retry.failure
        is_wrong = first.sender.target.problem or (failure and failure.cure == CHECK_KEY)
        command = "`agent-otel ship --redirect`" if is_wrong else "`agent-otel ship`"
        if folder != paths.default_folder():
            command += " and AGENT_OTEL_DIR set to that folder"
        return f"{cause}Kept in {folder}: {what}. Send with {command}."


def _load_resolver(_: object) -> None:
    """gevent looks up addresses in a pool of threads, which cannot be imported during the exit."""
    with contextlib.suppress(RuntimeError):
        importlib.import_module("gevent.threadpool")


def _is_sent(checkpoint: Checkpoint, end: int) -> bool:
    progress = checkpoint.load()
    return progress.reading.position >= end and not progress.parked


def _unanswered(worker: Worker) -> str:
    target = worker.sender.target
    return f"{target.signal} to {target.shown}: the collector did not answer in time."
