"""The life of one span: how it starts, becomes current and ends.

A scope writes the journal itself and needs no SDK. If the host has a provider of its own, the
scope also drives a span from it, and takes that span's ids.
"""

from __future__ import annotations

import functools
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from msgspec.structs import astuple, replace
from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, Span

from agent_otel import conventions as names
from agent_otel.journal import records
from agent_otel.journal.records import FLAG_SAMPLED
from agent_otel.record import checks, clock, context, exceptions, runtime
from agent_otel.record.attributes import SpanData
from agent_otel.record.clock import steady
from agent_otel.record.context import ACTIVATION, SPAN, Activation, Block
from agent_otel.record.guard import UsageError, recover, report
from agent_otel.record.otel import host, provider
from agent_otel.record.otel.api_span import ApiSpan
from agent_otel.record.propagation import carriers, parents, stdlib
from agent_otel.record.propagation.carriers import SpanRef
from agent_otel.record.turn import DisabledTurn, TurnState
from agent_otel.record.usage import counting
from agent_otel.semantics import errors

if TYPE_CHECKING:
    import inspect

    from typing_extensions import Self

    from agent_otel.record.otel.other_spans import OtherSpan
    from agent_otel.semantics.repeats import LastCall


Function = TypeVar("Function", bound=Callable[..., Any])

# OFF: recording is disabled or could not start. DISOWNED: open in the process that forked us.
NEW, OPEN, ENDED, OFF, DISOWNED = range(5)
_LATE_COMMON: tuple[str, ...] = ("attributes", "retry_of")
_START_FIELDS = len(records.Start.__struct_fields__)


def recording(method: Function) -> Function:
    """Guard a handle's method: it runs only on an open span, and its errors stay with us."""
    step = f"{method.__name__}()"

    @functools.wraps(method)
    def guarded(self: Scope, /, *args: Any, **kwargs: Any) -> None:
        state = self._state
        if state == OPEN:
            try:
                method(self, *args, **kwargs)
            except Exception as error:
                recover(method, (self, *args), kwargs, error)
        elif state < OFF and runtime.recorder().enabled:
            moment = "has not started" if state == NEW else "has ended"
            report(step, UsageError(f"{step} was called on a span that {moment}"))

    return cast(Function, guarded)


