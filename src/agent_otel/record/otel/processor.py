"""Writes other libraries' spans to the journal, under the same privacy rules as our own."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from msgspec.structs import asdict
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult

from agent_otel import conventions as names
from agent_otel.journal import records
from agent_otel.privacy import classify
from agent_otel.record import context, runtime, shadows
from agent_otel.record.guard import report
from agent_otel.record.propagation import carriers
from agent_otel.record.runtime import Recorder

_LEAVES_THE_PROCESS = (trace.SpanKind.CLIENT, trace.SpanKind.PRODUCER)


def sdk_provider() -> TracerProvider:
    limits = runtime.recorder().settings.limits
    provider = TracerProvider(
        sampler=_SameSampler(),
        id_generator=_UnseededIds(),
        shutdown_on_exit=False,
        # Given in full, since the SDK raises on a malformed limit in the environment.
        span_limits=SpanLimits(
            max_attributes=limits.attributes,
            max_events=limits.events,
            max_links=limits.links,
            max_span_attributes=limits.attributes,
            max_event_attributes=limits.attributes,
            max_link_attributes=limits.attributes,
            max_attribute_length=SpanLimits.UNSET,
            max_span_attribute_length=SpanLimits.UNSET,
        ),
    )
    provider.add_span_processor(_JournalProcessor())
    shadows.watch(provider)
    return provider


class _UnseededIds(IdGenerator):
    """The SDK's ids come from `random`, so they repeat in a host that seeds it."""

    def generate_span_id(self) -> int:
        return int.from_bytes(os.urandom(8), "big") or 1

    def generate_trace_id(self) -> int:
        return int.from_bytes(os.urandom(16), "big") or 1


class _SameSampler(Sampler):
    """Decides as we do. An unsampled span is still recorded, as it may hold the token counts."""

    def should_sample(
        self,
        parent_context: Context | None,
        trace_id: int,
        name: str,
        kind: Any = None,
        attributes: Any = None,
        links: Any = None,
        trace_state: Any = None,
    ) -> SamplingResult:
        recorder = runtime.recorder()
        if not recorder.enabled:
            return SamplingResult(Decision.DROP)
        parent = trace.get_current_span(parent_context).get_span_context()
        sampled = parent.trace_flags.sampled
        if parent.is_remote or not parent.is_valid:
            followed = sampled if parent.is_valid else None
            sampled = recorder.sample(trace.format_trace_id(trace_id), followed)
        decision = Decision.RECORD_AND_SAMPLE if sampled else Decision.RECORD_ONLY
        return SamplingResult(decision, attributes, parent.trace_state)

    def get_description(self) -> str:
        return names.SCOPE_NAME


class _JournalProcessor(SpanProcessor):
    def __init__(self) -> None:
        # For each open span, the recorder that has its start, and its turn's ids and owner.
        self._open: dict[int, tuple[Recorder, dict[str, Any], str | None]] = {}

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        try:
            recorder = runtime.recorder()
            scope = context.scope_around(parent_context)
            ids = span.get_span_context()
            identity, owner = {}, None
            if scope is not None and scope.trace_id == trace.format_trace_id(ids.trace_id):
                identity = scope._turn.identity
                owner = scope._turn.owner_under(recorder)
            self._open[ids.span_id] = (recorder, identity, owner)
            recorder.sink.write(_start(span, recorder, identity, owner))
        except Exception as error:
            report("another library's span", error)

    def on_end(self, span: ReadableSpan) -> None:
        try:
            opened = self._open.pop(span.context.span_id, None)
            if opened is not None and not opened[0].inherited:
                sink = opened[0].sink
                sink.write(_finished(span, *opened))
                is_root = span.parent is None or span.parent.is_remote
                if is_root and span.kind not in _LEAVES_THE_PROCESS:
                    sink.turn_ended()  # A request's span ends after the turn that it holds.
        except Exception as error:
            report("another library's span", error)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        recorder = runtime.recorder()
        return not recorder.enabled or recorder.sink.flush(timeout_millis / 1000)


def _start(
    span: ReadableSpan, recorder: Recorder, identity: dict[str, Any], owner: str | None
) -> records.Start:
    ids = carriers.of_span_context(span.context)
    assert ids is not None
    clean, scope = recorder.clean, span.instrumentation_scope
    content: dict[str, Any] = {}
    attributes = _structure(span.attributes, recorder, content)
    links = [
        records.Link(to.trace_id, to.span_id, _structure(link.attributes, recorder, {}))
        for link in span.links
        if (to := carriers.of_span_context(link.context))
    ]
    return records.Start(
        ids.trace_id,
        ids.span_id,
        trace.format_span_id(span.parent.span_id) if span.parent else None,
        classify.name(clean.name(span.name), clean),
        int(span.start_time or 0),
        {**identity, **attributes},
        span.kind.value + 1,
        ids.flags,
        ids.trace_state,
        remote_parent=bool(span.parent and span.parent.is_remote),
        owner=owner,
        scope=(clean.name(scope.name), clean.name(scope.version or "")) if scope else ("", ""),
        links=links,
        content=content or None,
    )


def _finished(
    span: ReadableSpan, recorder: Recorder, identity: dict[str, Any], owner: str | None
) -> records.Span:
    record = records.Span(
        **asdict(_start(span, recorder, identity, owner)),
        end=int(span.end_time or 0),
        status=span.status.status_code.value,
        shared=span.kind in _LEAVES_THE_PROCESS and names.OPERATION not in (span.attributes or {}),
        dropped_attributes=span.dropped_attributes,
        dropped_events=span.dropped_events,
        dropped_links=span.dropped_links,
    )
    content = record.content or {}
    for event in span.events:
        details = _structure(event.attributes, recorder, content)
        name = classify.name(recorder.clean.name(event.name), recorder.clean)
        record.events.append(records.Event(name, int(event.timestamp), details))
    if span.status.description and recorder.captures_all:
        content[classify.STATUS_MESSAGE] = recorder.clean.content(span.status.description)
    record.content = content or None
    return record


def _structure(
    attributes: Mapping[str, Any] | None, recorder: Recorder, content: dict[str, Any]
) -> dict[str, Any]:
    """The attributes that are structure. The others go into `content`, if it is captured."""
    clean = recorder.clean
    structure, rest = classify.split_given(attributes, clean)
    if recorder.captures_all:
        content.update(classify.scrubbed(rest, clean))
    return structure
