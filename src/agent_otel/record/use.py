"""`handle.use()`: makes a started span current for a block, without ending it."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Generic, TypeVar

from agent_otel.record import context
from agent_otel.record.context import Activation
from agent_otel.record.turn import DisabledTurn

if TYPE_CHECKING:
    from agent_otel.record.scope import Scope

Handle = TypeVar("Handle", bound="Scope")


class Use(Generic[Handle]):
    def __init__(self, scope: Handle) -> None:
        self._scope = scope
        self._activations: list[Activation | DisabledTurn] = []

    def __enter__(self) -> Handle:
        scope = self._scope
        if activation := scope._begin(context.current()):
            self._activations.append(activation)
            activation.enter(sys._getframe(1))
        return scope

    def __exit__(self, *exception: object) -> None:
        if self._activations:
            self._activations.pop().leave()

    async def __aenter__(self) -> Handle:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()
