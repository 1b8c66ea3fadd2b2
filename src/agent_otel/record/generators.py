"""Runs a generator or a coroutine in a context of its own, which its consumer never sees.

Each wrapper forwards `send`, `throw` and `close` as `yield from` would.
"""

from __future__ import annotations

import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Any

from opentelemetry.context import Context, attach, detach, get_current

from agent_otel.record import context
from agent_otel.record.guard import report
from agent_otel.record.turn import DisabledTurn

if TYPE_CHECKING:
    from agent_otel.record.scope import Scope


class OwnContext:
    """The context of one generator or coroutine across its steps, and the span that covers it."""

    def __init__(self, inside: Context, scope: Scope | None = None) -> None:
        self._inside = inside
        self._scope = scope
        self._disabled: DisabledTurn | None = None

    def __enter__(self) -> None:
        activation = None if self._scope is None else self._scope._begin(self._inside)
        if isinstance(activation, DisabledTurn):
            self._disabled = activation
        elif activation is not None:
            self._inside = activation.context()

    def step(self, advance: Callable[..., Any], *arguments: Any) -> Any:
        token = attach(self._inside)
        if disabled := self._disabled:
            disabled.enter()
        try:
            return advance(*arguments)
        finally:
            if disabled:
                disabled.leave()
            self._inside = get_current()
            detach(token)

    def yielded(self, item: object) -> None:
        if self._scope is not None and self._scope._is_open():
            try:
                self._scope._yielded(item)
            except Exception as error:
                report("an item of a generator", error)

    def returned(self, value: Any) -> Any:
        return value if self._scope is None else self._scope._returned(value)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._scope is not None and self._scope._is_open():
            self._scope._left(error)


context.boundaries.add(id(OwnContext.step.__code__))


def _drive(
    own: OwnContext, inner: Any, yielded: Callable[[Any], None] | None = None
) -> Generator[Any, Any, Any]:
    """Delegate to `inner`, a generator or an awaitable's iterator, one step at a time."""
    advance, argument = inner.send, None
    while True:
        try:
            item = own.step(advance, argument)
        except StopIteration as stop:
            return stop.value
        finally:
            argument = None  # An exception held here would keep its own traceback alive.
        if yielded is not None:
            yielded(item)
        try:
            advance, argument = inner.send, (yield item)
        except GeneratorExit:
            own.step(inner.close)
            raise
        except BaseException as error:
            advance, argument = inner.throw, error


class _Stepped:
    """An awaitable, run in a course's context."""

    def __init__(self, own: OwnContext, awaitable: Any) -> None:
        self._steps = _drive(own, awaitable)

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._steps


def generator(own: OwnContext, inner: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    with own:
        return (yield from _drive(own, inner, own.yielded))


async def coroutine(own: OwnContext, inner: Awaitable[Any]) -> Any:
    with own:
        return own.returned(await _Stepped(own, inner))


async def async_generator(
    own: OwnContext, inner: AsyncGenerator[Any, Any]
) -> AsyncGenerator[Any, Any]:
    with own:
        step: Any = _first_step(inner)
        while True:
            try:
                item = await _Stepped(own, step)
            except StopAsyncIteration:
                break
            own.yielded(item)
            try:
                step = inner.asend((yield item))
            except GeneratorExit:
                await _Stepped(own, inner.aclose())
                raise
            except BaseException as error:
                step = inner.athrow(error)


def _first_step(inner: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Start `inner` unseen by the event loop, which would else close it beside its wrapper."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
