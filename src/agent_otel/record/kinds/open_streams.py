"""Keeps an agent's totals right when a model's stream outlives the block that opened it.

The agent's span keeps the end time of its own block. Only writing it waits for the stream.
Nothing tells a stream that was peeked at and handed on from one that was abandoned, so such a
stream gets a few seconds past the end of its turn to be read again.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from agent_otel.record import checks
from agent_otel.record.kinds.agents import Agent

if TYPE_CHECKING:
    from agent_otel.record.kinds.model_calls import Model
    from agent_otel.record.scope import Scope

PATIENCE_SECONDS = 10.0
# Collected together with the stream, an agent could be finalised first, and so as unfinished.
_held: set[Model] = set()
# The calls whose streams may be abandoned and whose turns are over, and since when.
_idle: dict[Model, float] = {}
_timer: threading.Timer | None = None


class OpenStreams:
    """The model calls that one agent is waiting for."""

    def __init__(self) -> None:
        self.calls: set[Model] = set()
        self.agent_left_at: int | None = None

    def delays(self, agent: Agent, error: BaseException | None, at: checks.Moment | None) -> bool:
        """Whether `agent`, which is being ended, has to stay open for now."""
        if self.agent_left_at is not None:
            return bool(self.calls)
        is_outermost = not has_agent(agent)
        for call in tuple(self.calls):
            call._agent_left()
        # A serverless host freezes the process as soon as the turn is over.
        if error is not None or (is_outermost and agent._recorder.settings.export == "sync"):
            for call in tuple(self.calls):
                call._end_if_abandoned()
        if error is not None:
            return False
        self.agent_left_at = agent._turn.now() if at is None else checks.nanoseconds(at)
        if is_outermost and (idle := [call for call in tuple(self.calls) if not call._handed_on]):
            _idle.update(dict.fromkeys(idle, time.monotonic()))
            if _timer is None or not _timer.is_alive():
                _look_later()
        return bool(self.calls)


def has_agent(scope: Scope) -> bool:
    return any(_agents_around(scope))


def hold(call: Model) -> None:
    """Make the agents around `call` wait for it."""
    _held.add(call)
    for agent in _agents_around(call):
        agent._streams = agent._streams or OpenStreams()
        agent._streams.calls.add(call)


def release(call: Model) -> None:
    _held.discard(call)
    _idle.pop(call, None)
    for agent in _agents_around(call):
        if (streams := agent._streams) is not None:
            streams.calls.discard(call)
            if streams.agent_left_at is not None:
                agent.end(at=streams.agent_left_at)


def end_abandoned(patience: float = 0) -> None:
    """End the calls whose streams nobody has read since their block, and so their turns."""
    for call, since in list(_idle.items()):
        if time.monotonic() - since >= patience:
            _idle.pop(call, None)
            call._end_if_abandoned()


def _look_later() -> None:
    global _timer

    def look() -> None:
        end_abandoned(PATIENCE_SECONDS)
        if _idle:
            _look_later()

    _timer = threading.Timer(PATIENCE_SECONDS / 10, look)
    _timer.daemon = True
    with contextlib.suppress(RuntimeError):  # The interpreter is shutting down.
        _timer.start()


def _agents_around(scope: Scope) -> Iterator[Agent]:
    """The open ones, innermost first."""
    outer = scope._parent
    while outer is not None:
        if isinstance(outer, Agent) and outer._is_open():
            yield outer
        outer = outer._parent
