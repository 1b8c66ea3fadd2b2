"""Blocks that change which span is current, and start or end none: `use()` and `detached()`."""

import sys
from collections.abc import Callable
from typing import Generic, TypeVar

from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN

from agent_otel.record import context
from agent_otel.record.context import Activation
from agent_otel.record.turn import DisabledTurn

_Value = TypeVar("_Value")


class Block(Generic[_Value]):
    """For `with` or `async with`, which give its value."""

    def __init__(
        self, value: _Value, activate: Callable[[Context], Activation | DisabledTurn | None]
    ) -> None:
        self._value, self._activate = value, activate
        self._activations: list[Activation | DisabledTurn] = []

    def __enter__(self) -> _Value:
        if activation := self._activate(context.current()):
            self._activations.append(activation)
            activation.enter(sys._getframe(1))
        return self._value

    def __exit__(self, *exception: object) -> None:
        if self._activations:
            self._activations.pop().leave()

    async def __aenter__(self) -> _Value:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()


def detached() -> Block[None]:
    """A block outside the current turn, in which to start an MCP server or another long life."""
    return Block(None, lambda ambient: Activation(None, INVALID_SPAN, ambient))
