"""Another library's open span: its place in a turn, and what it adds to the turn's sums."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msgspec.structs import astuple, replace
from opentelemetry import trace
from opentelemetry.context import Context

from agent_otel import conventions as names
from agent_otel.journal import records
from agent_otel.record import clock, context, exceptions, runtime
from agent_otel.record.otel import host
from agent_otel.record.propagation import carriers, stdlib
from agent_otel.record.turn import TurnState, is_wrapper
from agent_otel.record.usage import counting
from agent_otel.semantics import dialects, errors, json_attributes
from agent_otel.semantics.calls import Call, same_calls, same_tool_call
from agent_otel.semantics.coerce import identifier
from agent_otel.semantics.repeats import CALLERS, LastCall
from agent_otel.semantics.usage import NO_USAGE, usage_attributes

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan, Span

    from agent_otel.record.kinds.model_calls import Model
    from agent_otel.record.kinds.tools import Tool
    from agent_otel.record.runtime import Recorder
    from agent_otel.record.scope import Scope


class OtherSpan:
    """It has what counting needs of one of ours."""

    _MAY_BE_A_CALL = True

    scope: Scope | None
    is_named: bool

    def __init__(self, span: Span, recorder: Recorder, parent_context: Context | None) -> None:
        self.span, self.recorder = span, recorder
        self.trace_id = trace.format_trace_id(span.context.trace_id)
        self.span_id = trace.format_span_id(span.context.span_id)
        self.parent_id = trace.format_span_id(span.parent.span_id) if span.parent else None
        self.parent = counting.other_spans.get(self.parent_id)
        # Our nearest span around it.
        scope = self.parent.scope if self.parent else recorder.open_scope(self.parent_id or "")
        scope = scope or context.scope_around(parent_context)
        self.scope = scope if scope and scope.trace_id == self.trace_id else None
        # Whether it carries its turn's ids. Without a span of ours, a trace is a turn as it is.
        self.is_named = self.scope is not None or (self.parent is not None and self.parent.is_named)
        above = self.scope._turn if self.scope else self.parent and self.parent.turn
        self.turn: TurnState = above or self._new_turn()
        # The SDK reads the wall clock, which may be set while the span or its turn is open.
        self.skew = clock.skew(self.turn.offset)
        self._KIND = self.read()[0]
        # The fingerprint of a tool's arguments, if the harness gave them.
        self.arguments: object = None
        self.waiting_calls: list[str] = []
        # What the harness says of a tool call goes into this one's record, which ours takes in.
        self.handle: Tool | None = None
        self._totals: list[Any] | None = None
        self._calls: dict[Call, None] | None = None
        self._call: Call | None = None
        self._last_call: LastCall | None = None

    def _new_turn(self) -> TurnState:
        stdlib.install()
        tracer = None if runtime.confine or host.provider() is None else host.tracer
        remote = bool(self.span.parent and self.span.parent.is_remote)
        turn = TurnState(self.recorder, tracer, remote, clock.offset())
        origin = carriers.of_environment()
        joined = origin is not None and origin.trace_id == self.trace_id
        # A host's provider ignores TRACEPARENT. The id of `run` then says whose turn this is.
        self.is_named = joined or (origin is not None and is_wrapper(origin))
        turn.inherit(origin if self.is_named else None, alone=joined)
        return turn

    def is_agent_work(self) -> bool:
        """Whether it is in a turn, or is a framework's run or call, and not just a host's span."""
        other: OtherSpan | None = self
        while other is not None and other._KIND == "other":
            other = other.parent
        return other is not None or self.scope is not None

    def read(self) -> tuple[str, Call]:
        """Its kind, and the call that it reports so far if it is one."""
        span = self.span
        attributes, scope = dict(span.attributes or {}), span.instrumentation_scope
        keys = dialects.keys_among(tuple(attributes))
        if keys.has_json:
            attributes |= json_attributes.read(attributes)
            keys = dialects.keys_among(tuple(attributes))
        usage = dialects.usage_in(attributes, keys.usage, scope.name if scope else "") or NO_USAGE
        ids = [given] if (given := identifier(attributes.get(names.RESPONSE_ID))) else ()
        call = Call(self.span_id, usage, ids, scope, trace_id=self.trace_id)
        return dialects.kind_of(span.name, attributes, keys, failed=not span.status.is_ok), call

    def tool_call(self) -> tuple[str | None, object]:
        """The tool's name and the call's id, if it is one."""
        attributes = dict(self.span.attributes or {})
        keys = dialects.keys_among(tuple(attributes))
        return dialects.tool_name(self.span.name, attributes, keys), attributes.get(keys.call_id)

    def _is_the_call(self, name: object, call_id: object) -> bool:
        return same_tool_call(name, call_id, *self.tool_call())

    def will_report(self, model: Model, call: Call) -> bool:
        """Whether this span, once it ends, is likely to hold the usage of one of ours."""
        attributes = self.span.attributes or {}
        kind, theirs = self.read()
        if self.span.end_time or (kind != "model" and names.REQUEST_MODEL not in attributes):
            return False
        encloses = self in counting.enclosing(model._other, model._parent)
        if theirs.ids or theirs.usage != NO_USAGE:
            return bool(same_calls(call, [theirs] * (encloses or self.scope is model), [theirs]))
        # The span of a stream that was made before our block says nothing until it closes.
        ours = model._record.attributes
        asked = (ours.get(names.REQUEST_MODEL), ours.get(names.RESPONSE_MODEL))
        same_model = attributes.get(names.REQUEST_MODEL, "") in asked
        if model._requests and encloses and kind == "model":
            return True
        return self.scope is model or (same_model and (encloses or names.REQUEST_STREAM in ours))

    def settle(self, record: records.Span, span: ReadableSpan) -> None:
        """Complete the record of the span, which has ended."""
        self._KIND, call = self.read()
        attributes = dict(span.attributes or {})
        keys = dialects.keys_among(tuple(attributes))
        if keys.has_json:  # That text is content, which the record does not keep.
            labels = self.recorder.classifier.split(json_attributes.read(attributes))[0]
            record.attributes |= {k: v for k, v in labels.items() if k not in dialects.USAGE_KEYS}
        if self._KIND == "tool" and dialects.tool_failed(attributes, keys, record.events):
            record.status = records.STATUS_ERROR
        self._settle_failure(record, attributes)
        if self._KIND == "tool":
            self._settle_tool(record, attributes)
        elif self._KIND == "model" and (asked := dialects.tool_calls_among(tuple(attributes))):
            record.attributes[names.TOOL_CALLS_REQUESTED] = asked
        if self.waiting_calls:
            record.attributes[names.WAITING_CALLS] = self.waiting_calls
        call.start, call.end = record.start, record.end
        self._count(record, call)

    def _settle_failure(self, record: records.Span, attributes: dict[str, Any]) -> None:
        raised = [e.attributes.get(names.EXCEPTION_TYPE) for e in record.events]
        kind = next(filter(None, reversed(raised)), None) or record.attributes.get(names.ERROR_TYPE)
        if record.status != records.STATUS_ERROR or not isinstance(kind, str):
            return
        outcome = exceptions.outcome_by_name(kind, self.recorder.settings.expected)
        if outcome == "failed":
            record.attributes.setdefault(names.ERROR_TYPE, kind)
            record.attributes[names.ERROR_CLASS] = errors.error_class(kind.rpartition(".")[2])
        else:
            record.status = records.STATUS_UNSET
            record.attributes.pop(names.ERROR_TYPE, None)
            record.attributes[names.ENDED_BY] = kind
            record.attributes.update({names.OUTCOME: outcome} if outcome else {})

    def _settle_tool(self, record: records.Span, attributes: dict[str, Any]) -> None:
        keys = dialects.keys_among(tuple(attributes))
        record.attributes.update(dialects.held_back(attributes))
        if (handle := self.handle) is not None:
            handle._end(None)
            said = handle._record
            for key in (names.TOOL_NAME, names.TOOL_CALL_ID):  # They are the library's text.
                said.attributes.pop(key, None)
            record.attributes.update({**(handle._extra or {}), **said.attributes})
            record.status = max(record.status, said.status)
            record.events += said.events
            record.links += said.links
            record.content = {**(record.content or {}), **(said.content or {})} or None
        get = record.attributes.get
        if get(names.OUTCOME) == "suspended" or get(names.PERMISSION_DECISION) == "deny":
            record.status = records.STATUS_UNSET  # Some frameworks make an error of either.
            record.attributes.pop(names.ERROR_TYPE, None)
            record.attributes.pop(names.ERROR_CLASS, None)
        (name, call_id), library = self.tool_call(), self.span.instrumentation_scope
        around = counting.enclosing(self.parent, self.scope)
        caller: Any = next((each for each in around if each._KIND in CALLERS), None)
        if caller is not None and caller._KIND == "tool" and caller._is_the_call(name, call_id):
            return
        arguments = self.arguments or dialects.tool_arguments(attributes, keys)
        if caller is not None and get(names.OUTCOME) != "suspended":
            caller._last_call = caller._last_call or LastCall()
            repeats = caller._last_call.note(name, arguments)
            record.attributes.update({names.TOOL_REPEATS: repeats} if arguments else {})
        if not counting.is_counted_tool(record, name, call_id, library, self.turn):
            counting.count_tool(record, around)

    def _count(self, record: records.Span, call: Call) -> None:
        if record.hosted and names.COST not in record.attributes:
            # Our own span may be the only one to send the cost under our name.
            call.usage = replace(call.usage, cost_usd=None)
        observed, is_call = call.usage, self._KIND == "model"
        if not is_call and observed == NO_USAGE:
            return
        around = counting.enclosing(self.parent, self.scope)
        same: list[Call] = []
        if is_call:
            adds, same = counting.count_call(self, call, around, self.turn)
            if self.scope is None and not same and observed != NO_USAGE:
                counting.reported_outside.extend(call.ids)
        else:
            adds = counting.count_total(self, observed, around)
        record.counted = records.Counted(astuple(adds), [each.span_id for each in same], is_call)
        if adds == observed:
            record.attributes |= usage_attributes(adds)
        elif not any(each.exported_elsewhere for each in same):
            counting.restate(record, observed, adds, dialects.USAGE_KEYS)
