"""Writes other libraries' spans to the journal, under the same privacy rules as our own."""

from __future__ import annotations

import os
import threading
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
from agent_otel.record import clock, runtime
from agent_otel.record.guard import report
from agent_otel.record.otel import host
from agent_otel.record.otel.other_spans import OtherSpan
from agent_otel.record.propagation import carriers
from agent_otel.record.propagation.carriers import SpanRef
from agent_otel.record.usage import counting
from agent_otel.semantics import dialects
from agent_otel.settings.options import Settings

_LEAVES_THE_PROCESS = (trace.SpanKind.CLIENT, trace.SpanKind.PRODUCER)


def sdk_provider() -> TracerProvider:
    settings = runtime.recorder().settings
    provider = TracerProvider(
        sampler=_SameSampler(),
        id_generator=_ids,
        shutdown_on_exit=False,
        # Given in full, since the SDK raises on a malformed limit in the environment.
        span_limits=SpanLimits(
            max_attributes=settings.attribute_count_limit,
            max_events=settings.event_count_limit,
            max_links=settings.link_count_limit,
            max_span_attributes=settings.attribute_count_limit,
            max_event_attributes=settings.attribute_count_limit,
            max_link_attributes=settings.attribute_count_limit,
            max_attribute_length=SpanLimits.UNSET,
            max_span_attribute_length=SpanLimits.UNSET,
        ),
    )
    provider.add_span_processor(JournalProcessor(hosted=False))
    return provider


class _Ids(IdGenerator, threading.local):
    """The SDK's ids come from `random`, so they repeat in a host that seeds it."""

    # The span of ours that is being shown to the host's processors.
    mirrored: records.Span | None = None

    def generate_span_id(self) -> int:
        return int(self.mirrored.span_id if self.mirrored else os.urandom(8).hex(), 16) or 1

    def generate_trace_id(self) -> int:
        return int(self.mirrored.trace_id if self.mirrored else os.urandom(16).hex(), 16) or 1


_ids = _Ids()


def mirror(tracer: trace.Tracer, record: records.Span, settings: Settings) -> None:
    """Show a span of ours, which has ended, to the processors that the host added to ours."""
    parent = SpanRef(record.trace_id, record.parent_id or "", record.flags, record.trace_state)
    above = (
        trace.NonRecordingSpan(parent.span_context()) if record.parent_id else trace.INVALID_SPAN
    )
    _ids.mirrored = record
    try:
        inside = trace.set_span_in_context(above)
        span = tracer.start_span(
            record.name, inside, trace.SpanKind(record.kind - 1), start_time=record.start
        )
    finally:
        _ids.mirrored = None
    host.finish(span, record, 0, settings)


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


class JournalProcessor(SpanProcessor):
    """A `hosted` one sees the spans of the host's provider, and keeps those of agents' work."""

    def __init__(self, *, hosted: bool) -> None:
        self._hosted = hosted

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        try:
            recorder, scope = runtime.recorder(), span.instrumentation_scope
            # Two threads may each have added a processor to the host's provider.
            if trace.format_span_id(span.context.span_id) in counting.other_spans:
                return
            if recorder.enabled and not (scope and scope.name == names.SCOPE_NAME):
                other = OtherSpan(span, recorder, parent_context)
                counting.other_spans[other.span_id] = other
                other.turn.other_spans[other] = None
                if not self._hosted or other.is_agent_work():
                    recorder.sink.write(_start(span, other, hosted=self._hosted))
        except Exception as error:
            report("another library's span", error)

    def on_end(self, span: ReadableSpan) -> None:
        try:
            other = counting.other_spans.pop(trace.format_span_id(span.context.span_id), None)
            if other is None or other.recorder.inherited:
                return
            del other.turn.other_spans[other]
            # Some libraries say what a span is only as it ends.
            if self._hosted and not other.is_agent_work() and other.read()[0] == "other":
                return
            record = _finished(span, other, hosted=self._hosted)
            other.settle(record, span)
            other.recorder.sink.write(record)
            is_root = span.parent is None or span.parent.is_remote
            if is_root and not self._hosted and span.kind not in _LEAVES_THE_PROCESS:
                other.recorder.sink.turn_ended()  # A request's span ends after the turn in it.
        except Exception as error:
            report("another library's span", error)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        recorder = runtime.recorder()
        return self._hosted or not recorder.enabled or recorder.sink.flush(timeout_millis / 1000)


def _start(span: ReadableSpan, other: OtherSpan, *, hosted: bool) -> records.Start:
    ids, recorder = carriers.of_span_context(span.context), other.recorder
    assert ids is not None
    turn = other.turn if other.is_named else None
    classifier, scope = recorder.classifier, span.instrumentation_scope
    attributes, content = classifier.split(span.attributes)
    given = recorder.clean.name(span.name)
    if (name := classifier.name(given, attributes=attributes)) is None:
        content[classify.SPAN_NAME] = span.name
        name = dialects.name_for(other.read()[0], given, attributes)
    if hosted and other.scope is not None:  # The spans in between may not have been seen.
        attributes[names.ANCESTOR_ID] = other.scope.span_id
    links = [
        records.Link(to.trace_id, to.span_id, classifier.split(link.attributes)[0])
        for link in span.links
        if (to := carriers.of_span_context(link.context))
    ]
    return records.Start(
        ids.trace_id,
        ids.span_id,
        other.parent_id,
        name,
        int(span.start_time or 0) + other.skew,
        {**turn.identity, **attributes} if turn else attributes,
        span.kind.value + 1,
        ids.flags,
        ids.trace_state,
        remote_parent=bool(span.parent and span.parent.is_remote),
        hosted=hosted,
        owner=turn.owner_under(recorder) if turn else None,
        scope=classifier.scope(str(scope.name), str(scope.version or "")) if scope else ("", ""),
        links=links,
        content=classifier.kept(content) or None,
    )


def _finished(span: ReadableSpan, other: OtherSpan, *, hosted: bool) -> records.Span:
    classifier, skew = other.recorder.classifier, clock.skew(other.turn.offset)
    record = records.Span(
        **asdict(_start(span, other, hosted=hosted)),
        end=int(span.end_time or 0) + skew,
        status=span.status.status_code.value,
        shared=span.kind in _LEAVES_THE_PROCESS and names.OPERATION not in (span.attributes or {}),
        dropped_attributes=span.dropped_attributes,
        dropped_events=span.dropped_events,
        dropped_links=span.dropped_links,
    )
    content: dict[str, Any] = {}
    for event in span.events:
        name, details, said = classifier.event(
            other.recorder.clean.name(event.name), event.attributes
        )
        record.events.append(records.Event(name, int(event.timestamp), details))
        content.update(said)
    if span.status.description:
        content[classify.STATUS_MESSAGE] = span.status.description
    record.content = (record.content or {}) | classifier.kept(content) or None
    return record
