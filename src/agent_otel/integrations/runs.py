"""What the framework adapters share: a run's span, its tool calls, and a pause for approval."""

from __future__ import annotations

import hashlib
import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

import msgspec
from opentelemetry.trace import format_span_id, get_current_span

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.record import clock, context, runtime
from agent_otel.record.context import Activation
from agent_otel.record.guard import contained
from agent_otel.record.propagation import parents
from agent_otel.record.scope import Scope
from agent_otel.record.usage import counting


class Asked(msgspec.Struct):
    """A tool call that waits for approval."""

    name: str
    since: int
    # What the framework answers it by, besides its id.
    group: str | None = None


class Pause(msgspec.Struct):
    """What a paused run leaves beside the journal, for whichever process resumes it."""

    resume: str | None = None
    # By call id, in the order of asking.
    asked: dict[str, Asked] = {}

    @staticmethod
    def take(key: object) -> Pause:
        recorder = runtime.recorder()
        if recorder.enabled and (saved := recorder.sink.take(_digest(key))):
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(saved, type=Pause)
        return Pause()

    def keep(self, key: object) -> None:
        recorder = runtime.recorder()
        if recorder.enabled:
            recorder.sink.keep(_digest(key), msgspec.json.encode(self))

    def ask(self, call_id: str, name: str, since: int, group: str | None = None) -> None:
        self.asked.setdefault(call_id, Asked(runtime.recorder().clean.name(name), since, group))


def _digest(key: object) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:32]


def is_on() -> bool:
    return (runtime.active or runtime.recorder()).enabled


def in_a_turn() -> bool:
    scope, origin = parents.ambient(context.current(), live_only=True)
    other = origin and counting.other_spans.get(origin.span_id)
    return scope is not None or bool(other and other.is_agent_work())


def decided(asked: int, answered: int, *, allowed: bool, parent: Scope | None = None) -> None:
    wait = agent_trace.permission_wait(parent=parent).start(at=asked)
    (wait.allow if allowed else wait.deny)(by="user")
    wait.end(at=answered)


class Traced:
    """A block around one of an adapter's spans."""

    def __init__(self, scope: Any) -> None:
        self.scope, scope._automatic = scope, True
        self._activation: Activation | None = None

    def __enter__(self) -> Any:
        self.open(sys._getframe(1))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(error)

    def answered(self, value: Any) -> Any:
        return value

    def open(self, caller: FrameType, *, for_others: bool = True) -> None:
        """Start the span and make it current.

        Where it may end in another task, it could not be taken out of this one's context again.
        It is then current only for us, who can see that it is over, and not `for_others`.
        """
        ambient = context.current()
        activation = self.scope._begin(ambient)
        if isinstance(activation, Activation):
            if not for_others:
                activation.span = get_current_span(ambient)
            self._activation = activation
            activation.enter(caller)

    def step_out(self) -> None:
        """Stop being current, and stay open."""
        activation, self._activation = self._activation, None
        if activation is not None:
            activation.leave()

    def close(self, error: BaseException | None = None) -> None:
        self.step_out()
        if self.scope._is_open():
            self.scope._left(error)


