"""Sends our spans through the host's own tracer provider, if it has set one.

Logfire's and Datadog's providers are not SDK subclasses, so nothing here asks for more than the
API's `Tracer` and `Span`.
"""

from __future__ import annotations

import contextlib
import threading
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context

from agent_otel.journal import records
from agent_otel.record import attributes
from agent_otel.record.guard import report
from agent_otel.record.propagation import carriers
from agent_otel.record.propagation.carriers import SpanRef

if TYPE_CHECKING:
    from agent_otel.record.scope import Scope
    from agent_otel.settings.options import Settings

# The host's limit would drop our late attributes, so the harness's own mostly wait for the end.
_ATTRIBUTES_AT_START = 48
# Time for a provider with nothing to send to say so.
_SHORTEST_FLUSH = 0.05

# The provider that `configure()` installed, which is no host's.
own_provider: trace.TracerProvider | None = None
# Ours, from the host's provider, once that has been found.
tracer: trace.Tracer | None = None


def provider() -> trace.TracerProvider | None:
    """The host's own provider, if it has set one."""
    found = trace.get_tracer_provider()
    absent = type(found) in (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
    return None if absent or found is own_provider else found


def start(
    tracer: trace.Tracer, scope: Scope, origin: SpanRef, ambient: Context
) -> trace.Span | None:
    """Start the host's span and give its ids to the record. None if the host made no span."""
    record = scope._record
    try:
        span = tracer.start_span(
            record.name,
            trace.set_span_in_context(_parent_span(scope, origin, ambient), ambient),
            trace.SpanKind(record.kind - 1),
            scope._with_extra(_ATTRIBUTES_AT_START),
            [trace.Link(_target(link), link.attributes) for link in record.links],
            record.start,
        )
    except Exception as error:
        report("a span through the host's provider", error)
        return None
    made = carriers.of_span_context(span.get_span_context())
    if made is None or made.span_id == record.parent_id:
        return None
    record.trace_id, record.span_id = made.trace_id, made.span_id
    record.flags, record.trace_state, record.hosted = made.flags, made.trace_state, True
    scope._links_given = len(record.links)
    return span


def finish(span: trace.Span, record: records.Span, links_given: int, settings: Settings) -> None:
    if not span.is_recording():
        return
    if getattr(span, "name", None) != record.name:
        span.update_name(record.name)
    span.set_attributes(record.attributes)
    if record.content:
        span.set_attributes(settings.content.sent(record.content))
    # Past its limit the SDK evicts the oldest events, so the essential ones go last.
    crowded = len(record.events) > settings.event_count_limit
    for event in sorted(record.events, key=attributes.is_essential) if crowded else record.events:
        span.add_event(event.name, event.attributes, event.time)
    for link in record.links[links_given:]:
        span.add_link(_target(link), link.attributes)
    if record.status == records.STATUS_ERROR:
        span.set_status(trace.StatusCode.ERROR)
    span.end(record.end)


def flush(timeout: float) -> bool:
    """Flush the host's provider. Its answer is all that we can know about its delivery."""
    force_flush: Any = getattr(provider(), "force_flush", None)
    if force_flush is None:
        return True
    answers: list[object] = []

    def ask() -> None:
        with contextlib.suppress(Exception):
            answers.append(force_flush(int(timeout * 1000)))

    # The SDK's batch processor ignores its timeout, so it is waited for from outside.
    asking = threading.Thread(target=ask, name="agent-otel-host-flush", daemon=True)
    try:
        asking.start()
    except RuntimeError:  # The interpreter is shutting down, when the host's own hook flushes.
        return False
    asking.join(min(max(timeout, _SHORTEST_FLUSH), threading.TIMEOUT_MAX))
    return bool(answers) and answers[0] is not False


def _parent_span(scope: Scope, origin: SpanRef, ambient: Context) -> trace.Span:
    if not origin.span_id:
        return trace.INVALID_SPAN
    for span in (scope._parent and scope._parent._span, trace.get_current_span(ambient)):
        if span and span.get_span_context().span_id == int(origin.span_id, 16):
            return span
    return trace.NonRecordingSpan(origin.span_context())


def _target(link: records.Link) -> trace.SpanContext:
    return SpanRef(link.trace_id, link.span_id, records.FLAG_SAMPLED, "").span_context()
