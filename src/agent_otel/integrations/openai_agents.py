"""Traces the OpenAI Agents SDK through its tracing processor hooks.

    from agent_otel.integrations import openai_agents

    openai_agents.instrument()

The SDK's error messages can quote a tool's output, so they are never recorded as error types.
"""

from __future__ import annotations

import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from agents import tracing
from agents.exceptions import (
    InputGuardrailTripwireTriggered,
    OutputGuardrailTripwireTriggered,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
)
from agents.tracing.processors import default_processor
from agents.usage import Usage

from agent_otel import agent_trace
from agent_otel.integrations import registry, runs
from agent_otel.integrations.patching import Patches
from agent_otel.record import clock

__all__ = ["instrument"]

_TRIPWIRES = (
    InputGuardrailTripwireTriggered,
    OutputGuardrailTripwireTriggered,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
)
_MODEL_TYPES = ("generation", "response")
# The SDK reports a rejected approval as an error, and only this text tells it from the others.
_REJECTED = "was manually rejected by user."


def instrument(*, upload_to_openai: bool = False) -> None:
    """Trace every run from now on. Calling it again changes nothing.

    The SDK's own upload of traces, which holds prompts and outputs, is switched off unless
    `upload_to_openai` is true. Processors that you added stay.
    """
    if not upload_to_openai:
        tracing.remove_trace_processor(default_processor())
    _processor.is_wanted_by.add(instrument)
    _add_processor()


