"""Decides, as each span ends, what it adds to the sums, so that every call counts once.

The first span to report a call holds its usage. A later one holds only what the first lacked, and
says what it observed under `agent_otel.usage.*`. The decision goes into the span's record, and
into the totals of the spans around it.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import astuple

from agent_otel import conventions as names
from agent_otel.journal.records import STATUS_ERROR, Counted, Span
from agent_otel.semantics.calls import BOUNDARIES, Call, Latest, same_calls
from agent_otel.semantics.usage import (
    DUPLICATE_KEYS,
    NO_USAGE,
    STANDARD_KEYS,
    Usage,
    remainder,
    total_usage,
    usage_attributes,
    usage_of,
    usage_without,
)

if TYPE_CHECKING:
    from agent_otel.record.kinds.model_calls import Model
    from agent_otel.record.otel.other_spans import OtherSpan
    from agent_otel.record.scope import Scope
    from agent_otel.record.turn import TurnState

    Holder = Scope | OtherSpan

_MAX_REMEMBERED = 4096
_TOOLS, _FAILED_TOOLS = map(list(names.TOTALS).index, ("tool_calls", "failed_tool_calls"))
_lock = threading.RLock()
# Other libraries' open spans, by id.
other_spans: dict[str | None, OtherSpan] = {}
# Ids of recent responses that other libraries reported outside any turn.
reported_outside: deque[object] = deque(maxlen=256)


def enclosing(other: OtherSpan | None, scope: Scope | None) -> list[Holder]:
    """The spans around one, innermost first, from its parent and its nearest span of ours.

    `other` is that parent if it is another library's.
    """
    found: list[Holder] = []
    while True:
        while other is not None:
            found.append(other)
            other = other.parent
        if scope is None:
            return found
        found.append(scope)
        other, scope = scope._other, scope._parent


def count_call(
    span: Model | OtherSpan, call: Call, around: list[Any], turn: TurnState
) -> tuple[Usage, list[Call]]:
    """Return what a model span adds, and the calls that it repeats."""
    by_id, latest = turn.calls, turn.recorder.latest_calls
    with _lock:
        nested, above = [*span._calls] if span._calls else [], []
        for holder in around:
            if holder._KIND in BOUNDARIES:
                break
            if holder._MAY_BE_A_CALL:
                above.append(holder)
                nested += filter(None, [holder._call])
        adds, same = call.usage, []
        if nested or not by_id.keys().isdisjoint(call.ids):
            same = same_calls(call, nested, [by_id[key] for key in call.ids if key in by_id])
        for each in same:
            each.also_by += (call.library,)
        if same := same or latest.note(call):
            adds = remainder(adds, total_usage([each.usage for each in same]))
            if same[-1].trace_id != call.trace_id:  # The rest must not make a second turn.
                adds = NO_USAGE
            same[-1].usage = total_usage([same[-1].usage, adds])
            same[-1].ids = {*same[-1].ids, *call.ids}
        span._call, span._calls = same[-1] if same else call, None
        for holder in above:
            holder._calls = _remember(holder._calls or {}, dict.fromkeys(same or [call]))
        if call.ids:
            _remember(by_id, {key: span._call for key in call.ids if key not in by_id})
        if around:
            _add(around, (*astuple(adds), 0 if same else 1))
    return adds, same


def count_total(span: Holder, usage: Usage, around: list[Holder]) -> Usage:
    """Return what a span that is no model call adds: the counts that nothing beneath it has."""
    beneath = Usage(*(span._totals or ())[: len(STANDARD_KEYS)])
    adds = usage_without(usage, beneath) or NO_USAGE
    with _lock:
        _add([span, *around], astuple(adds))
    return adds


def count_stated_total(scope: Scope) -> None:
    """Settle the usage that the harness, or a library, has set on a span that is no model call."""
    record, observed = scope._record, usage_of(scope._record.attributes)
    adds = count_total(scope, observed, enclosing(scope._other, scope._parent))
    record.counted = Counted(astuple(adds), is_call=False)
    if adds != observed:
        restate(record, observed, adds)


def is_counted_tool(
    record: Span, name: object, call_id: object, library: object, turn: TurnState
) -> bool:
    """Whether another library has reported this tool call from the side."""
    call = Call(record.span_id, NO_USAGE, {call_id} - {None}, library, record.start, record.end)
    with _lock:
        latest = turn.tool_calls.get(name) or _remember(turn.tool_calls, {name: Latest()})[name]
        return bool(latest.note(call))


def count_tool(record: Span, around: list[Holder]) -> None:
    if record.attributes.get(names.OUTCOME) == "suspended":  # It counts once it is resumed.
        return
    failed = record.status == STATUS_ERROR
    with _lock:
        for holder in around:
            totals = holder._totals or _begin_totals(holder)
            totals[_TOOLS] = (totals[_TOOLS] or 0) + 1
            totals[_FAILED_TOOLS] = (totals[_FAILED_TOOLS] or 0) + failed


def _add(holders: Iterable[Holder], amounts: Sequence[float | None]) -> None:
    for holder in holders:
        totals = holder._totals or _begin_totals(holder)
        for place, amount in enumerate(amounts):
            if amount is not None:
                totals[place] = (totals[place] or 0) + amount


def _begin_totals(holder: Holder) -> list[Any]:
    """They are in the order of `conventions.TOTALS`."""
    totals = holder._totals = [None] * len(names.TOTALS)
    return totals


def restate(
    record: Span, observed: Usage, held: Usage, keys: Iterable[str] = STANDARD_KEYS
) -> None:
    """Leave only `held` under the standard names. `keys` are those that hold usage now."""
    for key in keys:
        record.attributes.pop(key, None)
    record.attributes |= usage_attributes(observed, DUPLICATE_KEYS) | usage_attributes(held)


def after_fork() -> None:
    """The thread that held the lock may not exist in the child."""
    global _lock
    _lock = threading.RLock()


def _remember(known: dict[Any, Any], more: dict[Any, Any]) -> dict[Any, Any]:
    known.update(more)
    while len(known) > _MAX_REMEMBERED:
        del known[next(iter(known))]
    return known
