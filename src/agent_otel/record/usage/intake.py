"""Decides what to do with whatever `record()`, `stream()` or a decorated function hands over."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from agent_otel.record.guard import log
from agent_otel.record.usage import streams
from agent_otel.record.usage.accumulator import Accumulator

if TYPE_CHECKING:
    from agent_otel.record.kinds.model_calls import Model


def take(call: Model, accumulator: Accumulator, value: Any, step: str | None) -> Any:
    """`step` is the method that the harness called, or None for a function's return value."""
    if streams.read(accumulator.readers[0], value):
        accumulator.broke = None
        accumulator.count(call)
    elif step is None and accumulator.open_readers():
        # The function wrapped its stream itself, and returned it or something that holds it.
        call._handed_on = True
    elif streams.is_pending(value) or (step == "stream()" and streams.may_stream(value)):
        return streams.PendingResponse(call, accumulator).wrap(value)
    elif step and value is not None:
        say_no_usage(f"the {type(value).__name__} given to {step}")
    return value


@functools.lru_cache(maxsize=64)
def say_no_usage(where: str) -> None:
    # Not an error in strict mode, where a test's proxy for the model may answer with anything.
    log.warning("agent-otel found no usage in %s; give the counts to usage()", where)
