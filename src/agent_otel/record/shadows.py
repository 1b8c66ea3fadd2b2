"""Notices another instrumentor's span for a model call that we are recording too.

Only one of the two may carry `gen_ai.usage.*`, or a backend that adds them up shows double.
Theirs cannot be changed, so ours gives way.
"""

from __future__ import annotations

from collections import deque

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import TracerProvider

from agent_otel import conventions as names
from agent_otel.record import context
from agent_otel.record.kinds import model_calls

_MAX_BENEATH = 32


class ShadowWatcher(SpanProcessor):
    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        call = context.scope_around(parent_context)
        if isinstance(call, model_calls.Model) and not _is_ours(span):
            if call._beneath is None:
                call._beneath = deque(maxlen=_MAX_BENEATH)
            call._beneath.append(span)

    def on_end(self, span: ReadableSpan) -> None:
        attributes = span.attributes or {}
        if (
            names.RESPONSE_ID in attributes
            and model_calls.has_usage(attributes)
            and not _is_ours(span)
        ):
            model_calls.reported_elsewhere.append(attributes[names.RESPONSE_ID])

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return True


def watch(provider: TracerProvider) -> None:
    """Watch the spans of `provider`, if it takes processors."""
    if add := getattr(provider, "add_span_processor", None):
        add(ShadowWatcher())


def _is_ours(span: ReadableSpan) -> bool:
    return names.KIND in (span.attributes or {})
