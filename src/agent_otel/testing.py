"""Capture spans in memory, and assert on the whole tree.

    with capture() as recorded:
        run_one_turn()
    assert recorded.outline() == ["interaction", "  execute_tool bash"]

We write and send nothing, though a host's own provider still gets its spans, and a wrong argument
raises. To see subprocesses too, use the `agent_otel` pytest fixture.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from agent_otel import conventions as names
from agent_otel.export.pipeline import Health
from agent_otel.journal import reader
from agent_otel.journal.records import STATUS_ERROR, Log, Record, Span, encode
from agent_otel.record import runtime
from agent_otel.record.kinds import open_streams
from agent_otel.settings.loading import load
from agent_otel.settings.options import Options

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Recorded", "capture"]

_OUTLINED = {
    "in": (names.USAGE["input_tokens"], names.DUPLICATE_USAGE["input_tokens"]),
    "out": (names.USAGE["output_tokens"], names.DUPLICATE_USAGE["output_tokens"]),
    "decision": (names.PERMISSION_DECISION,),
    "by": (names.PERMISSION_BY,),
    "exit_code": (names.EXIT_CODE,),
    "outcome": (names.OUTCOME,),
}


class Recorded:
    """The spans that have ended, in that order, and the audit events, as the journal has them."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.events: list[Log] = []
        self._started: dict[str, int] = {}

    def all(self, name: str) -> list[Span]:
        """The spans that have this name, or this kind, in the order that they started."""
        open_streams.end_abandoned()
        ordered = self._in_order()
        return [span for span in ordered if name in (span.name, span.attributes.get(names.KIND))]

    def one(self, name: str) -> Span:
        """The only span that has this name or kind."""
        found = self.all(name)
        if len(found) != 1:
            tree = "\n".join(self.outline())
            raise AssertionError(f"{len(found)} spans match {name!r} in:\n{tree}")
        return found[0]

    def outline(self, *, durations: bool = False) -> list[str]:
        """The tree, a line for each span, with its tokens, decision, exit code and outcome."""
        open_streams.end_abandoned()
        known = {span.span_id for span in self.spans}
        children: dict[str | None, list[Span]] = {}
        for span in reversed(self._in_order()):
            parent_id = span.parent_id if span.parent_id in known else None
            children.setdefault(parent_id, []).append(span)
        lines = []
        pending = [(span, 0) for span in children.get(None, [])]
        while pending:
            span, depth = pending.pop()
            lines.append("  " * depth + _describe(span, durations))
            pending += [(child, depth + 1) for child in children.get(span.span_id, [])]
        return lines

    def _in_order(self) -> list[Span]:
        return sorted(self.spans, key=lambda span: (span.start, self._started[span.span_id]))


class _Memory:
    def __init__(self, recorded: Recorded) -> None:
        self._recorded = recorded
        self._kept: dict[str, bytes] = {}

    def write(self, record: Record) -> None:
        recorded = self._recorded
        stored: Any = reader.parse(encode(record))
        if isinstance(stored, Log):
            recorded.events.append(stored)
            return
        recorded._started.setdefault(stored.span_id, len(recorded._started))
        if isinstance(stored, Span):
            recorded.spans.append(stored)

    def child_variables(self) -> dict[str, str]:
        return {}

    def keep(self, key: str, data: bytes) -> None:
        self._kept[key] = data

    def take(self, key: str) -> bytes | None:
        return self._kept.pop(key, None)

    def flush(self, timeout: float) -> bool:
        return True

    def health(self) -> Health:
        return Health(recorded=len(self._recorded.spans))

    def turn_ended(self) -> None:
        """Memory has nothing to send, close or hand over."""

    close = abandon = turn_ended


@contextmanager
def capture(*, audit_events: bool = False, **options: Unpack[Options]) -> Iterator[Recorded]:
    """Record into memory for the length of the block, with `configure()`'s options.

    Spans that are still open when it ends are closed as unfinished.
    """
    settings = load(os.environ, **{"strict": True, "disabled": False, **options})
    recorded = Recorded()
    recorder = runtime.Recorder(replace(settings, audit_events=audit_events), _Memory(recorded))
    previous = runtime.activate(recorder)
    try:
        yield recorded
    finally:
        recorder.close_open_spans()
        runtime.activate(previous)


def _describe(span: Span, durations: bool) -> str:
    attributes = span.attributes
    words = [span.name]
    if durations:
        words.append(f"{(span.end - span.start) / 1e9:g}s")
    for label, keys in _OUTLINED.items():
        words += [f"{label}={attributes[key]}" for key in keys if key in attributes]
    if span.status == STATUS_ERROR:
        words.append(f"error={attributes.get(names.ERROR_TYPE)}")
    if attributes.get(names.UNFINISHED):
        words.append("unfinished")
    return " ".join(words)
