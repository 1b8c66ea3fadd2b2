"""Finds the parent of a new span: `parent=`, else the current span, else `TRACEPARENT`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace
from opentelemetry.context import Context

from agent_otel import conventions as names
from agent_otel.journal.records import FLAG_SAMPLED
from agent_otel.record.attributes import SpanData
from agent_otel.record.context import ACTIVATION, SPAN
from agent_otel.record.guard import wrong
from agent_otel.record.propagation import carriers
from agent_otel.record.propagation.carriers import SpanRef

if TYPE_CHECKING:
    from agent_otel.record.runtime import Recorder
    from agent_otel.record.scope import Scope

    # Our nearest enclosing span, and the parent itself, which may be another library's span.
    Parentage = tuple[Scope | None, SpanRef | None]


def named(parent: object, recorder: Recorder) -> Parentage | None:
    """The parent that `parent=` names, as a handle or a carrier. None if it names none."""
    if isinstance(parent, SpanData):
        if parent._ref is not None:
            return cast("Scope", parent), parent._ref
        wrong("parent", "a handle that has started")
    elif parent:  # An empty carrier is no mistake, nor is `current()` outside any span.
        try:
            origin = carriers.of_carrier(parent)
        except TypeError:
            wrong("parent", "a handle or a carrier")
            return None
        if origin is not None:
            # Through a queue within this process, the parent is still one of ours.
            scope = recorder.open_scope(origin.span_id)
            return (scope, scope._ref) if scope else (None, origin)
    return None


def ambient(context: Context, *, live_only: bool = False) -> Parentage:
    """The parent that `context` implies. With `live_only`, a span that has ended is none."""
    activation: Any = context.get(ACTIVATION)
    span: Any = context.get(SPAN)
    scope: Scope | None = activation.scope if activation is not None else None
    if scope is not None and live_only and scope._has_ended() and not activation.pinned:
        scope = None
    if activation is not None and span is activation.span:
        if activation.scope is None:
            return None, activation.origin
        if scope is not None:
            return scope, scope._ref
    elif span is not None and (origin := carriers.of_span_context(span.get_span_context())):
        if scope is not None and scope._record.trace_id == origin.trace_id:
            # Another library may have made our own span current again.
            return scope, scope._ref if origin.span_id == scope.span_id else origin
        # A local span that was sampled records until it ends.
        ended = not origin.remote and origin.flags & FLAG_SAMPLED and not span.is_recording()
        if not (live_only and ended):
            inherited = (activation.origin if activation else None) or carriers.of_environment()
            if inherited is not None and inherited.trace_id == origin.trace_id:
                origin.prompt_id, origin.session_id = inherited.prompt_id, inherited.session_id
            return None, origin
    return None, carriers.of_environment()


def baggage(parent: object, context: Context) -> carriers.Baggage:
    """What `parent=` adds to the baggage of `context`, or else what the environment adds."""
    if parent:
        return carriers.baggage_of(parent)
    inherited = {} if context.get(ACTIVATION) else carriers.baggage_of(None)
    return inherited and {**inherited, **carriers.baggage_in(context)}


def outgoing(context: Context) -> SpanRef | None:
    """The parent for work that is about to leave this process."""
    scope, origin = ambient(context)
    return leaving(scope, origin) if scope is not None and origin is not None else origin


def leaving(scope: Scope, origin: SpanRef) -> SpanRef:
    """Give `origin`, which is `scope` or lies within it, the ids that another process needs."""
    scope._share()
    turn = scope._turn
    # Some programs ignore a `traceparent` that has the random-id flag, which a host's SDK sets.
    # So it goes out only if it came in, and then W3C requires it.
    flags = origin.flags if turn.remote else origin.flags & FLAG_SAMPLED
    prompt_id, session_id = turn.identity[names.PROMPT_ID], turn.identity.get(names.SESSION_ID)
    return replace(origin, flags=flags, prompt_id=prompt_id, session_id=session_id)
