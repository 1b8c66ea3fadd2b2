"""Gets a batch accepted: splits it, shortens it, and finds the one record that spoils it."""

from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any

import msgspec

from agent_otel import conventions as names
from agent_otel.journal.records import Event, Header, Log, Span
from agent_otel.notices import say_once
from agent_otel.otlp.connection import Connection
from agent_otel.otlp.results import CHECK_ENDPOINT, Result, ResultKind, Undelivered
from agent_otel.privacy.cleaner import SHORTENED
from agent_otel.settings.endpoints import Target

# Before a record is suspected of crashing the collector, the collector gets this many tries.
CRASHES_TOLERATED = 3
_SHORTER_LENGTHS = (65536, 4096, 256)


class Settled(msgspec.Struct, frozen=True):
    """The fate of the next `count` items. Those not rejected or parked were accepted."""

    count: int
    rejected: int = 0
    parked: Span | Log | None = None


class BatchSender:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.connection = Connection(target)
        self.sent = 0
        self.rejected = 0
        self.dropped = 0
        self.last_error: str | None = None
        # When work last moved forward, for those who decide how long to wait.
        self.progressed = 0.0
        self._crashes = 0
        self._refused_size = 0

    def deliver(
        self, header: Header, items: Sequence[Any], *, may_park: bool = False
    ) -> Iterator[Settled]:
        """Settle the items in order, or raise `Undelivered` at the first that must wait."""
        size = self.target.batch_size
        parts = [items[first : first + size] for first in range(0, len(items), size)][::-1]
        isolating = may_park and self._crashes >= CRASHES_TOLERATED
        # Enough to halve a batch down to one record and try its neighbours; more is an outage.
        crashes_allowed = self._crashes + len(items).bit_length() + 2
        willing = None
        while parts:
            part = parts.pop()
            result = self._attempt(header, part)
            kind = result.kind
            if kind is ResultKind.ACCEPTED:
                yield self._settle(result, len(part), result.rejected)
                continue
            if kind in (ResultKind.UNAVAILABLE, ResultKind.BLOCKED):
                raise Undelivered(result)
            if kind is not ResultKind.CRASHED and result.status is not None:
                willing = self._accepts_empty(header, result) if willing is None else willing
                kind = kind if willing else ResultKind.CRASHED
            if kind is ResultKind.CRASHED:
                self._crashes += 1
                if not isolating or self._crashes > crashes_allowed:
                    raise Undelivered(msgspec.structs.replace(result, kind=kind))
            else:
                self.progressed = monotonic()
            if len(part) > 1:
                parts += [part[len(part) // 2 :], part[: len(part) // 2]]
            elif kind is ResultKind.CRASHED:
                yield Settled(1, parked=part[0])
            elif kind is ResultKind.TOO_LARGE and (shorter := shortened(part[0])):
                parts.append([shorter])
            else:
                yield self._settle(result, 1, 1)

    def _attempt(self, header: Header, items: Sequence[Any]) -> Result:
        try:
            request = self.connection.request(header, items)
        except (ValueError, TypeError, RecursionError):
            return Result(ResultKind.INVALID, "a damaged record cannot be expressed in OTLP")
        if len(items) > 1 and self._refused_size and request.ByteSize() >= self._refused_size:
            return Result(ResultKind.TOO_LARGE)
        result = self.connection.send(request)
        if result.kind is ResultKind.ACCEPTED and items:
            self._crashes, self.progressed = 0, monotonic()
        elif result.kind is ResultKind.TOO_LARGE and request.ByteSize() > _SHORTER_LENGTHS[0]:
            self._refused_size = min(self._refused_size or request.ByteSize(), request.ByteSize())
        return result

    def _accepts_empty(self, header: Header, refusal: Result) -> bool:
        """Whether the collector takes an empty request. If not, our records may be blameless."""
        probe = self._attempt(header, [])
        if probe.kind in (ResultKind.UNAVAILABLE, ResultKind.BLOCKED, ResultKind.CRASHED):
            raise Undelivered(probe)
        if probe.kind is not ResultKind.ACCEPTED and not self.sent:
            raise Undelivered(Result(ResultKind.BLOCKED, refusal.cause, CHECK_ENDPOINT))
        return probe.kind is ResultKind.ACCEPTED

    def _settle(self, result: Result, count: int, rejected: int) -> Settled:
        rejected = min(rejected, count)
        self.sent += count - rejected
        self.rejected += rejected
        if rejected:
            self.last_error = result.describe(self.target)
            say_once(f"{self.last_error} What it rejects is not sent again.", "rejected")
        elif result.cause:
            say_once(result.describe(self.target), "warned")
        return Settled(count, rejected)


def shortened(record: object) -> Span | Log | None:
    """The record with its longest values cut, or None if there is nothing more to cut."""
    if not isinstance(record, Span | Log):
        return None
    for length in _SHORTER_LENGTHS:
        changes = {"attributes": _cut_values(record.attributes, length)}
        if isinstance(record, Log):
            changes["body"] = _cut(record.body, length)
        else:
            changes["name"] = _cut(record.name, length)
            changes["status_message"] = _cut(record.status_message, length)
            changes["events"] = [
                Event(event.name, event.time, _cut_values(event.attributes, length))
                for event in record.events[:length]
            ]
        shorter = msgspec.structs.replace(record, **changes)
        if shorter != record:
            shorter.attributes[names.SHORTENED] = True
            return shorter
    return None


def _cut_values(attributes: dict[str, Any], length: int) -> Any:
    return {key: _cut(value, length) for key, value in attributes.items()}


def _cut(value: Any, length: int) -> Any:
    """Text that held JSON stays JSON: it becomes a string with the start of what it held."""
    if isinstance(value, list | dict) and len(text := msgspec.json.encode(value)) > length:
        value = text.decode()
    if not isinstance(value, str) or len(value) <= length:
        return value
    if value.startswith(("{", "[", '"')):
        # JSON's longest escape takes six characters.
        return msgspec.json.encode(value[: length // 8] + SHORTENED).decode()
    return value[: length - len(SHORTENED)] + SHORTENED
