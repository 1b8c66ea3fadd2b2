"""Which span is current, kept in OpenTelemetry's own context.

Context variables alone give the wrong answer twice. A generator that yields inside a block
leaves that block current for its consumer, and a block that is left in another task or thread
stays current where it was entered. So each `Activation` of a span can be seen to be over,
and `current()` looks past those.
"""

from __future__ import annotations

import inspect
import sys
import threading
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, cast

import msgspec
from opentelemetry.context import Context, attach, create_key, detach, get_current
from opentelemetry.trace import INVALID_SPAN, Span, set_span_in_context

if TYPE_CHECKING:
    from agent_otel.record.propagation.carriers import SpanRef
    from agent_otel.record.scope import Scope

ACTIVATION = create_key("agent_otel.entry")
# Learning the key lets one copy of the context set both the span and its entry.
(SPAN,) = set_span_in_context(INVALID_SPAN, Context())
EMPTY = Context()

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
# Frames that enter a block for their caller. A generator that one of them drives, as with
# `@contextmanager` or a yield fixture, means its block to stay current when it yields.
_ENTERING = frozenset(
    {
        "__enter__",
        "__aenter__",
        "enter_context",
        "enter_async_context",
        "call_fixture_func",
        "_multicall",
    }
)

# Functions that run their callee in a context of its own, whatever is on the stack above them.
boundaries: set[CodeType] = set()
# The open blocks of each generator, by the id of its frame.
_generator_blocks: dict[int, list[Activation]] = {}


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
    frame: int = 0
    strand: tuple[int, int] | None = None
    token: Any = None

    def context(self) -> Context:
        return Context({**self.outer, SPAN: self.span, ACTIVATION: self})

    def enter(self, caller: FrameType) -> None:
        """Become current. `caller` is the frame that holds the `with` statement."""
        code = caller.f_code
        if code.co_flags & _GENERATOR or code.co_name in _ENTERING:
            self._watch(caller)
        self.token = attach(self.context())

    def leave(self) -> None:
        token, self.token = self.token, None
        innermost = get_current().get(ACTIVATION) is self
        if self.frame:
            self.abandoned = True
            blocks = _generator_blocks[self.frame]
            blocks.remove(self)
            if not blocks:
                del _generator_blocks[self.frame]
            if not innermost:  # What is current belongs to the consumer.
                return
        try:
            # `detach` would log an error where this raises.
            token.var.reset(token)
        except ValueError:
            self.abandoned = True
        except AttributeError:  # OTEL_PYTHON_CONTEXT names a runtime with tokens of its own.
            detach(token)
        else:
            if not innermost:
                self.abandoned = True
            elif not self.frame:
                # Nobody will look past it, and turns that each start the next would form a chain.
                self.outer = EMPTY

    def _watch(self, frame: FrameType | None) -> None:
        while frame is not None:
            if frame.f_code.co_name not in _ENTERING:
                if not frame.f_code.co_flags & _GENERATOR:
                    return
                if frame.f_back is None or frame.f_back.f_code.co_name not in _ENTERING:
                    self.frame, self.strand = id(frame), _strand()
                    _generator_blocks.setdefault(self.frame, []).append(self)
                    return
            frame = frame.f_back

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


def activation_of(context: Context) -> Activation | None:
    return cast("Activation | None", context.get(ACTIVATION))


def current() -> Context:
    """The context that the calling code should see."""
    context = get_current()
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
    running = []
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code not in boundaries:
        if blocks := _generator_blocks.get(id(frame)):
            running.append(blocks[-1])
        frame = frame.f_back
    return running


def _strand() -> tuple[int, int]:
    """The calling thread and task."""
    try:
        task = sys.modules["asyncio"].current_task()
    except (KeyError, AttributeError, RuntimeError):
        task = None
    return threading.get_ident(), id(task)
