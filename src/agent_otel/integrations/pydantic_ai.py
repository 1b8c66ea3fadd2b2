"""Pydantic AI, through a capability. `Agent.iter`, which every run goes through, adds it."""

from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from pydantic_ai import DeferredToolRequests
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    DurableTraits,
    Instrumentation,
)

from agent_otel import agent_trace
from agent_otel.integrations import runs
from agent_otel.integrations.patching import Patches
from agent_otel.record.guard import contained

_FAILED = ("failed", "retried")


def install(patches: Patches, package: ModuleType) -> None:
    def advice(original: Any, /, *args: Any, **given: Any) -> Any:
        if runs.is_on():
            tracing = _Tracing(given.get("deferred_tool_results"))
            given["capabilities"] = [*(given.get("capabilities") or ()), tracing]
        return original(*args, **given)

    patches.instead(package.Agent, "iter", advice)


@dataclass
class _Tracing(AbstractCapability[Any]):
    """One run's. `results` are the answers that it resumes with."""

    results: Any = field(default=None, repr=False)
    _run: Any = field(default=None, repr=False)
    # The calls that the model has asked for and that have no span yet.
    _untraced: set[str] = field(default_factory=set, repr=False)

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost", wraps=[Instrumentation])

    def durable_traits(self) -> DurableTraits:
        return DurableTraits(safe_at_runtime=True)

    async def wrap_run(self, ctx: Any, *, handler: Any) -> Any:
        resumes = _key(ctx.messages) if self.results is not None else None
        about = (ctx.agent and ctx.agent.name, ctx.prompt, ctx.conversation_id)
        with runs.Run(*about, resumes=resumes, watches=True) as self._run:
            if self.results is not None:
                self._untraced = {*self.results.approvals, *self.results.calls}
            try:
                result = await handler()
            except BaseException:
                self._note_results(ctx.messages)
                raise
            self._ended(result)
            return result

    async def wrap_model_request(self, ctx: Any, *, request_context: Any, handler: Any) -> Any:
        self._note_results(request_context.messages)
        with runs.Traced(agent_trace.model(request_context.model.model_name)) as call:
            self._note_input(call.scope, request_context.messages)
            response = await handler(request_context)
            call.scope._record_relayed(response)
            self._note_response(response, request_context)
            return response

    async def wrap_tool_execute(
        self, ctx: Any, *, call: Any, args: Any, handler: Any, **_: Any
    ) -> Any:
        self._untraced.discard(call.tool_call_id)
        if ctx.tool_call_approved and self._run is not None:
            self._run.approved.add(call.tool_call_id)
        with runs.ToolCall(call.tool_name, call.tool_call_id, call.args) as tool:
            return tool.answered(await handler(args))

    @contained
    def _note_input(self, call: agent_trace.Model, messages: Any) -> None:
        call.input(messages, getattr(messages[-1], "instructions", None) if messages else None)

    @contained
    def _note_response(self, response: Any, request: Any) -> None:
        answers = {tool.name for tool in request.model_request_parameters.output_tools}
        for call in response.tool_calls if self._run is not None else ():
            if call.tool_name in answers:
                self._run.count_answers()
            else:
                self._untraced.add(call.tool_call_id)

    @contained
    def _note_results(self, messages: Any) -> None:
        """A call that was denied, invalid or run elsewhere is known only by its result."""
        parts = [part for each in messages[-2:] if each.kind == "request" for part in each.parts]
        for part in parts if self._untraced else ():
            call_id = getattr(part, "tool_call_id", None)
            if call_id not in self._untraced:
                continue
            self._untraced.remove(call_id)
            outcome = getattr(part, "outcome", "retried")
            if outcome == "denied":
                self._run.deny(call_id, part.tool_name)
            elif outcome in (*_FAILED, "success"):
                asked = self._run.pause.asked.pop(call_id, None)
                tool = agent_trace.tool(part.tool_name, call_id, parent=self._run.scope)
                tool.start(at=asked and asked.since)
                if outcome in _FAILED:
                    tool.fail("tool_error")
                tool.end(at=asked and self._run.started)

    @contained
    def _ended(self, result: Any) -> None:
        run, messages = self._run, result.all_messages()
        self._note_results(messages)
        if isinstance(result.output, DeferredToolRequests) and run.scope._is_open():
            for call in (*result.output.approvals, *result.output.calls):
                run.pause.ask(call.tool_call_id, call.tool_name, run.scope._turn.now())
            run.suspend(_key(messages))
        else:
            run.scope.answer(result.output)


def _key(messages: Any) -> object:
    """A paused run is known by the calls of its last response, which every history keeps."""
    last = next((each for each in reversed(messages) if each.kind == "response"), None)
    return last and ("pydantic_ai", sorted(call.tool_call_id for call in last.tool_calls))
