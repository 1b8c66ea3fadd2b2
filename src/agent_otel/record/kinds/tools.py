"""Spans for a tool call, the wait for its permission, its execution, and hooks.

The wait is a sibling of the execution, so a slow approver never looks like a slow tool. We
record the harness's decisions; we never make or enforce one.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from opentelemetry.context import Context
from opentelemetry.trace import format_span_id, get_current_span

from agent_otel import conventions as names
from agent_otel.journal import records
from agent_otel.journal.records import STATUS_ERROR, STATUS_UNSET
from agent_otel.privacy.cleaner import shape
from agent_otel.record import audit_events, checks
from agent_otel.record.attributes import MAX_ENTRIES
from agent_otel.record.context import ACTIVATION, SPAN, Activation, activation_of
from agent_otel.record.guard import report, wrong
from agent_otel.record.kinds.arguments import by_name, of_call, shapes, stored_fields
from agent_otel.record.otel.api_span import ApiSpan
from agent_otel.record.propagation import carriers
from agent_otel.record.scope import ENDED, OPEN, Scope, recording
from agent_otel.record.usage import counting
from agent_otel.semantics import errors
from agent_otel.semantics.calls import same_tool_call
from agent_otel.semantics.repeats import CALLERS, LastCall, fingerprint

if TYPE_CHECKING:
    import inspect

    from agent_otel.record.otel.other_spans import OtherSpan
    from agent_otel.record.turn import DisabledTurn
_CALL = (names.TOOL_NAME, names.TOOL_CALL_ID)
_FAILURE = (names.ERROR_TYPE, names.ERROR_CLASS)
_DECISION = (names.PERMISSION_DECISION, names.PERMISSION_BY, names.PERMISSION_RISK)

DECISIONS = ("allow", "deny")
_NOT_GIVEN: Any = object()


class _Runs(Scope):
    @recording
    def exited(self, code: int, ok: bool | None = None) -> None:
        """Record an exit code. Any but zero fails this span and its tool, unless `ok`."""
        checked = checks.integer("code", code, minimum=-(2**63))
        if checked is None:
            if code is None:
                wrong("code", "the exit code of a process that has ended")
            return
        self._record.attributes[names.EXIT_CODE] = checked
        if not (checked == 0 if ok is None else ok):
            error_type = errors.exit_type(checked)
            self._fail(error_type, errors.error_class(error_type))


class Tool(_Runs):
    _KIND = "tool"
    _OPERATION = _TITLE = "execute_tool"

    _keep: tuple[str, ...] = ()
    # The execution whose failure is this tool's, unless the tool has failed in its own right.
    _failed_by: str | None = None
    # The call that a framework traces, if this handle only adds to that call's span.
    _adds_to: Tool | OtherSpan | None = None

    @recording
    def result(
        self, value: object = _NOT_GIVEN, summary: Mapping[str, object] | None = None
    ) -> None:
        """Record the result's type and size, and a `summary` such as rows or counts by class.

        An MCP result with `isError` set fails the tool.
        """
        if value is not _NOT_GIVEN:
            self._set(names.RESULT_SHAPE, shape(value))
            self._capture(names.TOOL_RESULT, value)
            if _reports_error(value) and self._record.status != STATUS_ERROR:
                self._fail("tool_error", "unknown")
        self._spread(names.RESULT_PREFIX, summary, "summary")

    @recording
    def coverage(
        self,
        intended: object = None,
        actual: object = None,
        *,
        filters: Mapping[str, object] | None = None,
        risk: bool | str | None = None,
        reason: str | None = None,
    ) -> None:
        """Say what the call was meant to cover, what it did cover, and under which `filters`.

        Compute `risk` by a rule of your own, not with the model. Left out, it is true when
        `actual` is a smaller number than `intended`.
        """
        self._value(names.COVERAGE_INTENDED, intended)
        self._value(names.COVERAGE_ACTUAL, actual)
        self._spread(names.COVERAGE_FILTER_PREFIX, filters, "filters")
        if isinstance(risk, str):
            reason, risk = reason or risk, risk.lower() not in ("", "none", "low")
        elif risk is None and isinstance(intended, int | float) and isinstance(actual, int | float):
            risk = actual < intended
        self._set(names.COVERAGE_RISK, None if risk is None else bool(risk))
        self._label(names.COVERAGE_REASON, reason)

    @recording
    def edited(
        self, added: int | None = None, removed: int | None = None, accepted: bool | None = None
    ) -> None:
        """Record the lines that an edit added and removed, and whether it was accepted."""
        self._set(names.LINES_ADDED, checks.integer("added", added))
        self._set(names.LINES_REMOVED, checks.integer("removed", removed))
        self._set(names.EDIT_ACCEPTED, None if accepted is None else bool(accepted))

    def _describe(
        self,
        name: object = None,
        call_id: object = None,
        arguments: object = None,
        keep: object = None,
        permission: object = None,
    ) -> None:
        self._title(names.TOOL_NAME, name)
        if permission is not None:
            self._take_decision(permission)
        if call_id is not None:
            self._label(names.TOOL_CALL_ID, call_id)
        if keep is not None:
            self._keep = tuple(checks.several(keep))
        if arguments is not None:
            self._note_arguments(arguments)

    def _take_decision(self, permission: object) -> None:
        if not isinstance(permission, Scope):
            self._set(names.PERMISSION_DECISION, checks.choice("permission", permission, DECISIONS))
        elif (wait := permission._deciding_wait()) is None or wait._record is None:
            wrong("permission", "a permission wait, a resumed interaction, allow or deny")
        else:
            self._set(names.PERMISSION_WAIT, self._refer("permission", wait))
            for key in _DECISION:
                self._set(key, wait._record.attributes.get(key))

    def _start(self, ambient: Context, at: checks.Moment | None) -> Activation | None:
        try:
            outer = None if "parent" in self._common else framework_call(ambient)
        except Exception as error:
            outer = None
            report("the start of a span (tool)", error)
        if outer is None or not outer._is_the_call(*self._arguments[:2]):
            return Scope._start(self, ambient, at)
        try:
            self._add_to(outer._adds_to or outer, outer)
            self._describe(None, *self._arguments[1:])
            self._apply_common(self._common)
        except Exception as error:
            report("the arguments of a span (tool)", error)
        self._arguments = ()
        return Activation(self, get_current_span(ambient), ambient)

    def _is_the_call(self, name: object, call_id: object) -> bool:
        given = (each if each is None else self._clean.name(each) for each in (name, call_id))
        return same_tool_call(*given, *map(self._record.attributes.get, _CALL))

    def _add_to(self, call: Tool | OtherSpan, handle: Tool) -> None:
        """Become a second handle on the span of `handle`, which stays the framework's to end."""
        handle._extra = {} if handle._extra is None else handle._extra
        for field in ("_recorder", "_clean", "_record", "_turn", "_ref", "_extra", "_span"):
            setattr(self, field, getattr(handle, field))
        self._adds_to, self._parent, self._state = call, handle, OPEN

    def _begin(self, ambient: Context) -> Activation | DisabledTurn | None:
        if self._adds_to is None:
            return Scope._begin(self, ambient)
        return Activation(self, get_current_span(ambient), ambient)

    def _hold_weakly(self) -> None:
        if self._adds_to is None:
            Scope._hold_weakly(self)

    def _end(self, error: BaseException | None, at: checks.Moment | None = None) -> None:
        if self._adds_to is None:
            Scope._end(self, error, at)
        else:  # An exception goes on to the framework, which records it.
            self._state = ENDED

    _left = _end

    def _note_arguments(self, arguments: object) -> None:
        named = by_name(arguments)
        self._set(names.TOOL_ARGUMENT_SHAPES, shapes(named, self._clean))
        for name in self._keep[:MAX_ENTRIES]:
            if name in named:
                value = "null" if named[name] is None else named[name]
                self._value(names.TOOL_ARGUMENT_PREFIX + self._clean.name(name), value)
        if self._recorder.captures_all:
            # Given whole, a model object keeps back the fields that it hides from its repr.
            is_model = bool(stored_fields(arguments))
            self._capture(names.TOOL_ARGUMENTS, arguments if is_model else named)
        plain = named if type(named) is dict else dict(islice(named.items(), 256))
        if self._adds_to is None:
            self._set(names.TOOL_REPEATS, self._compare(fingerprint(plain)) or None)
        elif not isinstance(self._adds_to, Tool):
            self._adds_to.arguments = fingerprint(plain)

    def _compare(self, arguments: object) -> int:
        """How many equal calls its caller made right before this one."""
        caller = self._parent
        while caller is not None and caller._parent and caller._KIND not in CALLERS:
            caller = caller._parent
        if caller is None or (arguments is None and caller._last_call is None):
            return 0
        caller._last_call, self._turn.compares_calls = caller._last_call or LastCall(), True
        return caller._last_call.note(self._record.name, arguments)

    def _fail(self, error_type: str, error_class: str | None) -> None:
        self._failed_by = None
        super()._fail(error_type, error_class)

    def _absorb(self, retried: str) -> None:
        """A retry of the execution that failed the tool has succeeded, so the tool has too."""
        if retried == self._failed_by:
            self._failed_by, self._record.status = None, STATUS_UNSET
            for key in (*_FAILURE, names.ERROR_PROPAGATED):
                self._record.attributes.pop(key, None)

    def _called(self, signature: inspect.Signature, args: Any, kwargs: Any) -> None:
        name, call_id, given, *rest = self._arguments
        if given is None:
            self._arguments = (name, call_id, of_call(signature, args, kwargs), *rest)

    def _returned(self, value: Any) -> Any:
        if self._is_open() and names.RESULT_SHAPE not in self._record.attributes:
            self.result(value)
        return value

    def _ending(self) -> None:
        record = self._record
        if self._turn.compares_calls and names.TOOL_ARGUMENT_SHAPES not in record.attributes:
            self._compare(None)
        if self._automatic:
            name, call_id = map(record.attributes.get, _CALL)
            if counting.is_counted_tool(record, name, call_id, None, self._turn):
                return
        counting.count_tool(record, counting.enclosing(self._other, self._parent))

    def _audit(self) -> None:
        get = self._record.attributes.get
        if get(names.PERMISSION_DECISION) != "deny" and get(names.OUTCOME) != "suspended":
            keys = (*_CALL, *_FAILURE, names.OUTCOME, names.RESULT_SHAPE)
            audit_events.emit(self, names.EVENT_TOOL_RESULT, keys, audit_events.result_of(self))


