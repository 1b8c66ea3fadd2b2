"""Which span is current, kept in OpenTelemetry's own context.

Context variables alone give the wrong answer twice. A generator that yields inside a block
leaves that block current for its consumer, and a block that is left in another task or thread
stays current where it was entered. So each `Activation` of a span can be seen to be over,
and `current()` looks past those.
"""

from __future__ import annotations

import inspect
import opcode
import sys
import threading
from collections.abc import Callable
from contextvars import Token
from types import FrameType
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import msgspec
from opentelemetry.context import Context, attach, create_key, detach, get_current
from opentelemetry.trace import INVALID_SPAN, Span, set_span_in_context

from agent_otel.record.turn import DisabledTurn

if TYPE_CHECKING:
    from agent_otel.record.propagation.carriers import SpanRef
    from agent_otel.record.scope import Scope

ACTIVATION = create_key("agent_otel.entry")
# Learning the key lets one copy of the context set both the span and its entry.
(SPAN,) = set_span_in_context(INVALID_SPAN, Context())
EMPTY = Context()

GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
# Functions that enter a block for their caller. A generator that one of them drives, as with
# `@contextmanager`, means its block to stay current when it yields. So does a yield fixture.
_ENTERING = frozenset({"__enter__", "__aenter__", "enter_context", "enter_async_context"})
_TEST_RUNNERS = ("pytest", "pluggy")
# Past so many generators with an open block, walking the stack is quicker than asking each.
_FEW = 32

# The context variable behind `attach`, once a token has shown it. Using it saves four calls a span.
_variable: Any = None
# The ids of the code that runs its callee in a context of its own, whatever is above it.
boundaries: set[int] = set()
# The open blocks of each generator, by the id of its frame.
_generator_blocks: dict[int, list[Activation]] = {}
_Value = TypeVar("_Value")


class Activation(msgspec.Struct, eq=False):
    """One activation of a span. With no scope it stands for `origin`, or for no trace at all."""

    scope: Scope | None
    span: Span
    outer: Context
    origin: SpanRef | None = None
    # Lasts only while its span is open, as a plain thread's does.
    leased: bool = False
    # Its span was open when a generator was made under it, which is what counts for the generator.
    pinned: bool = False
    abandoned: bool = False
    # For a block in a generator: the id of its frame, the frame, and its thread and task.
    frame: int = 0
    held: FrameType | None = None
    strand: tuple[int, int] | None = None
    token: Any = None

    def context(self) -> Context:
        return Context({**self.outer, SPAN: self.span, ACTIVATION: self})

    def enter(self, caller: FrameType) -> None:
        """Become current. `caller` is the frame that holds the `with` statement."""
        code = caller.f_code
        if code.co_flags & GENERATOR or code.co_name in _ENTERING:
            self._watch(caller)
        inside = Context({**self.outer, SPAN: self.span, ACTIVATION: self})
        self.token = _variable.set(inside) if _variable else _attach(inside)

    def leave(self) -> None:
        innermost = (_variable.get() if _variable else get_current()).get(ACTIVATION) is self
        if self.frame:
            self._unwatch()
            if not innermost:  # What is current belongs to the consumer.
                self.token = None
                return
        try:
            # `detach` would log an error where `reset` raises.
            _variable.reset(self.token) if _variable else detach(self.token)
        except ValueError:
            innermost = False
        self.token = None
        if not innermost:
            self.abandoned = True
        elif not self.frame:
            # Nobody will look past it, and turns that each start the next would form a chain.
            self.outer = EMPTY

    def _unwatch(self) -> None:
        self.abandoned, self.held = True, None
        blocks = _generator_blocks[self.frame]
        blocks.remove(self)
        if not blocks:
            del _generator_blocks[self.frame]

    def _watch(self, caller: FrameType) -> None:
        frame: FrameType | None = caller
        while frame is not None and _enters_for_caller(frame):
            frame = frame.f_back
        if frame is not None and frame.f_code.co_flags & GENERATOR:
            self.frame, self.strand = id(frame), _strand()
            # Holding the frame keeps its id from being used again. On 3.10 it would also keep an
            # abandoned generator alive, so there it is held only if the block can outlive it.
            if sys.version_info >= (3, 11) or not (frame is caller and _is_at_with(frame)):
                self.held = frame
            _generator_blocks.setdefault(self.frame, []).append(self)

    def _is_over(self, running: list[Activation]) -> bool:
        if self.abandoned:
            return True
        if self.leased:
            return self.scope is not None and self.scope._has_ended()
        # A task that the generator started keeps its block while the generator is paused.
        return (
            self.frame != 0
            and all(activation.frame != self.frame for activation in running)
            and self.strand == _strand()
        )


