"""Where a turn's time went.

Each moment goes to the innermost span that covers it, so a subagent's model calls are model
time, not time of the tool that started it. Where spans run side by side the moment counts once:
as model time, else as tool time, and as waiting only if nothing else was running.
"""

import msgspec

from agent_otel.runs.spans import Span, Turn
from agent_otel.semantics.dialects import STAYS_OPEN

_Interval = tuple[int, int]
_MODEL, _TOOL, _WAIT, _REST = range(4)
_CATEGORIES = {
    "model": _MODEL,
    "tool": _TOOL,
    "execution": _TOOL,
    "permission_wait": _WAIT,
    "hook": _REST,
    "subagent": _REST,
    "agent": _REST,
    "interaction": _REST,
}
# The holders whose own time depends on what is inside them.
_TIMED = frozenset({"model", "tool", "execution", "permission_wait", "detail"})


class TimeSplit(msgspec.Struct, gc=False):
    """Milliseconds that add up to the duration. A part is None if no span of it has times."""

    model_ms: float | None = None
    tool_ms: float | None = None
    permission_wait_ms: float | None = None
    other_ms: float | None = None


def time_split(turn: Turn) -> TimeSplit:
    duration = turn.duration_ms
    if duration is None or turn.start is None:
        return TimeSplit()
    parts: list[float | None] = []
    together: list[_Interval] = []
    covered = 0
    for own in _intervals(turn):
        before = covered
        if own:
            together += own
            covered = min(_length(together), round(duration * 1e6))
        parts.append((covered - before) / 1e6 if own else None)
    model, tool, wait = parts
    return TimeSplit(model, tool, wait, max(0, round(duration * 1e6) - covered) / 1e6)


def _intervals(turn: Turn) -> tuple[list[_Interval], ...]:
    """For model, tool and waiting, the stretches in which a span of that kind is innermost."""
    intervals: tuple[list[_Interval], ...] = ([], [], [], [])
    holes: dict[Span, list[_Interval]] = {}
    requests: dict[Span, tuple[int | None, int | None]] = {}
    executed: set[Span | None] = set()
    # Children come first, so a span's holes are known by the time it is reached.
    for span, holder in zip(reversed(turn.spans), reversed(turn.holders), strict=True):
        category = _CATEGORIES.get(span.kind)
        start, end = span.start, span.end
        if span.name == STAYS_OPEN:
            start, end = requests.get(span, (start, end))
        elif span.kind == "detail" and holder is not None and holder.name == STAYS_OPEN:
            requests[holder] = (start, end)
        if category is None or start is None or end is None:
            if holder is not None and span in holes:
                holes.setdefault(holder, []).extend(holes.pop(span))
            continue
        interval = (start, end)
        if holder is not None and holder.kind in _TIMED:
            holes.setdefault(holder, []).append(interval)
            if span.kind == "execution":
                executed.add(holder)
        if span not in holes:
            intervals[category].append(interval)
        elif span not in executed:
            intervals[category].extend(_around(start, end, holes[span]) or [(start, start)])
    return intervals[:_REST]


def _around(start: int, end: int, holes: list[_Interval]) -> list[_Interval]:
    pieces = []
    for hole_start, hole_end in sorted(holes):
        if start < min(hole_start, end):
            pieces.append((start, min(hole_start, end)))
        start = max(start, hole_end)
    if start < end:
        pieces.append((start, end))
    return pieces


def _length(intervals: list[_Interval]) -> int:
    """The length of the union."""
    intervals.sort()
    total, reached = 0, intervals[0][0]
    for start, end in intervals:
        if end > reached:
            total += end - (start if start > reached else reached)
            reached = end
    return total
