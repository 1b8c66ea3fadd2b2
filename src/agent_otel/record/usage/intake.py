"""Decides what to do with whatever `record()`, `stream()` or a decorated function hands over."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from agent_otel.record.guard import log
from agent_otel.record.usage import streams

if TYPE_CHECKING:
    from agent_otel.record.model import Model
    from agent_otel.record.usage.tally import Tally


def take(call: Model, tally: Tally, value: Any, step: str | None) -> Any:
    """`step` is the method that the harness called, or None for a function's return value."""
    if streams.read(tally.readers[0], value):
        tally.broke = None
        tally.count(call)
    elif step is None and tally.open_readers():
        # The function wrapped its stream itself, and returned it or something that holds it.
        call._handed_on = True
    elif streams.is_pending(value) or (step == "stream()" and streams.may_stream(value)):
        return streams.Flow(call, tally).wrap(value)
    elif step and value is not None:
        _say_unknown(step, type(value).__name__)
    return value


@functools.lru_cache(maxsize=64)
def _say_unknown(step: str, kind: str) -> None:
    # Not an error in strict mode, where a test's stand-in for the model may answer with anything.
    log.warning("agent-otel found no usage in the %s given to %s; pass it to usage()", kind, step)
