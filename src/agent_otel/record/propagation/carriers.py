"""A span's context as text, for queues, requests and child processes, and back again.

The propagators that `OTEL_PROPAGATORS` or the host chose write and read it. The prompt and session
ids travel in keys of their own. In baggage, HTTP instrumentation would send them to every third
party that the harness calls.
"""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

import msgspec
from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.context import Context

from agent_otel import conventions as names
from agent_otel.notices import say_once

if TYPE_CHECKING:
    from opentelemetry.propagators.textmap import TextMapPropagator

TRACEPARENT = "traceparent"
TRACESTATE = "tracestate"
PROMPT_ID = "agent-otel-prompt-id"
SESSION_ID = "agent-otel-session-id"

ID_VARIABLES = (names.ENV_PROMPT_ID, names.ENV_SESSION_ID)
TRACE_VARIABLES = (names.ENV_TRACEPARENT, names.ENV_TRACESTATE)
# Sampled, and random trace id. W3C has us clear the others.
_KNOWN_FLAGS = 3
# Level 2's grammar. OpenTelemetry's own reader knows level 1's, and drops a state that is newer.
_MEMBER = r"([a-z0-9][a-z0-9_*/@-]{0,255})=([\x20-\x2b\x2d-\x3c\x3e-\x7e]{1,256})"
_MOST_MEMBERS = 32

Baggage = Mapping[str, object]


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

    def carrier(self, context: Context) -> dict[str, str]:
        """With the baggage of `context`. They are safe as HTTP headers and in MCP's `_meta`."""
        fields = self._injected(_chosen(), context)
        return fields and fields | self._ids()

    def w3c_carrier(self) -> dict[str, str]:
        """For storing, since it reads the same whatever the propagators are by then."""
        return self._injected(_w3c(), Context()) | self._ids()

    def variables(self, context: Context) -> dict[str, str]:
        """A child always gets `TRACEPARENT`, unless there are no propagators at all."""
        if not (fields := self._injected(chosen := _chosen(), context)):
            return {}
        if TRACEPARENT not in chosen.fields:
            fields |= self._injected(_w3c(), Context())
        found = {_variable(field): value for field, value in fields.items()}
        found |= zip(ID_VARIABLES, (self.prompt_id or "", self.session_id or ""), strict=True)
        return {key: value.replace("\0", "") for key, value in found.items() if value}

    def _ids(self) -> dict[str, str]:
        ids = {PROMPT_ID: self.prompt_id, SESSION_ID: self.session_id}
        return {key: quote(value) for key, value in ids.items() if value}

    def _injected(self, propagator: TextMapPropagator, context: Context) -> dict[str, str]:
        fields: dict[str, str] = {}
        span = trace.NonRecordingSpan(replace(self, trace_state="").span_context())
        propagator.inject(fields, trace.set_span_in_context(span, context))
        if self.trace_state and TRACEPARENT in fields:
            fields[TRACESTATE] = self.trace_state
        return fields


def context_variables() -> set[str]:
    """The variables that hold a trace's context."""
    return {*TRACE_VARIABLES, *map(_variable, _chosen().fields)}


def of_span_context(span: trace.SpanContext) -> SpanRef | None:
    if not span.is_valid:
        return None
    return SpanRef(
        trace.format_trace_id(span.trace_id),
        trace.format_span_id(span.span_id),
        span.trace_flags & _KNOWN_FLAGS,
        span.trace_state.to_header() if span.trace_state else "",
        span.is_remote,
    )


def of_environment() -> SpanRef | None:
    if not (os.environ.get(names.ENV_TRACEPARENT) or _has_own_choice()):
        return None
    headers, chosen = _inherited(), _for_environment()
    origin = _parse(headers, chosen) or (_parse(headers, _w3c()) if chosen.fields else None)
    if origin is not None:
        origin.prompt_id, origin.session_id = (
            os.environ.get(name) or None for name in ID_VARIABLES
        )
    return origin


def of_carrier(carrier: Any) -> SpanRef | None:
    """Read headers, an environment, MCP's `_meta` or a bare `traceparent`. None if it has none."""
    if isinstance(carrier, SpanRef):
        return carrier
    if isinstance(carrier, str):
        return of_w3c_carrier({TRACEPARENT: carrier})
    if isinstance(carrier, Context):
        carrier = trace.get_current_span(carrier)
    if isinstance(carrier, trace.Span):
        carrier = carrier.get_span_context()
    if isinstance(carrier, trace.SpanContext):
        return of_span_context(carrier)
    if (pairs := _pairs(carrier)) is None:
        raise TypeError("not a carrier")
    return _parse(_Headers(pairs), _chosen())


def of_w3c_carrier(carrier: Mapping[str, str]) -> SpanRef | None:
    return _parse(_Headers(carrier.items()), _w3c())


