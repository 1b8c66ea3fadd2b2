"""Writes other libraries' spans to the journal, under the same privacy rules as our own."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, astuple, replace
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult

from agent_otel import conventions as names
from agent_otel.journal import records
from agent_otel.privacy import classify
from agent_otel.record import clock, context, runtime
from agent_otel.record.guard import report
from agent_otel.record.propagation import carriers
from agent_otel.record.runtime import Recorder
from agent_otel.record.usage import counting
from agent_otel.semantics import dialects
from agent_otel.semantics.calls import Call, same_calls
from agent_otel.semantics.coerce import identifier
from agent_otel.semantics.usage import NO_USAGE, usage_attributes

if TYPE_CHECKING:
    from agent_otel.record.kinds.model_calls import Model

_LEAVES_THE_PROCESS = (trace.SpanKind.CLIENT, trace.SpanKind.PRODUCER)


def sdk_provider() -> TracerProvider:
    settings = runtime.recorder().settings
    provider = TracerProvider(
        sampler=_SameSampler(),
        id_generator=_UnseededIds(),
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


class OtherSpan:
    """Another library's open span, with what counting needs of one of ours."""

    _MAY_BE_A_CALL = True

    def __init__(self, span: Span, recorder: Recorder, parent_context: Context | None) -> None:
        self.span, self.recorder = span, recorder
        self.span_id = trace.format_span_id(span.context.span_id)
        self.parent_id = trace.format_span_id(span.parent.span_id) if span.parent else None
        self.parent = counting.other_spans.get(self.parent_id)
        # Our nearest span around it.
        scope = context.scope_around(parent_context)
        in_trace = scope and scope.trace_id == trace.format_trace_id(span.context.trace_id)
        self.scope = scope if in_trace else None
        # The SDK reads the wall clock, which may be set while the span or its turn is open.
        self.offset = self.scope._turn.offset if self.scope else clock.offset()
        self.skew = clock.skew(self.offset)
        self._KIND = _read(span, self.span_id)[0]
        self._totals: list[Any] | None = None
        self._calls: dict[Call, None] | None = None
        self._call: Call | None = None

    def will_report(self, model: Model, call: Call) -> bool:
        """Whether this span, once it ends, is likely to hold the usage of one of ours."""
        attributes = self.span.attributes or {}
        kind, theirs = _read(self.span, self.span_id)
        if kind != "model" and names.REQUEST_MODEL not in attributes:
            return False
        encloses = self in counting.enclosing(model._record.parent_id, model._parent)
        if theirs.ids or theirs.usage != NO_USAGE:
            return bool(same_calls(call, [theirs] * (encloses or self.scope is model), [theirs]))
        # The span of a stream that was made before our block says nothing until it closes.
        ours = model._record.attributes
        asked = (ours.get(names.REQUEST_MODEL), ours.get(names.RESPONSE_MODEL))
        same_model = attributes.get(names.REQUEST_MODEL, "") in asked
        return self.scope is model or (same_model and (encloses or names.REQUEST_STREAM in ours))

    def count(self, record: records.Span, span: ReadableSpan, *, hosted: bool) -> None:
        kind, call = _read(span, self.span_id)
        if hosted and names.COST not in record.attributes:
            # Our own span may be the only one to send the cost under our name.
            call.usage = replace(call.usage, cost_usd=None)
        observed, scope = call.usage, self.scope
        if scope is None and self._totals is None:
            counting.reported_outside.extend(call.ids if observed != NO_USAGE else ())
        elif kind == "model" or observed != NO_USAGE:
            around = counting.enclosing(self.parent_id, scope)
            same: list[Call] = []
            if kind == "model":
                by_id = scope._turn.calls if scope else {}
                adds, same = counting.count_call(self, call, around, by_id)
            else:
                adds = counting.count_total(self, observed, around)
            duplicates = [each.span_id for each in same]
            record.counted = records.Counted(astuple(adds), duplicates, kind == "model")
            if adds == observed:
                record.attributes |= usage_attributes(adds)
            elif not any(each.exported_elsewhere for each in same):
                counting.restate(record, observed, adds, dialects.USAGE_KEYS)


class JournalProcessor(SpanProcessor):
    """A `hosted` one sees the spans of the host's provider, and keeps only those with usage."""

    def __init__(self, *, hosted: bool) -> None:
        self._hosted = hosted

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        try:
            recorder = runtime.recorder()
            if recorder.enabled and not (self._hosted and names.KIND in (span.attributes or {})):
                other = OtherSpan(span, recorder, parent_context)
                counting.other_spans[other.span_id] = other
                if other.scope is not None:
                    other.scope._turn.other_spans[other] = None
                if not self._hosted:
                    recorder.sink.write(_start(span, other))
        except Exception as error:
            report("another library's span", error)

    def on_end(self, span: ReadableSpan) -> None:
        try:
            other = counting.other_spans.pop(trace.format_span_id(span.context.span_id), None)
            if other is None or other.recorder.inherited:
                return
            scope, sink, hosted = other.scope, other.recorder.sink, self._hosted
            if scope is not None:
                del scope._turn.other_spans[other]
            if hosted and not any(key.startswith("gen_ai.usage.") for key in span.attributes or ()):
                return
            record = _finished(span, other)
            other.count(record, span, hosted=hosted)
            if not hosted:
                sink.write(record)
                is_root = span.parent is None or span.parent.is_remote
                if is_root and span.kind not in _LEAVES_THE_PROCESS:
                    sink.turn_ended()  # A request's span ends after the turn that it holds.
            elif scope is not None:
                record.hosted, record.attributes[names.ANCESTOR_ID] = True, scope.span_id
                sink.write(record)
        except Exception as error:
            report("another library's span", error)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        recorder = runtime.recorder()
        return self._hosted or not recorder.enabled or recorder.sink.flush(timeout_millis / 1000)


def _read(span: ReadableSpan, span_id: str) -> tuple[str, Call]:
    """Its kind, and the call that it reports so far if it is one."""
    attributes = dict(span.attributes or {})
    keys = dialects.keys_among(tuple(attributes))
    usage = dialects.usage_in(attributes, keys.usage) or NO_USAGE
    response_id = identifier(attributes.get(names.RESPONSE_ID))
    call = Call(span_id, usage, [response_id] if response_id else (), span.instrumentation_scope)
    return dialects.kind_of(span.name, attributes, keys), call


def _start(span: ReadableSpan, other: OtherSpan) -> records.Start:
    ids, recorder = carriers.of_span_context(span.context), other.recorder
    assert ids is not None
    turn = other.scope._turn if other.scope else None
    classifier, scope = recorder.classifier, span.instrumentation_scope
    attributes, content = classifier.split(span.attributes)
    given = recorder.clean.name(span.name)
    if (name := classifier.name(given, attributes=attributes)) is None:
        content[classify.SPAN_NAME] = span.name
        name = dialects.name_for(_read(span, "")[0], given, attributes)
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
        owner=turn.owner_under(recorder) if turn else None,
        scope=classifier.scope(str(scope.name), str(scope.version or "")) if scope else ("", ""),
        links=links,
        content=classifier.kept(content) or None,
    )


def _finished(span: ReadableSpan, other: OtherSpan) -> records.Span:
    classifier, skew = other.recorder.classifier, clock.skew(other.offset)
    record = records.Span(
        **asdict(_start(span, other)),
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