class Run(Traced):
    """A framework's run: a turn, or within one a subagent.

    `resumes` is the key that it paused under. An adapter `watches` if it sees every call.
    """

    def __init__(
        self,
        name: object,
        prompt: object = None,
        session_id: object = None,
        *,
        resumes: object = None,
        watches: bool = False,
        runner: object = None,
    ) -> None:
        self.runner = runner
        self.pause = Pause() if resumes is None else Pause.take(resumes)
        # Of the calls that it waited for, those that were approved.
        self.approved: set[str] = set()
        # The tool calls of the latest reply within it, as the framework has them.
        self.requested: Any = ()
        self.started = clock.now()
        self._prompt, self._watches = prompt if isinstance(prompt, str) else None, watches
        # It is another library's text, and some hold a sentence or a prompt.
        agent = runtime.recorder().classifier.name(name) if isinstance(name, str) else None
        super().__init__(
            agent_trace.subagent(agent)
            if in_a_turn()
            else agent_trace.interaction(None, session_id, agent=agent, resume=self.pause.resume)
        )

    def open(self, caller: FrameType, *, for_others: bool = True) -> None:
        super().open(caller, for_others=for_others)
        scope = self.scope
        if not scope._is_open():
            return
        _runs[scope] = weakref.ref(self)
        self.started = scope._record.start
        scope._set(names.WATCHED, self._watches or None)
        turn = scope if isinstance(scope, agent_trace.Interaction) else scope._parent
        is_open_turn = isinstance(turn, agent_trace.Interaction) and turn._is_open()
        if is_open_turn and self._prompt and names.PROMPT_LENGTH not in turn._record.attributes:
            turn._prompted(self._prompt)

    def suspend(self, key: object) -> None:
        """End as paused. A run that `resumes` the same key is the same turn."""
        is_a_turn = isinstance(self.scope, agent_trace.Interaction)
        self.scope.outcome("suspended")
        self.scope._labels(names.WAITING_CALLS, list(self.pause.asked))
        self.pause.resume = self.scope.suspend() if is_a_turn else None
        if key is not None:
            self.pause.keep(key)

    def deny(self, call_id: str, name: str | None = None) -> None:
        """Record a call that was refused, and so never ran."""
        if asked := self.pause.asked.pop(call_id, None):
            tool = agent_trace.tool(asked.name, call_id, parent=self.scope).start(at=asked.since)
            decided(asked.since, self.started, allowed=False, parent=tool)
            tool.end(at=self.started)
        else:
            denied(name, call_id, None)

    def count_answers(self, calls: int = 1) -> None:
        """Say that so many of the tool calls that the model asked for were its answer."""
        if self.scope._is_open():
            before = self.scope._record.attributes.get(names.ANSWER_CALLS, 0)
            self.scope._set(names.ANSWER_CALLS, before + calls)


_runs: weakref.WeakKeyDictionary[Scope, weakref.ref[Run]] = weakref.WeakKeyDictionary()


def runs_around() -> Iterator[Run]:
    """Innermost first."""
    scope = context.current_scope()
    while scope is not None:
        if (held := _runs.get(scope)) and (run := held()):
            yield run
        scope = scope._parent


def current_run() -> Run | None:
    return next(runs_around(), None)


@contained
def denied(name: object, call_id: object, by: str | None, arguments: object = None) -> None:
    """Record a call that was refused, where the wait for that decision was not seen."""
    with ToolCall(name, call_id, arguments) as call:
        if call.scope._is_open():
            mark_denied(call.scope, by)


@contained
def waits(call_id: object) -> None:
    """Note, on the framework's current span, a call that waits for approval and has no span."""
    span_id = format_span_id(get_current_span().get_span_context().span_id)
    if call_id and (other := counting.other_spans.get(span_id)):
        other.waiting_calls.append(other.recorder.clean.name(call_id))


def mark_denied(tool: agent_trace.Tool, by: str | None) -> None:
    tool.update(permission="deny")
    tool._label(names.PERMISSION_BY, by)


class ToolCall(Traced):
    """One that waited for approval starts when it was asked for, and has an execution."""

    def __init__(self, name: object, call_id: Any = None, arguments: object = None) -> None:
        super().__init__(agent_trace.tool(str(name), call_id, arguments))
        self._call_id = call_id
        self._execution: agent_trace.Execution | None = None

    def open(self, caller: FrameType, *, for_others: bool = True) -> None:
        for run in runs_around() if self._call_id else ():
            if self._call_id in run.approved and (
                asked := run.pause.asked.pop(self._call_id, None)
            ):
                self.scope.start(at=asked.since)
                decided(asked.since, run.started, allowed=True, parent=self.scope)
                self._execution = agent_trace.execution(parent=self.scope).start()
        super().open(caller)

    def answered(self, value: Any) -> Any:
        return self.scope._returned(value)

    def fail(self) -> None:
        """The framework has made a result of the tool's failure."""
        if self.scope._is_open() and names.ERROR_TYPE not in self.scope._record.attributes:
            (self._execution or self.scope).fail("tool_error")

    def close(self, error: BaseException | None = None) -> None:
        if self._execution is not None and self._execution._is_open():
            self._execution._left(error)
        super().close(error)