def _attach(context: Context) -> object:
    global _variable
    token = attach(context)
    # OTEL_PYTHON_CONTEXT may name a runtime with tokens of its own.
    _variable = token.var if type(token) is Token else None
    return token


def activation_of(context: Context) -> Activation | None:
    return cast("Activation | None", context.get(ACTIVATION))


def current() -> Context:
    """The context that the calling code should see."""
    context: Context = _variable.get(EMPTY) if _variable else get_current()
    activation: Any = context.get(ACTIVATION)
    if not _generator_blocks and (
        activation is None or not (activation.abandoned or activation.leased)
    ):
        return context
    running = _running_blocks() if _generator_blocks else []
    while activation is not None and activation._is_over(running):
        span = context.get(SPAN)
        span = activation.outer.get(SPAN) if span is activation.span else span
        activation = activation.outer.get(ACTIVATION)
        context = Context({**context, SPAN: span, ACTIVATION: activation})
    if running:
        while activation is not None and activation is not running[0]:
            activation = activation.outer.get(ACTIVATION)
        if activation is None:  # The generator was resumed from outside its own block.
            return running[0].context()
    return context


def current_scope() -> Scope | None:
    activation = activation_of(current())
    return activation.scope if activation else None


def scope_around(parent_context: Context | None) -> Scope | None:
    """Our nearest span around one that another library is starting in `parent_context`."""
    activation = activation_of(get_current() if parent_context is None else parent_context)
    return activation.scope if activation else None


def snapshot(*, pin: bool = False) -> Context:
    """The current context, in a form that holds good later and on any thread."""
    context = current()
    activation = activation_of(context)
    if activation is None or activation.scope is None:
        return context
    pinned = pin and (activation.pinned or not activation.scope._has_ended())
    return Context(
        {**context, ACTIVATION: Activation(activation.scope, activation.span, EMPTY, pinned=pinned)}
    )


def _running_blocks() -> list[Activation]:
    """The innermost open block of each generator on the stack, nearest first."""
    running: list[Activation] = []
    if len(_generator_blocks) <= _FEW:
        # A paused generator's frame has no caller.
        frames = [block.held for blocks in list(_generator_blocks.values()) for block in blocks[:1]]
        if all(frame is not None and frame.f_back is None for frame in frames):
            return running
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and id(frame.f_code) not in boundaries:
        if blocks := _generator_blocks.get(id(frame)):
            running.append(blocks[-1])
        frame = frame.f_back
    return running


def _enters_for_caller(frame: FrameType) -> bool:
    driver = frame.f_back
    if driver is None or not frame.f_code.co_flags & GENERATOR:
        return frame.f_code.co_name in _ENTERING
    package = str(driver.f_globals.get("__package__")).lstrip("_")
    return driver.f_code.co_name in _ENTERING or package in _TEST_RUNNERS


def _is_at_with(frame: FrameType) -> bool:
    """On 3.10: whether it is entering a `with` block, and not calling `__enter__` by hand."""
    return opcode.opname[frame.f_code.co_code[frame.f_lasti]] == "SETUP_WITH"


def _strand() -> tuple[int, int]:
    """The calling thread and task."""
    try:
        task = sys.modules["asyncio"].current_task()
    except (KeyError, AttributeError, RuntimeError):
        task = None
    return threading.get_ident(), id(task)


class Block(Generic[_Value]):
    """For `with` or `async with`, which give its value."""

    def __init__(
        self, value: _Value, activate: Callable[[Context], Activation | DisabledTurn | None]
    ) -> None:
        self._value, self._activate = value, activate
        self._activations: list[Activation | DisabledTurn] = []

    def __enter__(self) -> _Value:
        if activation := self._activate(current()):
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
