"""A span's context as text, for queues, requests and child processes, and back again.

The prompt and session ids travel in keys of their own. In baggage, HTTP instrumentation would
send them to every third party that the harness calls.
"""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from opentelemetry import trace
from opentelemetry.context import Context

from agent_otel import conventions as names

TRACEPARENT = "traceparent"
TRACESTATE = "tracestate"
PROMPT_ID = "agent-otel-prompt-id"
SESSION_ID = "agent-otel-session-id"

ID_VARIABLES = (names.ENV_PROMPT_ID, names.ENV_SESSION_ID)
TRACE_VARIABLES = (names.ENV_TRACEPARENT, names.ENV_TRACESTATE)


class SpanRef(msgspec.Struct, gc=False):
    """The span that a new one hangs under."""

    trace_id: str
    span_id: str
    flags: int
    trace_state: str
    remote: bool = False
    prompt_id: str | None = None
    session_id: str | None = None

    def span_context(self) -> trace.SpanContext:
        state = trace.TraceState.from_header([self.trace_state]) if self.trace_state else None
        return trace.SpanContext(
            int(self.trace_id, 16),
            int(self.span_id, 16),
            self.remote,
            trace.TraceFlags(self.flags),
            state,
        )

    def traceparent(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-{self.flags:02x}"

    def carrier(self) -> dict[str, str]:
        """Keys and values that are safe as HTTP headers and in MCP's `_meta`."""
        pairs = {
            TRACEPARENT: self.traceparent(),
            TRACESTATE: self.trace_state,
            PROMPT_ID: quote(self.prompt_id or ""),
            SESSION_ID: quote(self.session_id or ""),
        }
        return {key: value for key, value in pairs.items() if value}

    def variables(self) -> dict[str, str]:
        values = (self.traceparent(), self.trace_state, self.prompt_id, self.session_id)
        pairs = zip((*TRACE_VARIABLES, *ID_VARIABLES), values, strict=True)
        return {key: value.replace("\0", "") for key, value in pairs if value}


def of_span_context(span: trace.SpanContext) -> SpanRef | None:
    if not span.is_valid:
        return None
    return SpanRef(
        trace.format_trace_id(span.trace_id),
        trace.format_span_id(span.span_id),
        int(span.trace_flags),
        span.trace_state.to_header() if span.trace_state else "",
        span.is_remote,
    )


def of_environment() -> SpanRef | None:
    if not (traceparent := os.environ.get(names.ENV_TRACEPARENT)):
        return None
    rest = (os.environ.get(name) for name in (names.ENV_TRACESTATE, *ID_VARIABLES))
    return _parse(traceparent, *rest)


def of_carrier(carrier: Any) -> SpanRef | None:
    """Read headers, an environment, MCP's `_meta` or a bare `traceparent`. None if it has none."""
    if isinstance(carrier, str):
        return _parse(carrier, None, None, None)
    if isinstance(carrier, Context):
        carrier = trace.get_current_span(carrier)
    if isinstance(carrier, trace.Span):
        carrier = carrier.get_span_context()
    if isinstance(carrier, trace.SpanContext):
        return of_span_context(carrier)
    if hasattr(type(carrier), "model_extra"):  # Pydantic keeps `_meta`'s free keys there.
        carrier = carrier.model_extra or {}
    if not isinstance(carrier, Mapping) and not hasattr(type(carrier), "items"):
        raise TypeError("not a carrier")
    pairs = {
        os.fsdecode(key).lower().replace("_", "-"): os.fsdecode(value)
        for key, value in carrier.items()
        if isinstance(key, str | bytes) and isinstance(value, str | bytes)
    }
    ids = (unquote(pairs.get(key, "")) for key in (PROMPT_ID, SESSION_ID))
    return _parse(pairs.get(TRACEPARENT, ""), pairs.get(TRACESTATE), *ids)


def _parse(traceparent: str, tracestate: str | None, *ids: str | None) -> SpanRef | None:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers = {TRACEPARENT: traceparent.strip(), TRACESTATE: tracestate or ""}
    context = TraceContextTextMapPropagator().extract(headers, Context())
    origin = of_span_context(trace.get_current_span(context).get_span_context())
    if origin is not None:
        origin.prompt_id, origin.session_id = (value or None for value in ids)
    return origin
