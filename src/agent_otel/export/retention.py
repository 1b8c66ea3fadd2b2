"""Decides which turns are exported in full, and thins the rest to their summary.

A span with an `owner` waits until that interaction, and every span beneath it, has ended. The
interaction's own span carries the totals and always goes. So does a span whose context left the
process, with its ancestors, because another process may export a child of it.
"""

import contextlib
import math
import zlib
from collections.abc import Iterator

import msgspec

from agent_otel import conventions as names
from agent_otel.export.checkpoint import Held, HeldTurn, ScanState, span_at
from agent_otel.journal import folders
from agent_otel.journal.records import STATUS_ERROR, Span, Start, encode
from agent_otel.journal.series import Series

KEPT_OUTCOMES = ("failed", "partial", "needs_review", "suspended", "cancelled")
KEPT_RISKS = ("high", "critical")
KEPT_FAILURES = ("interaction", "subagent", "tool", "execution")
COSTLIEST_SHARE = 0.01
# A longer turn is remarkable in itself, and this bounds what a checkpoint holds.
LONGEST_HELD = 5000
REMEMBERED_TURNS = 1000


class Retention:
    def __init__(self, series: Series, reading: ScanState, share: float) -> None:
        self._series = series
        self._reading = reading
        self._share = share

    def started(self, start: Start) -> None:
        if start.owner is not None:
            self._turn(start).open_spans += 1

    def ended(self, place: int, span: Span) -> Iterator[Span]:
        """The spans that can go now that this one has ended."""
        if span.owner is None:
            yield span
            return
        turn = self._turn(span)
        turn.open_spans -= 1
        is_summary = span.span_id == span.owner
        if is_summary:
            turn.ended = True
            turn.keep |= self._among_costliest(span)
        turn.keep |= _remarkable(span) or len(turn.held) >= LONGEST_HELD
        if turn.keep:
            yield from self._release(span.owner, set(turn.held))
        if turn.keep or is_summary:
            yield self._attached(span, turn)
        else:
            parent_id = span.attributes.get(names.ANCESTOR_ID, span.parent_id)
            turn.held[span.span_id] = Held(place, span.parent_id, span.shared, str(parent_id))
        if turn.ended and turn.open_spans <= 0:
            yield from self._conclude(span.owner)

    def leftovers(self) -> Iterator[Span]:
        """What is still held when the writer has died: the end of its turn was lost."""
        for owner, turn in list(self._reading.turns.items()):
            turn.keep = True
            yield from self._conclude(owner)

    def _turn(self, record: Start | Span) -> HeldTurn:
        owner, turns = str(record.owner), self._reading.turns
        if owner not in turns:
            if record.span_id == owner:
                # Every process and collector that asks about this trace gets the same answer.
                drawn = zlib.crc32(record.trace_id.encode()) < self._share * 2**32
                turns[owner] = HeldTurn(keep=drawn)
            else:
                # A span that began after its turn was decided follows that verdict.
                late = owner in self._reading.thinned_turns
                turns[owner] = HeldTurn(ended=True, keep=not late, late=late)
        return turns[owner]

    def _conclude(self, owner: str) -> Iterator[Span]:
        reading = self._reading
        turn = reading.turns[owner]
        needed = set(turn.held) if turn.keep else _shared_with_ancestors(turn.held)
        yield from self._release(owner, needed)
        if turn.held:
            reading.thinned += len(turn.held)
            reading.thinned_turns = [*reading.thinned_turns[1 - REMEMBERED_TURNS :], owner]
        del reading.turns[owner]

    def _release(self, owner: str, span_ids: set[str]) -> Iterator[Span]:
        turn = self._reading.turns[owner]
        spans = [
            span_at(self._series, self._reading, held.position)
            for span_id, held in turn.held.items()
            if span_id in span_ids
        ]
        self._reading.dropped += spans.count(None)
        attached = [self._attached(span, turn) for span in spans if span]
        turn.held = {key: held for key, held in turn.held.items() if key not in span_ids}
        yield from attached

    def _attached(self, span: Span, turn: HeldTurn) -> Span:
        """A latecomer's parent may have been thinned away. It then hangs on the summary."""
        if turn.late and span.parent_id not in turn.held.keys() | self._reading.open.keys():
            span.parent_id = span.owner
        return span

    def _among_costliest(self, summary: Span) -> bool:
        """Judged against recent turns, with a margin for their being only a sample."""
        totals = {field: summary.attributes.get(name) for field, name in names.TOTALS.items()}
        tokens = [totals["input_tokens"], totals["output_tokens"]]
        measure, parts = ("usd", [totals["cost_usd"]]) if totals["cost_usd"] else ("tokens", tokens)
        cost = sum(part for part in parts if isinstance(part, int | float))
        if not cost or self._reading.costs is None:
            return False
        recent = self._reading.costs.setdefault(measure, [])
        expected = COSTLIEST_SHARE * len(recent)
        dearer = len([other for other in recent if other > cost])
        allowed = expected + 3 * math.sqrt(expected) + 1
        # Where most turns cost the same, none of them stands out.
        costly = bool(recent) and dearer <= allowed and cost > sorted(recent)[len(recent) // 2]
        recent.append(cost)
        del recent[:-REMEMBERED_TURNS]
        return costly


def _remarkable(span: Span) -> bool:
    attributes = span.attributes
    failed = span.status == STATUS_ERROR
    return (
        (failed and attributes.get(names.KIND) in KEPT_FAILURES)
        or attributes.get(names.OUTCOME) in KEPT_OUTCOMES
        or attributes.get(names.RISK) in KEPT_RISKS
        or attributes.get(names.PERMISSION_RISK) in KEPT_RISKS
        or attributes.get(names.COVERAGE_RISK) is True
        or names.UNFINISHED in attributes
        # It continues a suspended turn, which was kept.
        or names.RESUMED in attributes
    )


def _shared_with_ancestors(held: dict[str, Held]) -> set[str]:
    needed: set[str] = set()
    waiting = [span_id for span_id, span in held.items() if span.shared]
    while waiting:
        span_id = waiting.pop()
        if span_id in held and span_id not in needed:
            needed.add(span_id)
            waiting += [str(held[span_id].parent_id), held[span_id].ancestor_id]
    return needed


def load_costs(series: Series) -> dict[str, list[float]]:
    """Recent costs are shared through the folder, since many processes run a single turn."""
    try:
        data = folders.shared_file(series.folder, "costs").read_bytes()
        return msgspec.json.decode(data, type=dict[str, list[float]])
    except (OSError, ValueError, msgspec.DecodeError):
        return {}


def save_costs(series: Series, costs: dict[str, list[float]]) -> None:
    with contextlib.suppress(OSError):
        folders.replace_file(folders.shared_file(series.folder, "costs"), encode(costs))
