"""Chooses the spans of a large turn that get a row, and folds the rest. Nothing here recurses."""

import heapq
from collections.abc import Collection, Iterator, Sequence
from itertools import chain

import msgspec

from agent_otel.runs.spans import Span, Turn

# Fewer spans than this from other instrumentation are likelier to be wanted than to be noise.
_LEAST_HOUSEKEEPING = 16
_ANCESTORS_KEPT = 6
_SLOWEST_KEPT = 5


class Row(msgspec.Struct, gc=False):
    """One span, or a run of `folded` ones."""

    # The number of its ancestors that have a row.
    level: int
    span: Span | None = None
    folded: list[Span] = []


def without_housekeeping(turn: Turn) -> list[Span]:
    """Leave out a client's inner workings, where there are calls for them to bury."""
    kept = [
        span
        for span in turn.spans
        if span.kind not in ("other", "detail")
        or span is turn.root
        or span.usage
        or span.status == "error"
    ]
    has_calls = any(span.kind in ("model", "tool") for span in kept)
    return kept if has_calls and len(turn.spans) - len(kept) >= _LEAST_HOUSEKEEPING else turn.spans


def rows(turn: Turn, spans: Sequence[Span], most: int, flagged: Collection[str] = ()) -> list[Row]:
    """Rows for `most` of the turn's `spans`, and one for each run of the others.

    Open and failed spans come first, then the slowest, those whose ids are `flagged`, and the two
    ends of the turn.
    """
    wanted = set(spans)
    shown = wanted if len(spans) <= most else _chosen(turn, spans, wanted, most, flagged)
    result: list[Row] = []
    depths: list[int] = []
    for span in turn.spans:
        while depths and depths[-1] >= span.depth:
            depths.pop()
        if span in shown:
            result.append(Row(len(depths), span))
            depths.append(span.depth)
        elif span in wanted:
            if not result or result[-1].span:
                result.append(Row(len(depths)))
            result[-1].level = len(depths)
            result[-1].folded.append(span)
    return result


def parents(turn: Turn) -> dict[Span, Span]:
    found: dict[Span, Span] = {}
    path: list[Span] = []
    for span in turn.spans:
        while path and path[-1].depth >= span.depth:
            path.pop()
        if path:
            found[span] = path[-1]
        path.append(span)
    return found


def _chosen(
    turn: Turn, spans: Sequence[Span], wanted: set[Span], most: int, flagged: Collection[str]
) -> set[Span]:
    parent_of = parents(turn)
    troubled = [span for span in spans if span.status == "error" or span.permission == "deny"]
    candidates = chain(
        [turn.root],
        _ends_first([span for span in spans if span.state != "ended"], most // 3),
        _ends_first(troubled, most // 4),
        heapq.nlargest(_SLOWEST_KEPT, spans, key=lambda span: span.duration_ms or 0),
        _ends_first([span for span in spans if span.span_id in flagged], most // 4),
        _ends_first(spans, most),
    )
    shown: set[Span] = set()
    for span in candidates:
        path = [span]
        while len(path) <= _ANCESTORS_KEPT and path[-1] in parent_of:
            path.append(parent_of[path[-1]])
        new = wanted.intersection(path) - shown
        if len(shown) + len(new) <= most:
            shown |= new
    return shown or {turn.root}


def _ends_first(spans: Sequence[Span], most: int) -> Iterator[Span]:
    """The last, the first, the last but one, and so on."""
    for index in range(min(len(spans), max(1, most))):
        yield spans[index // 2] if index % 2 else spans[-1 - index // 2]