class Scope(SpanData):
    """A span: use it as a `with` block, as a decorator, or through `start()` and `end()`."""

    _OPERATION: ClassVar[str | None] = None
    _SPAN_KIND: ClassVar[int] = records.KIND_INTERNAL
    # Whether a decorated function lends its name when the opener was given none.
    _NAMED: ClassVar[bool] = True

    _ANSWERS: ClassVar[bool] = False
    _MAY_BE_A_CALL: ClassVar[bool] = False

    # The opener's own arguments, in the order of `_describe`, and those that all openers take.
    _arguments: tuple[Any, ...]
    _common: Mapping[str, Any]
    _state: int = NEW
    _parent: Scope | None = None
    # Its parent, if that is another library's span.
    _other: OtherSpan | None = None
    # `instrument()` opened it, not the harness.
    _automatic: bool = False
    # What has been counted beneath it, the exceptions raised there, and its latest tool call.
    _totals: list[Any] | None = None
    _raised: set[int] | None = None
    _last_call: LastCall | None = None
    _span: Span | None = None
    _links_given: int = 0
    # What its `parent=` or the environment brought.
    _baggage: carriers.Baggage | None = None
    _activation: Activation | DisabledTurn | None = None
    _finaliser: _Finaliser | None = None

    def __init_subclass__(cls) -> None:
        if kind := getattr(cls, "_KIND", None):
            operation = {names.OPERATION: cls._OPERATION} if cls._OPERATION else {}
            cls._FIXED = (cls._TITLE or kind, cls._SPAN_KIND, {names.KIND: kind, **operation})

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.span_id or 'not recording'}>"

    def __deepcopy__(self, memo: object) -> Self:
        """Frameworks copy their state, and a handle in the copy still stands for the one span."""
        return self

    @property
    def trace_id(self) -> str | None:
        """32 hex digits, or None if the span has not started or recording is disabled."""
        return self._record.trace_id if self._record is not None else None

    @property
    def span_id(self) -> str | None:
        """16 hex digits, or None if the span has not started or recording is disabled."""
        return self._record.span_id if self._record is not None else None

    @property
    def span(self) -> Span:
        """This span as OpenTelemetry's `Span`."""
        if self._span is not None:
            return self._span
        if self._record is None:
            return INVALID_SPAN
        return (
            self._activation.span if isinstance(self._activation, Activation) else ApiSpan.of(self)
        )

    def start(self, *, at: checks.Moment | None = None) -> Self:
        """Start without becoming current. Children name it with `parent=`, or run in `use()`."""
        if self._state == NEW:
            self._start(context.current(), at)
            self._hold_weakly()
        return self

    def end(self, *, at: checks.Moment | None = None) -> None:
        """End the span. Calling it again does nothing."""
        if self._state == OPEN:
            self._end(None, at)

    def use(self) -> Block[Self]:
        """A block in which this span is current. Leaving the block does not end the span."""
        return Block(self.start(), self._begin)

    @recording
    def annotate(self, /, **attributes: object) -> None:
        """Add attributes of your own."""
        self._annotate(attributes)

    @recording
    def event(self, name: str, /, **attributes: object) -> None:
        """Note that something happened at this moment."""
        self._event(name, self._anonymous(attributes))

    @recording
    def update(self, *args: Any, **facts: Any) -> None:
        """Give the opener's arguments late, or change them."""
        common = {key: facts.pop(key) for key in _LATE_COMMON if key in facts}
        try:
            self._describe(*args, **facts)
        except TypeError as error:
            recover(self._describe, args, facts, error)
        self._apply_common(common)

    @recording
    def fail(
        self,
        error_type: str | int | BaseException | type[BaseException],
        *,
        category: names.ErrorClass | None = None,
        attribution: str | None = None,
        confidence: float | None = None,
        action: str | None = None,
    ) -> None:
        """Mark the span as failed, with no exception needed.

        `error_type` is the raw class or code, and `category` its normalised class, which is
        inferred if left out. `attribution` is who the harness blames, with what `confidence`
        from 0 to 1, and `action` is what it does about it.
        """
        if isinstance(error_type, BaseException):
            self._record.attributes.pop(names.ERROR_CLASS, None)
            self._fail_with(error_type)
        elif isinstance(error_type, type):
            self._fail(exceptions.type_name(error_type), errors.error_class(error_type.__name__))
        else:
            raw = self._clean.name(error_type)
            self._fail(raw, errors.error_class(raw))
        if category is not None:
            self._set(names.ERROR_CLASS, checks.choice("category", category, names.ERROR_CLASSES))
        self._label(names.ERROR_ATTRIBUTION, attribution)
        self._set(names.ERROR_CONFIDENCE, checks.number("confidence", confidence, 0, 1))
        self._label(names.ERROR_ACTION, action)

    def __enter__(self, _depth: int = 1) -> Self:
        recorder = runtime.active
        if recorder is not None and not recorder.enabled:
            self._state = OFF
            return self
        activation: Activation | DisabledTurn | None
        if self._state == NEW:
            activation = self._start(context.current(), None) or self._begin(context.EMPTY)
        elif self._state == ENDED or self._activation is not None:
            report("a block", UsageError("a span is entered once; call the opener again"))
            return self
        else:
            activation = self._begin(context.current())
        if activation is not None:
            self._activation = activation
            activation.enter(sys._getframe(_depth))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        activation = self._activation
        if activation is not None:
            self._activation = None
            activation.leave()
            if self._state == OPEN:
                self._left(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: Function) -> Function:
        """Trace each call of `function` as a span of its own."""
        from agent_otel.record.decorators import traced

        return traced(function, self)

    # What each kind of span may override

    def _describe(self, *args: Any, **facts: Any) -> None:
        """Record the opener's own arguments. None means not given."""

    def _join(self, ambient: Context) -> tuple[Scope | None, SpanRef | None, TurnState]:
        """Our nearest enclosing span, the parent itself, and the turn that this span is part of."""
        named = parents.named(self._common.get("parent"), self._recorder) if self._common else None
        parent, origin = named or parents.ambient(ambient)
        if parent is not None:
            return parent, origin, parent._turn
        if origin is not None and (other := counting.other_spans.get(origin.span_id)):
            return None, origin, other.turn
        turn = self._new_turn(origin)
        turn.inherit(origin, alone=self._automatic)
        return None, origin, turn

    def _new_turn(self, origin: SpanRef | None) -> TurnState:
        stdlib.install()
        remote = origin is not None and origin.remote
        return TurnState(self._recorder, provider.host_tracer(), remote, clock.offset())

    def _started(self) -> None:
        """The interaction has its ids, and is about to be written as started."""

    def _start_disabled(self) -> None:
        """Recording is off, but an `Answering` scope must still give right answers."""

    def _called(self, signature: inspect.Signature, args: Any, kwargs: Any) -> None:
        """The decorated function is about to run with these arguments."""

    def _returned(self, value: Any) -> Any:
        """The decorated function returned `value`. The caller gets what this returns."""
        return value

    def _yielded(self, item: object) -> None:
        """The decorated generator yielded `item`."""

    def _ending(self) -> None:
        """The record has its end time and status, and is about to be written."""

    def _audit(self) -> None:
        """The record has been written, and audit events are wanted."""

    # Starting

    def _begin(self, ambient: Context) -> Activation | DisabledTurn | None:
        """Start, if that is still to do, and return what would make this span current."""
        if self._state == NEW:
            self._start(ambient, None)
        if self._ref is None:
            return None if self._turn is None else DisabledTurn(self._turn)
        if self._baggage:
            ambient = carriers.with_baggage(ambient, self._baggage)
        return Activation(self, self._span or ApiSpan.of(self), ambient)

    def _start(self, ambient: Context, at: checks.Moment | None) -> Activation | None:
        """Return what would make the span current, if it has started."""
        try:
            self._recorder = recorder = runtime.active or runtime.recorder()
            if not recorder.enabled:
                self._state = OFF
                self._start_disabled()
                return None
            self._clean, common = recorder.clean, self._common
            title, span_kind, attributes = self._FIXED
            above: Any = ambient.get(ACTIVATION)
            parent = above and above.span is ambient.get(SPAN) and above.scope
            if parent and not common and title != "interaction":  # The usual case, without a call.
                self._parent, origin, turn = parent, parent._ref, parent._turn
                attributes = attributes | turn.identity
            else:
                ambient, origin, turn, attributes = self._locate(ambient)
            self._turn = turn
            self._record = record = records.Span(
                origin.trace_id,
                recorder.new_span_id(),
                origin.span_id or None,
                title,
                steady() + turn.offset if at is None else checks.nanoseconds(at),
                attributes,
                span_kind,
                origin.flags,
                origin.trace_state,
                origin.remote,
                end=0,
            )
            try:
                self._describe(*self._arguments)
                if common:
                    self._apply_common(common)
            except Exception as error:
                report(f"the arguments of a span ({self._KIND})", error)
            self._arguments = ()  # They may be large, and they may be content.
            span = None
            if turn.tracer is not None:
                self._span = span = host.start(turn.tracer, self, origin, ambient)
            span_id = record.span_id
            self._ref = SpanRef(record.trace_id, span_id, record.flags, record.trace_state)
            if title == "interaction":
                self._started()
            if turn.owner is not None:
                record.owner = turn.owner_under(recorder)
            self._state = OPEN
            recorder.open[span_id] = self
            started = records.Start(*astuple(record)[:_START_FIELDS])
            if common and self._extra:
                started.attributes = self._with_extra(recorder.settings.attribute_count_limit)
            recorder.sink.write(started)
            return Activation(self, span or ApiSpan.of(self), ambient)
        except Exception as error:
            self._state = self._state or OFF
            report(f"the start of a span ({self._KIND})", error)
            return None

    def _locate(self, ambient: Context) -> tuple[Context, SpanRef, TurnState, dict[str, Any]]:
        """Find the span's context, parent, turn and first attributes. A root's parent has no id."""
        parent, origin, turn = self._join(ambient)
        self._parent, attributes = parent, self._FIXED[2] | turn.identity
        if origin is not None and counting.other_spans:
            self._other = counting.other_spans.get(origin.span_id)
        may_have_some = self._common or origin or self._recorder.inherited_baggage
        if may_have_some and (baggage := parents.baggage(self._common.get("parent"), ambient)):
            self._baggage, ambient = baggage, carriers.with_baggage(ambient, baggage)
        if origin is None:
            trace_id = os.urandom(16).hex()
            origin = SpanRef(trace_id, "", int(self._recorder.sample(trace_id, None)), "")
        elif parent is None:
            sampled = self._recorder.sample(origin.trace_id, bool(origin.flags & FLAG_SAMPLED))
            origin = replace(origin, flags=origin.flags & ~FLAG_SAMPLED | sampled)
        elif origin is not parent._ref:
            attributes[names.ANCESTOR_ID] = parent._ref.span_id
        return ambient, origin, turn, attributes

    # Ending

    def _end(self, error: BaseException | None, at: checks.Moment | None = None) -> None:
        recorder, record, turn = self._recorder, self._record, self._turn
        # Whoever takes it out ends it, should two threads try at once.
        if (held := recorder.open.pop(record.span_id, None)) is None:
            return
        self._state = ENDED
        if held is not self:
            self._finaliser = None

        try:
            now = steady() + turn.offset if at is None else checks.nanoseconds(at)
            record.end = now if now > record.start else record.start
            if error is not None:
                self._interrupted(error)
            if self._has_usage and not self._MAY_BE_A_CALL:
                counting.count_stated_total(self)
            self._ending()
        except Exception as failure:
            report(f"the result of a span ({self._KIND})", failure)
        try:
            if turn.revised:
                record.attributes.update(turn.identity)
            if self._extra:
                self._merge_extra()
            recorder.sink.write(record)
            if record.hosted and self._span is not None:
                host.finish(self._span, record, self._links_given, recorder.settings)
            elif provider.mirror is not None:
                provider.mirror(record, recorder.settings)
            if recorder.settings.audit_events:
                self._audit()
            if record.parent_id not in recorder.open:
                parent = self._parent
                if parent is None or parent._state >= ENDED:
                    recorder.sink.turn_ended()
            if recorder.retired:
                recorder.retire()
        except Exception as failure:
            report(f"the end of a span ({self._KIND})", failure)

    # The block or the decorated function was left. A kind of span may stay open past that.
    _left = _end

    def _interrupted(self, error: BaseException) -> None:
        outcome = exceptions.outcome(error, self._recorder.settings.expected)
        if outcome is not None:
            self._record.attributes.setdefault(names.OUTCOME, outcome)
        if outcome == "failed":
            self._fail_with(error)
        else:
            self._label(names.ENDED_BY, exceptions.type_name(type(error)))

    def _fail_with(self, error: BaseException) -> None:
        super()._fail_with(error)
        self._record.attributes[names.ERROR_PROPAGATED] = exceptions.came_from_beneath(error, self)

    def _abandon(self) -> None:
        """Close a span that nobody will end."""
        if self._state == OPEN:
            self._record.attributes[names.UNFINISHED] = True
            self._end(None)

    # What the rest of `record` may ask

    def _step_out(self) -> None:
        """Stop being current, and stay open past the end of the block."""
        activation, self._activation = self._activation, None
        if activation is not None:
            activation.leave()
            self._hold_weakly()

    def _hold_weakly(self) -> None:
        """No block will end this span, so close it as unfinished if the harness drops it."""
        if self._state == OPEN:
            self._recorder.open[self._record.span_id] = weakref.ref(self)
            self._finaliser = _Finaliser(self)

    def _is_open(self) -> bool:
        return self._state == OPEN

    def _has_ended(self) -> bool:
        return self._state == ENDED

    def _disown(self) -> None:
        self._state = DISOWNED

    def _deciding_wait(self) -> Scope | None:
        """The wait whose decision a tool takes, if it is given this span as its `permission`."""
        return None

    def _share(self) -> None:
        """Note that this span's context is leaving the process."""
        scope: Scope | None = self
        while scope is not None and not scope._record.shared:
            scope._record.shared = True
            scope = scope._parent


class Answering(Scope):
    """A kind whose answers the harness may act on, so that it needs them when disabled too."""

    _ANSWERS = True

    def __enter__(self, _depth: int = 1) -> Self:
        recorder = runtime.active
        if recorder is None or recorder.enabled:
            return super().__enter__(_depth + 1)
        if self._state == NEW:
            self._recorder, self._state = recorder, OFF
            try:
                self._start_disabled()
            except Exception as error:
                report(f"the start of a span ({self._KIND})", error)
        if self._turn is not None:
            self._activation = activation = DisabledTurn(self._turn)
            activation.enter()
        return self


class _Finaliser:
    """Collected with its handle. A finaliser on the handle itself would slow every block."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __del__(self) -> None:
        self._scope._abandon()
