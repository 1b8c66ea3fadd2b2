"""The one routine that moves a writer's records to a collector.

The background thread, the last flush at exit, recovery after a crash and `agent-otel ship` all
call `drain`. The checkpoint moves only after the collector has answered, so delivery is at least
once.
"""

import math
from collections.abc import Sequence
from time import monotonic
from typing import Any

import msgspec

from agent_otel import conventions as names
from agent_otel.export import metrics, retention
from agent_otel.export.batches import BatchSender
from agent_otel.export.checkpoint import Checkpoint, Progress, ScanState, scan, scan_logs
from agent_otel.journal.records import Header, Log, Point, Span, Start, exportable
from agent_otel.notices import counted, say_once
from agent_otel.otlp.results import ResultKind, Undelivered
from agent_otel.privacy.policy import ContentPolicy

# Of the journal, per batch. Its requests then stay well under the usual limits.
BATCH_BYTES = 2 << 20
MOST_PARKED = 100


def drain(checkpoint: Checkpoint, sender: BatchSender, until: float = math.inf) -> bool:
    """Deliver what is owed up to now. Return False if another worker is at it.

    No batch but the first is begun after `until`.

    Raises `Undelivered` if the collector did not take it all, and `JournalError` for a writer
    of a newer format.
    """
    series = checkpoint.series
    # In this order, a writer that is seen to be dead has written its last.
    dead = not series.is_alive()
    end = series.end()
    if end == checkpoint.sent_to and not dead:
        return True
    with checkpoint.locked() as taken:
        if not taken:
            return False
        progress = checkpoint.load()
        # A writer that lost its lock for a while was taken for dead, and has written on.
        progress.finished &= dead and end <= progress.reading.position
        if not (progress.finished or _Drain(checkpoint, progress, sender).run(end, dead, until)):
            return True
    checkpoint.sent_to = end
    if progress.finished:
        checkpoint.finish()
    return True


class _Drain:
    def __init__(self, checkpoint: Checkpoint, progress: Progress, sender: BatchSender) -> None:
        self._checkpoint = checkpoint
        self._series = checkpoint.series
        self._header = checkpoint.series.header
        self._progress = progress
        self._sender = sender

    def run(self, end: int, dead: bool, until: float) -> bool:
        """Return False if time ran out."""
        progress, header = self._progress, self._header
        retaining = self._checkpoint.signal == "traces" and header.retain is not None
        if retaining and progress.reading.costs is None:
            progress.reading.costs = retention.load_costs(self._series)
        costs = progress.reading.costs
        more = True
        while more:
            ahead = progress.reading.copy()
            items, more = self._gather(ahead, end, dead=dead)
            self._send(items, ahead)
            if more and monotonic() >= until:
                return False
        if progress.reading.costs and progress.reading.costs != costs:
            retention.save_costs(self._series, progress.reading.costs)
        if self._checkpoint.signal == "metrics":
            self._report_totals()
        self._retry_parked()
        if dead:
            progress.reading.position, progress.reading.costs, progress.finished = end, None, True
            self._checkpoint.save(progress)
        return True

    def _report_totals(self) -> None:
        progress, delta = self._progress, self._sender.target.delta
        self._confirm_totals()
        ahead = progress.reading.copy()
        if (totals := metrics.snapshot(ahead, self._header, delta=delta)) and delta:
            progress.reading, progress.unconfirmed = ahead, totals
            self._checkpoint.save(progress)
            self._confirm_totals()
        elif totals:
            self._send([totals], ahead)

    def _confirm_totals(self) -> None:
        if (progress := self._progress).unconfirmed:
            for settled in self._sender.deliver(self._header, [progress.unconfirmed]):
                progress.sent += 1 - settled.rejected
                progress.rejected += settled.rejected
            progress.unconfirmed = None
            self._checkpoint.save(progress)

    def _gather(self, reading: ScanState, end: int, *, dead: bool) -> tuple[list[Any], bool]:
        """The next batch, and whether more may follow. The same checkpoint gives the same batch."""
        signal, share = self._checkpoint.signal, self._header.retain
        thinning = None if share is None else retention.Retention(self._series, reading, share)
        items: list[Any] = []
        size, last = self._sender.target.batch_size, reading.position + BATCH_BYTES
        if signal == "logs":
            entries = scan_logs(self._series, reading, end)
        else:
            entries = scan(self._series, reading, end, dead=dead)
        for place, record in entries:
            if signal == "logs":
                items.append(record)
            elif signal == "metrics":
                if type(record) is Start:
                    metrics.count_session(reading, record)
                elif type(record) is Span:
                    metrics.count_span(reading, record)
                elif type(record) is Point:
                    items.append(record)
            elif type(record) is Span and exportable(record):
                items += thinning.ended(place, record) if thinning else (record,)
            elif thinning and type(record) is Start and exportable(record):
                thinning.started(record)
            if len(items) >= size or place > last:
                return items, True
        if thinning and dead:
            items += thinning.leftovers()
        return items, False

    def _send(self, items: Sequence[Any], ahead: ScanState) -> None:
        progress, sender = self._progress, self._sender
        dropped = ahead.dropped - progress.reading.dropped
        if dropped and progress.skip and not self._series.holds(progress.reading.position):
            # The part that had already gone was in the lost file, so this is another batch.
            dropped -= progress.skip
            ahead.dropped -= progress.skip
            progress.skip = 0
        pending = [with_content(item, self._header) for item in items[progress.skip :]]
        may_park = self._checkpoint.signal != "metrics" and len(progress.parked) < MOST_PARKED
        for settled in sender.deliver(self._header, pending, may_park=may_park):
            if settled.parked:
                progress.parked.append(_without_content(settled.parked))
            else:
                progress.sent += settled.count - settled.rejected
                progress.rejected += settled.rejected
            progress.skip += settled.count
            if progress.skip < len(items):
                self._checkpoint.save(progress)
        if ahead != progress.reading:
            progress.reading, progress.skip = ahead, progress.skip - len(items)
            self._checkpoint.save(progress)
            if not items:
                sender.progressed = monotonic()
        if dropped > 0:
            sender.dropped += dropped
            noun = "audit event" if self._checkpoint.signal == "logs" else "span"
            sender.last_error = (
                f"lost {counted(dropped, noun)} before sending: "
                "the journal reached a limit, or a file was damaged or deleted."
            )
            say_once(sender.last_error, f"dropped {noun}")

    def _retry_parked(self) -> None:
        progress, failure = self._progress, None
        for record in list(progress.parked):
            try:
                (settled,) = self._sender.deliver(self._header, [record])
            except Undelivered as error:
                if error.result.kind is not ResultKind.CRASHED:
                    raise
                failure = error
            else:
                progress.parked.remove(record)
                progress.sent += 1 - settled.rejected
                progress.rejected += settled.rejected
                self._checkpoint.save(progress)
        if failure:
            raise Undelivered(failure.result, only_parked=True)


def with_content(item: Any, header: Header) -> Any:
    """Captured content joins the attributes only if it was recorded for export."""
    if content := getattr(item, "content", None):
        item.attributes = {**item.attributes, **ContentPolicy(header.content).sent(content)}
    return item


def _without_content(record: Span | Log) -> Span | Log:
    """A parked record is kept in the checkpoint, where content would never expire."""
    content = record.content or {}
    attributes = {key: value for key, value in record.attributes.items() if key not in content}
    if len(attributes) < len(record.attributes):
        attributes[names.SHORTENED] = True
    return msgspec.structs.replace(record, attributes=attributes, content=None)