class _PartOfTool(Scope):
    _NAMED = False

    def _tool(self) -> Tool | None:
        """The open tool call that this span belongs to. A subagent's work is not its tool's."""
        parent = self._parent
        if type(parent) is not Tool or self._other is not None:
            parent = _nearest_tool(counting.enclosing(self._other, parent))
        return parent if parent is not None and parent._state == OPEN else None


class PermissionWait(_PartOfTool):
    _KIND = "permission_wait"

    @recording
    def allow(self, by: str | None = None, risk: str | None = None) -> None:
        """Record that `user`, `rule`, `hook` or an automatic `reviewer` allowed the call."""
        self._decide("allow", by, risk)

    @recording
    def deny(self, by: str | None = None, risk: str | None = None) -> None:
        """Record that the call was denied, and by whom."""
        # A denial is the permission system doing its job. Marking it as an error would page
        # someone every time a user declines a command.
        self._decide("deny", by, risk)

    def _deciding_wait(self) -> Scope | None:
        return self

    def _decide(self, decision: str, by: str | None, risk: str | None) -> None:
        self._record.attributes[names.PERMISSION_DECISION] = decision
        self._label(names.PERMISSION_BY, by)
        if risk is not None:
            self._level(names.PERMISSION_RISK, risk)
        tool = self._tool()
        of_tool = tool._record.attributes if tool is not None else {}
        if decision == "deny":
            of_tool[names.PERMISSION_DECISION] = decision
        else:  # A rule may refuse first and a user then allow.
            of_tool.pop(names.PERMISSION_DECISION, None)
        if self._recorder.settings.audit_events:
            call = {key: of_tool[key] for key in _CALL if key in of_tool}
            audit_events.emit(self, names.EVENT_TOOL_DECISION, _DECISION, call)