def install(patches: Patches, package: ModuleType) -> None:
    """For `agent_otel.instrument()`, which leaves the SDK's own upload as it is."""
    _processor.is_wanted_by.add(patches)
    patches.on_undo(lambda: _processor.is_wanted_by.discard(patches))
    _add_processor()

    def keep_ours(original: Any, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        _add_processor()

    # Programs replace all processors to switch off the upload, and know nothing of ours.
    patches.instead(tracing, "set_trace_processors", keep_ours)


def _add_processor() -> None:
    if _processor not in tracing.get_trace_processors():
        tracing.add_trace_processor(_processor)


@dataclass
class _Open:
    """One of the SDK's traces or spans, while it runs."""

    started: int = field(default_factory=clock.now)
    # An exception that was already being handled is not this span's.
    handling: BaseException | None = field(default_factory=lambda: sys.exc_info()[1])
    blocks: ExitStack = field(default_factory=ExitStack)
    handle: Any = None
    agent: _Open | None = None
    name: str | None = None
    # Of a tool.
    call_id: str | None = None
    begun: bool = False
    execution: agent_trace.Execution | None = None
    # Of an agent: its latest model call, and when that ended, until its usage is known.
    uncounted: tuple[agent_trace.Model, int | None] | None = None
    call_started: int | None = None

    def enter(self, handle: Any) -> None:
        handle._automatic = True
        self.handle = self.blocks.enter_context(handle)

    def settle_call(self, usage: Usage | None = None, error: BaseException | None = None) -> None:
        """A `Model` of the user's own may open no span, or put no usage on it."""
        failed = isinstance(error, Exception) and not isinstance(error, _TRIPWIRES)
        if self.call_started is not None and (usage or failed):
            self.uncounted = (agent_trace.model().start(at=self.call_started), None)
            if error is not None:
                self.uncounted[0].fail(error)
        if self.uncounted is not None:
            call, ended = self.uncounted
            _count(call, vars(usage) if usage else {})
            call.end(at=ended)
        self.uncounted = self.call_started = None

    def exception(self) -> BaseException | None:
        """The SDK ends its spans in `__exit__`, so what is passing through them can be seen."""
        error = sys.exc_info()[1]
        return None if error is self.handling else error

    def close(self) -> None:
        error = self.exception()
        if isinstance(error, _TRIPWIRES):
            if isinstance(self.handle, agent_trace.Interaction | agent_trace.Subagent):
                self.handle.outcome("refused", reason="guardrail")
        elif error is not None:
            self.blocks.__exit__(type(error), error, error.__traceback__)
        self.blocks.close()


class _Processor(tracing.TracingProcessor):
    def __init__(self) -> None:
        self._open: dict[str, _Open] = {}
        # The top span of a resumed run, for which the SDK announces no trace.
        self._resumed_by: dict[str, str] = {}
        # What each open trace waits for. The SDK keeps a trace's id when it resumes a run.
        self._paused: dict[str, runs.Pause] = {}
        self.is_wanted_by: set[object] = set()

    def on_trace_start(self, trace: tracing.Trace) -> None:
        if not self.is_wanted_by:
            return
        run = self._open[trace.trace_id] = _Open()
        self._paused[trace.trace_id] = runs.Pause.take(trace.trace_id)
        if not agent_trace.current().span.is_recording():  # Else the harness opened the turn.
            session_id = getattr(trace, "group_id", None)
            resume = self._pause(trace.trace_id).resume
            run.enter(agent_trace.interaction(None, session_id, agent=trace.name, resume=resume))

    def on_trace_end(self, trace: tracing.Trace) -> None:
        self._end_run(trace.trace_id)

    def on_span_start(self, span: tracing.Span[Any]) -> None:
        if span.trace_id not in self._open and (trace := tracing.get_current_trace()):
            self.on_trace_start(trace)
            self._resumed_by[span.span_id] = trace.trace_id
        if span.trace_id not in self._open:
            return
        data = span.span_data
        opened = self._open[span.span_id] = _Open(name=getattr(data, "name", None))
        if parent := self._open.get(span.parent_id or ""):
            is_agent = isinstance(parent.handle, agent_trace.Subagent)
            opened.agent = parent if is_agent else parent.agent
        if data.type == "agent":
            opened.enter(agent_trace.subagent(data.name))
        elif data.type in _MODEL_TYPES:
            opened.handle = agent_trace.model(getattr(data, "model", None) or None)
            opened.handle._automatic = True
            opened.blocks.enter_context(opened.handle.use())
        elif data.type == "guardrail":
            self._begin_tool(span.parent_id, span.trace_id)
            opened.enter(agent_trace.hook(data.name))
        elif data.type == "handoff":
            opened.enter(agent_trace.handoff())
        elif data.type == "custom":
            opened.enter(agent_trace.step(data.name))
        elif data.type == "function":
            # Not started yet: the SDK opens one span to ask for approval, and another to run.
            opened.handle = agent_trace.tool(data.name)

    def on_function_tool_call_id(self, span: tracing.Span[Any], call_id: str) -> None:
        if tool := self._open.get(span.span_id):
            tool.call_id = call_id

    def on_local_tool_start(self, span: tracing.Span[Any]) -> None:
        current = tracing.get_current_span()
        if current and (tool := self._begin_tool(current.span_id, current.trace_id)):
            tool.execution = tool.blocks.enter_context(agent_trace.execution())

    def on_model_call_start(self, span: tracing.Span[Any]) -> None:
        if (agent := self._open.get(span.span_id)) is None:
            return
        # A call that is rejected on resuming gets no span: its agent just goes back to the model.
        asked = self._pause(span.trace_id).asked
        for call_id, call in list(asked.items()):
            if call.group == agent.name:
                del asked[call_id]
                with agent_trace.tool(call.name, call_id).start(at=call.since):
                    runs.decided(call.since, agent.started, allowed=False)
        agent.call_started = clock.now()

    def on_model_call_end(self, span: tracing.Span[Any], usage: Usage) -> None:
        if agent := self._open.get(span.span_id):
            agent.settle_call(usage)

    def on_span_end(self, span: tracing.Span[Any]) -> None:
        opened, data = self._open.get(span.span_id), span.span_data
        if opened is None:
            return
        try:
            if data.type == "function":
                self._end_tool(span, opened)
            elif data.type in _MODEL_TYPES:
                _end_model(span, opened)
            elif data.type == "agent":
                opened.settle_call(error=opened.exception())
            elif data.type == "handoff":
                opened.handle.update(to=data.to_agent)
            elif data.type == "guardrail" and data.triggered:
                opened.handle.block()
        finally:
            del self._open[span.span_id]
            opened.close()
            if trace_id := self._resumed_by.pop(span.span_id, None):
                self._end_run(trace_id)

    def force_flush(self) -> None:
        agent_trace.flush()

    def shutdown(self) -> None:
        """The recorder has an exit hook of its own."""

    def _end_run(self, trace_id: str) -> None:
        if run := self._open.pop(trace_id, None):
            pause = self._paused.pop(trace_id)
            if pause.asked:
                pause.resume = run.handle.suspend() if run.handle is not None else None
                pause.keep(trace_id)
            run.close()

    def _pause(self, trace_id: str) -> runs.Pause:
        return self._paused.get(trace_id) or runs.Pause()

    def _begin_tool(self, span_id: str | None, trace_id: str, *, allowed: bool = True) -> Any:
        """Start the span of a tool call that has got past asking. None if that is no tool."""
        tool = self._open.get(span_id or "")
        if tool is None or not isinstance(tool.handle, agent_trace.Tool):
            return None
        if not tool.begun:
            tool.begun = True
            asked = self._pause(trace_id).asked.pop(tool.call_id or "", None)
            since = asked.since if asked else tool.started
            tool.enter(tool.handle.start(at=since))
            if asked or not allowed:
                runs.decided(since, tool.started, allowed=allowed)
        return tool

    def _end_tool(self, span: tracing.Span[Any], tool: _Open) -> None:
        data, error = span.span_data, span.error
        if tool.call_id and not (tool.begun or error or tool.exception()):
            asker = tool.agent.name if tool.agent else None
            self._pause(span.trace_id).ask(tool.call_id, data.name, tool.started, asker)
            agent_trace.current().event("approval_requested", tool=data.name, call_id=tool.call_id)
            return
        rejected = str(((error and error["data"]) or {}).get("error")).endswith(_REJECTED)
        self._begin_tool(span.span_id, span.trace_id, allowed=not rejected)
        tool.handle.update(call_id=tool.call_id, arguments=data.input)
        if data.output is not None and not rejected:
            tool.handle.result(data.output)
        if error and not rejected and tool.exception() is None:
            (tool.execution or tool.handle).fail("tool_error")


def _end_model(span: tracing.Span[Any], opened: _Open) -> None:
    call, data, agent = opened.handle, span.span_data, opened.agent
    if (response := getattr(data, "response", None)) is not None:
        call.record(response)
    _count(call, data.usage or {})
    error = opened.exception()
    if isinstance(error, Exception) or (span.error and error is None):
        call.fail(error or "_OTHER")
    if agent is not None:
        agent.settle_call()
    if agent is None or data.usage or error or span.error:
        call.end()
    else:
        agent.uncounted = (call, clock.now())


def _count(call: agent_trace.Model, usage: dict[str, Any]) -> None:
    """The SDK writes zero for whatever the provider did not report."""
    if usage.get("input_tokens") or usage.get("output_tokens"):
        cache = dict(usage.get("input_tokens_details") or {})
        call.usage(
            usage.get("input_tokens"),
            usage.get("output_tokens"),
            cache.get("cached_tokens") or None,
            cache.get("cache_write_tokens") or None,
            dict(usage.get("output_tokens_details") or {}).get("reasoning_tokens") or None,
        )


_processor = _Processor()
registry.adapter_loaded("agents")
