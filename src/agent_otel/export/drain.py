"""The one routine that moves a writer's records to a collector.

The background thread, the last flush at exit, recovery after a crash and `agent-otel ship` all
call `drain`. The cursor moves only after the collector has answered, so delivery is at least once.
"""

from __future__ import annotations

from collections.abc import Sequence
from time import monotonic
from typing import Any

import msgspec

from agent_otel import conventions as names
from agent_otel.export import metrics, retention
from agent_otel.export.answers import Undelivered, Verdict
from agent_otel.export.courier import Courier
from agent_otel.export.cursor import Cursor, Debt, Reading
from agent_otel.export.notices import counted, say_once
from agent_otel.export.scan import scan, scan_logs
from agent_otel.journal.records import Header, Log, Point, Span, Start, exportable

# Of the journal, per batch. Its requests then stay well under the usual limits.
BATCH_BYTES = 2 << 20
MOST_PARKED = 100


def drain(debt: Debt, courier: Courier) -> bool:
    """Deliver what is owed up to now. Return False if another shipper is at it.

    Raises `Undelivered` if the collector did not take it all, and `JournalError` for a writer
    of a newer format.
    """
    series = debt.series
    # In this order, a writer that is seen to be dead has written its last.
    dead = not series.is_alive()
    end = series.end()
    if end == debt.paid_to and not dead:
        return True
    with debt.locked() as taken:
        if not taken:
            return False
        cursor = debt.load()
        if not cursor.finished:
            _Delivery(debt, cursor, courier).run(end, dead=dead)
    debt.paid_to = end
    if cursor.finished:
        debt.discharge()
    return True


class _Delivery:
    def __init__(self, debt: Debt, cursor: Cursor, courier: Courier) -> None:
        self._debt = debt
        self._series = debt.series
        self._header = debt.series.header
        self._cursor = cursor
        self._courier = courier

    def run(self, end: int, *, dead: bool) -> None:
        cursor, header = self._cursor, self._header
        retaining = self._debt.signal == "traces" and header.retain is not None
        if retaining and cursor.reading.costs is None:
            cursor.reading.costs = retention.load_costs(self._series)
        costs = cursor.reading.costs
        more = True
        while more:
            ahead = cursor.reading.copy()
            items, more = self._gather(ahead, end, dead=dead)
            self._send(items, ahead)
        if cursor.reading.costs and cursor.reading.costs != costs:
            retention.save_costs(self._series, cursor.reading.costs)
        if self._debt.signal == "metrics":
            ahead = cursor.reading.copy()
            if totals := metrics.snapshot(ahead, header, delta=self._courier.target.delta):
                self._send([totals], ahead)
        self._retry_parked()
        if dead:
            cursor.reading, cursor.finished = Reading(position=end), True
            self._debt.save(cursor)

    def _gather(self, reading: Reading, end: int, *, dead: bool) -> tuple[list[Any], bool]:
        """The next batch, and whether more may follow. The same cursor gives the same batch."""
        signal, share = self._debt.signal, self._header.retain
        thinning = None if share is None else retention.Retention(self._series, reading, share)
        items: list[Any] = []
        size, last = self._courier.target.batch_size, reading.position + BATCH_BYTES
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

    def _send(self, items: Sequence[Any], ahead: Reading) -> None:
        cursor, courier = self._cursor, self._courier
        dropped = ahead.dropped - cursor.reading.dropped
        if dropped and cursor.skip and not self._series.holds(cursor.reading.position):
            # The part that had already gone was in the lost file, so this is another batch.
            dropped -= cursor.skip
            ahead.dropped -= cursor.skip
            cursor.skip = 0
        pending = [with_content(item, self._header) for item in items[cursor.skip :]]
        may_park = self._debt.signal != "metrics" and len(cursor.parked) < MOST_PARKED
        for settled in courier.deliver(self._header, pending, may_park=may_park):
            if settled.parked:
                cursor.parked.append(_without_content(settled.parked))
            else:
                cursor.sent += settled.count - settled.rejected
                cursor.rejected += settled.rejected
            cursor.skip += settled.count
            if cursor.skip < len(items):
                self._debt.save(cursor)
        if ahead != cursor.reading:
            cursor.reading, cursor.skip = ahead, cursor.skip - len(items)
            self._debt.save(cursor)
            if not items:
                courier.progressed = monotonic()
        if dropped > 0:
            courier.dropped += dropped
            noun = "audit event" if self._debt.signal == "logs" else "span"
            courier.last_error = (
                f"lost {counted(dropped, noun)} before sending: "
                "the journal reached a limit, or a file was damaged or deleted."
            )
            say_once(courier.last_error, f"dropped {noun}")

    def _retry_parked(self) -> None:
        cursor, failure = self._cursor, None
        for record in list(cursor.parked):
            try:
                (settled,) = self._courier.deliver(self._header, [record])
            except Undelivered as error:
                if error.answer.verdict is not Verdict.CRASHED:
                    raise
                failure = error
            else:
                cursor.parked.remove(record)
                cursor.sent += 1 - settled.rejected
                cursor.rejected += settled.rejected
                self._debt.save(cursor)
        if failure:
            raise Undelivered(failure.answer, only_parked=True)


def with_content(item: Any, header: Header) -> Any:
    """Captured content joins the attributes only if it was recorded for export."""
    if header.content == "export" and getattr(item, "content", None):
        item.attributes = {**item.attributes, **item.content}
    return item


def _without_content(record: Span | Log) -> Span | Log:
    """A parked record is kept in the cursor, where content would never expire."""
    content = record.content or {}
    attributes = {key: value for key, value in record.attributes.items() if key not in content}
    if len(attributes) < len(record.attributes):
        attributes[names.SHORTENED] = True
    return msgspec.structs.replace(record, attributes=attributes, content=None)