class Execution(_PartOfTool, _Runs):
    _KIND = "execution"

    def _ending(self) -> None:
        record = self._record
        if record.status == STATUS_ERROR:
            tool = self._tool()
            if tool is not None and (tool._failed_by or tool._record.status != STATUS_ERROR):
                attributes = record.attributes
                tool._fail(attributes[names.ERROR_TYPE], attributes.get(names.ERROR_CLASS))
                tool._set(names.ERROR_PROPAGATED, attributes.get(names.ERROR_PROPAGATED))
                tool._failed_by = record.span_id
        elif (retried := record.attributes.get(names.RETRY_OF)) and (tool := self._tool()):
            tool._absorb(retried)


class Hook(Scope):
    _KIND = "hook"

    @recording
    def block(self, reason: str | None = None) -> None:
        """Record that the hook stopped what it was asked about. That is a result, not an error."""
        self._set(names.HOOK_BLOCKED, True)
        self._label(names.HOOK_REASON, reason)

    def _describe(self, name: object = None) -> None:
        self._title(names.NAME, name)


def _handle_on(other: OtherSpan) -> Tool:
    if other.handle is None:
        handle = other.handle = Tool((), {}, OPEN)
        handle._recorder, handle._clean = other.recorder, other.recorder.clean
        handle._turn, handle._parent, handle._other = other.turn, other.scope, other
        handle._ref = carriers.of_span_context(other.span.context)  # type: ignore[assignment]
        handle._span, handle._adds_to = other.span, other
        handle._record = records.Span(other.trace_id, other.span_id, None, "", 0, {}, end=0)
        handle._describe(*other.tool_call())
    return other.handle