def baggage_in(context: Context) -> Baggage:
    baggage = sys.modules.get("opentelemetry.baggage")  # Until it is loaded, nobody has set any.
    return dict(baggage.get_all(context)) if baggage else {}


def baggage_of(carrier: Any) -> Baggage:
    """What a carrier brings, or with None, what this process was started with."""
    if isinstance(carrier, Context):
        return baggage_in(carrier)
    if carrier is None:
        headers = _inherited() if os.environ.get(names.ENV_BAGGAGE) else None
    else:
        headers = _Headers(pairs) if (pairs := _pairs(carrier)) else None
    propagator = _for_environment if carrier is None else _chosen
    return baggage_in(headers.extracted(propagator())) if headers else {}


def with_baggage(context: Context, entries: Baggage) -> Context:
    if entries:
        from opentelemetry.baggage import set_baggage

        for name, value in entries.items():
            context = set_baggage(name, value, context)
    return context


class _Headers:
    """Fields under names of any case or spelling. It is also the propagators' `Getter`."""

    def __init__(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        self._lines: dict[str, list[str]] = {}
        for key, given in pairs:
            for value in given if isinstance(given, list | tuple) else [given]:
                if isinstance(key, str | bytes) and isinstance(value, str | bytes):
                    self._lines.setdefault(_field(key), []).append(os.fsdecode(value).strip())

    def get(self, carrier: object, key: str) -> list[str] | None:
        return [text] if key != TRACESTATE and (text := self.text(key)) else None

    def text(self, key: str) -> str:
        """Lines that repeat are one list. Two different `traceparent` lines are then none."""
        return ",".join(dict.fromkeys(filter(None, self._lines.get(_field(key), ()))))

    def keys(self, carrier: object) -> list[str]:
        return list(self._lines)

    def extracted(self, propagator: Any) -> Context:
        context: Context = propagator.extract(self, Context(), self)
        return context


def _pairs(carrier: Any) -> list[tuple[Any, Any]] | None:
    if hasattr(type(carrier), "model_extra"):  # Pydantic keeps `_meta`'s free keys there.
        carrier = carrier.model_extra or {}
    if isinstance(carrier, Mapping) or hasattr(type(carrier), "items"):
        return list(carrier.items())
    # ASGI, Kafka and gRPC give their headers so.
    is_list = isinstance(carrier, list | tuple)
    fits = is_list and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in carrier)
    return list(carrier) if fits else None


def _inherited() -> _Headers:
    return _Headers((name, os.environ.get(name)) for name in context_variables())


def _field(name: str | bytes) -> str:
    return os.fsdecode(name).lower().replace("_", "-")


def _variable(field: str) -> str:
    return field.upper().replace("-", "_")


def _parse(headers: _Headers, propagator: TextMapPropagator) -> SpanRef | None:
    span = trace.get_current_span(headers.extracted(propagator))
    if (origin := of_span_context(span.get_span_context())) is not None:
        origin.prompt_id = unquote(headers.text(PROMPT_ID)) or None
        origin.session_id = unquote(headers.text(SESSION_ID)) or None
        if TRACESTATE in propagator.fields and origin.trace_id in headers.text(TRACEPARENT):
            origin.trace_state = _trace_state(headers.text(TRACESTATE))
    return origin


def _trace_state(header: str) -> str:
    """The first member for each key, or nothing if any is malformed."""
    members: dict[str, str] = {}
    for member in filter(None, (part.strip(" \t") for part in header.split(","))):
        if not (match := re.fullmatch(_MEMBER, member)):
            return ""
        members.setdefault(match[1], member)
    return ",".join(members.values()) if len(members) <= _MOST_MEMBERS else ""


def _chosen() -> TextMapPropagator:
    """OpenTelemetry's global one is slow to load, so it is asked only if it may not be W3C's."""
    if "opentelemetry.propagate" in sys.modules or _has_own_choice():
        return _global_getter()()
    return _w3c()


def _for_environment() -> TextMapPropagator:
    """A host may distrust what requests bring, as Logfire does. Our own parent is no request."""
    return _chosen() if _has_own_choice() else _w3c()


@functools.cache
def _has_own_choice() -> bool:
    """OpenTelemetry reads it only once too."""
    return bool(os.environ.get(names.ENV_PROPAGATORS))


@functools.cache
def _global_getter() -> Callable[[], TextMapPropagator]:
    try:
        from opentelemetry.propagate import get_global_textmap
    except Exception:
        say_once(f"{names.ENV_PROPAGATORS} is ignored: it names one that is not installed.")
        return _w3c
    return get_global_textmap


@functools.cache
def _w3c() -> TextMapPropagator:
    from opentelemetry.baggage.propagation import W3CBaggagePropagator
    from opentelemetry.propagators.composite import CompositePropagator
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return CompositePropagator([TraceContextTextMapPropagator(), W3CBaggagePropagator()])
