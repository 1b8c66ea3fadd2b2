"""Delivery as one process sees it: its shippers, its counts, and what it says as it leaves."""

from __future__ import annotations

from time import monotonic, sleep

from agent_otel.export import forks
from agent_otel.export.cursor import Debt
from agent_otel.export.notices import counted, say, say_once, was_said
from agent_otel.export.settings import Settings
from agent_otel.export.shipper import Shipper, Wait
from agent_otel.journal import folders
from agent_otel.journal.series import Series
from agent_otel.journal.writer import Writer


class Dispatch:
    def __init__(self, settings: Settings, writer: Writer) -> None:
        self._settings = settings
        self._writer = writer
        self._series = Series(settings.folder, writer.header.writer, writer)
        self._debts = {
            signal: Debt(self._series, signal, destination)
            for signal, destination in settings.destinations.items()
        }
        own = {
            signal: target
            for signal, target in settings.targets.items()
            if settings.export != "sidecar"
            and not (target.protocol == "grpc" and forks.grpc_is_spoilt)
        }
        self.shippers = [Shipper(own[signal], writer, self._debts[signal]) for signal in own]
        # A parent or a sidecar sends these. Metrics go at a slow pace, so none waits on them.
        self._delegated = [
            debt for signal, debt in self._debts.items() if signal not in (*own, "metrics")
        ]
        self._losses_reported = 0
        if self._delegated and not settings.journal:
            say_once("nothing is sent: another process is to send it, but the journal is off.")

    @property
    def last_error(self) -> str | None:
        return next(filter(None, (shipper.courier.last_error for shipper in self.shippers)), None)

    def expect_children(self) -> None:
        for shipper in self.shippers:
            shipper.expect_children()

    def stop(self) -> None:
        for shipper in self.shippers:
            shipper.stop()

    def counts(self) -> dict[str, int]:
        """How many of this process's spans were sent, rejected and dropped, and still wait."""
        if "traces" not in self._debts:
            return {}
        cursor = self._debts["traces"].load()
        reading = cursor.reading
        dropped = reading.dropped
        if not self._series.holds(reading.position):
            # The shipper has yet to reach the gap, perhaps because the collector is down.
            following = self._series.first_header(reading.position)
            dropped += (
                max(0, following.spans_before - reading.seen - cursor.skip) if following else 0
            )
        settled = cursor.sent + cursor.rejected + dropped + reading.thinned
        return {
            "sent": cursor.sent,
            "rejected": cursor.rejected,
            "dropped": dropped,
            "waiting": max(0, self._writer.exportable_spans - settled),
        }

    def flush(self, timeout: float) -> bool:
        deadline, end = monotonic() + timeout, self._series.end()
        unmet = Wait(self.shippers, timeout).unmet(patient=True)
        for shipper in unmet:
            self._note_silence(shipper)
            shipper.complain()
        while not (paid := all(_paid(debt, end) for debt in self._delegated)):
            if monotonic() >= deadline:
                break
            sleep(min(0.02, max(0, deadline - monotonic())))
        own = self.counts()
        losses = own.get("rejected", 0) + own.get("dropped", 0)
        losses += sum(s.courier.rejected + s.courier.dropped for s in self.shippers)
        lossless, self._losses_reported = losses == self._losses_reported, losses
        return paid and lossless and not unmet

    def send_now(self, timeout: float) -> None:
        for shipper in Wait(self.shippers, timeout).unmet(patient=False):
            self._note_silence(shipper)
            shipper.complain()

    def begin_leaving(self, timeout: float) -> Wait:
        for shipper in self.shippers:
            shipper.quiet = True
        return Wait(self.shippers, timeout)

    def finish_leaving(self, wait: Wait) -> None:
        # Records that another process has locked are on their way.
        if unmet := [shipper for shipper in wait.unmet(patient=False) if not shipper.crowded]:
            say(self._farewell(unmet))

    def _note_silence(self, shipper: Shipper) -> None:
        if shipper.failure is None and not shipper.crowded:
            shipper.courier.last_error = _unanswered(shipper)

    def _farewell(self, unmet: list[Shipper]) -> str:
        first = unmet[0]
        if first.failure is None:
            cause = f"cannot send {_unanswered(first)} "
        elif was_said(first.failure.cause):
            cause = ""
        else:
            cause = f"cannot send {first.failure.describe(first.courier.target)} "
        owed = []
        for shipper in unmet:
            signal = shipper.courier.target.signal
            if signal != "traces":
                owed.append("audit events" if signal == "logs" else signal)
            elif waiting := self.counts()["waiting"]:
                owed.append(counted(waiting, "span"))
        if any(shipper.backlog.others_wait() for shipper in unmet):
            owed.append("other processes' records")
        what = ", ".join(owed) or "the latest records"
        if dropped := self.counts().get("dropped"):
            cause += f"Lost {counted(dropped, 'span')} to the journal's limits. "
        if self._writer.trouble:
            return f"{cause}Unsent: {what}. Those in memory are lost, as {self._writer.trouble}."
        folder = self._settings.folder
        command = "`agent-otel ship`"
        if folder != folders.default_folder():
            command += " and AGENT_OTEL_DIR set to that folder"
        return f"{cause}Kept in {folder}: {what}. Send with {command}."


def _paid(debt: Debt, end: int) -> bool:
    cursor = debt.load()
    return cursor.reading.position >= end and not cursor.parked


def _unanswered(shipper: Shipper) -> str:
    target = shipper.courier.target
    return f"{target.signal} to {target.shown}: the collector did not answer in time."