def _nearest_tool(around: list[Any]) -> Tool | None:
    for holder in around:
        if holder._KIND == "tool":
            return holder if isinstance(holder, Tool) else _handle_on(holder)
        if holder._KIND in ("subagent", "interaction", "agent"):
            break
    return None


def other_librarys_call(ambient: Context) -> Tool | None:
    """A handle on another library's tool span, if no span of ours is nearer."""
    span: Any = ambient.get(SPAN)
    if not counting.other_spans or span is None or isinstance(span, ApiSpan):
        return None
    activation = activation_of(ambient)
    if activation is not None and activation.span is span:
        return None
    other = counting.other_spans.get(format_span_id(span.get_span_context().span_id))
    return _nearest_tool(counting.enclosing(other, None))


def framework_call(ambient: Context) -> Tool | None:
    """The current tool call, if an adapter or another library traces it."""
    if counting.other_spans and (call := other_librarys_call(ambient)):
        return call
    activation: Any = ambient.get(ACTIVATION)
    scope = activation and activation.scope
    if type(scope) is Execution:
        scope = scope._parent
    is_traced = type(scope) is Tool and (scope._automatic or scope._adds_to) and scope._is_open()
    return scope if is_traced else None


def _reports_error(result: object) -> bool:
    fields = result if isinstance(result, dict) else stored_fields(result)
    return fields.get("isError") is True or fields.get("is_error") is True
