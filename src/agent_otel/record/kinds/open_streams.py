"""Keeps an agent's totals right when a model's stream outlives the block that opened it.

The agent's span keeps the end time of its own block. Only writing it waits for the stream.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from agent_otel.record import checks
from agent_otel.record.kinds.agents import Agent

if TYPE_CHECKING:
    from collections.abc import Iterator

    from agent_otel.record.kinds.model_calls import Model
    from agent_otel.record.scope import Scope

# Collected together with the stream, an agent could be finalised first, and so as unfinished.
_held: set[Model] = set()


class Lingering:
    """The model calls that one agent is waiting for."""

    def __init__(self) -> None:
        self.calls: set[Model] = set()
        self.agent_left_at: int | None = None

    def delays(self, agent: Agent, error: BaseException | None, at: checks.Moment | None) -> bool:
        """Whether `agent`, which is being ended, has to stay open for now."""
        if self.agent_left_at is not None:
            return bool(self.calls)
        if error is not None or not has_agent(agent):
            for call in tuple(self.calls):
                call._end_if_abandoned()
        if error is not None:
            return False
        self.agent_left_at = time.time_ns() if at is None else checks.nanoseconds(at)
        return bool(self.calls)


def has_agent(scope: Scope) -> bool:
    return any(_agents_around(scope))


def hold(call: Model) -> None:
    """Make the agents around `call` wait for it."""
    _held.add(call)
    for agent in _agents_around(call):
        if agent._lingering is None:
            agent._lingering = Lingering()
        agent._lingering.calls.add(call)


def release(call: Model) -> None:
    _held.discard(call)
    for agent in _agents_around(call):
        if (lingering := agent._lingering) is not None:
            lingering.calls.discard(call)
            if lingering.agent_left_at is not None:
                agent.end(at=lingering.agent_left_at)


def _agents_around(scope: Scope) -> Iterator[Agent]:
    """The open ones, innermost first."""
    outer = scope._parent
    while outer is not None:
        if isinstance(outer, Agent) and outer._is_open():
            yield outer
        outer = outer._parent
