"""LangChain's model and tool calls, through a callback handler that every run is given."""

import sys
from contextvars import ContextVar
from types import FrameType, ModuleType
from typing import Any
from uuid import UUID

from langchain_core.callbacks.base import BaseCallbackHandler

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.integrations import runs
from agent_otel.integrations.patching import Patches
from agent_otel.record.guard import contained
from agent_otel.record.usage.providers.frameworks import replies_in
from agent_otel.record.usage.response import fields, items
from agent_otel.semantics import providers

# By themselves these call no model and no tool.
_NO_RUNS = ("prompt", "parser")
_BETWEEN = ("agent_otel.", "langchain_core.callbacks.")


class _ModelCall(runs.Traced):
    caller = 0
    provider: str | None = None
    # The reply's tool calls are its answer, as with `with_structured_output`.
    is_structured = False


class _Handler(BaseCallbackHandler):
    run_inline = True
    # Events that we have no use for.
    ignore_retry = ignore_retriever = ignore_custom_event = True

    def __init__(self) -> None:
        self.on = False
        self._open: dict[UUID, Any] = {}

    def __reduce__(self) -> str:
        """A copy of a run's configuration has this same handler."""
        return "_handler"

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, parent_run_id: Any = None, **more: Any
    ) -> None:
        if parent_run_id is None and more.get("run_type") not in _NO_RUNS:
            self._start_run(run_id, more.get("name"), inputs)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        if type(outputs) is dict and outputs.get("structured_response") is not None:
            _note_structured_response()
        if run_id in self._open:
            self._close(run_id)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._close(run_id, error)

    def on_chat_model_start(self, serialized: Any, messages: Any, **more: Any) -> None:
        self._start_model(messages[0], **more)

    def on_llm_start(self, serialized: Any, prompts: Any, **more: Any) -> None:
        self._start_model(prompts, **more)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **_: Any) -> None:
        if (call := self._open.get(run_id)) and not call.scope._requests:
            call.scope._note_chunk()

    @contained
    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        if (call := self._open.get(run_id)) is None:
            return
        try:
            if replies := [reply for reply in replies_in(response) if reply]:
                call.scope._record_relayed(replies[0])
                _note_requests(call, items(fields(replies[0])("tool_calls")))
        finally:
            self._close(run_id)

    on_llm_error = on_tool_error = on_chain_error

    @contained
    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **more: Any) -> None:
        if self.on and runs.is_on():
            inputs = more.get("inputs")
            arguments = input_str if inputs is None else inputs
            call = runs.ToolCall(serialized.get("name"), more.get("tool_call_id"), arguments)
            self._open[run_id] = call
            call.open(_caller())

    @contained
    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if (call := self._open.get(run_id)) is None:
            return
        try:
            is_message = getattr(output, "type", None) == "tool"
            call.answered(output.content if is_message else output)
            if is_message and output.status == "error":
                call.fail()
        finally:
            self._close(run_id)

    @contained
    def _start_run(self, run_id: UUID, name: object, inputs: object) -> None:
        if self.on and runs.is_on() and not runs.in_a_turn():
            run = self._open[run_id] = runs.Run(name, prompt_in(inputs), watches=True)
            run.open(_caller(), for_others=False)

    @contained
    def _start_model(self, messages: Any, *, run_id: UUID, **more: Any) -> None:
        if not (self.on and runs.is_on()):
            return
        about, caller = fields(more.get("metadata")), _caller()
        call = _ModelCall(agent_trace.model(about("ls_model_name")))
        call.caller, call.provider = id(caller), about("ls_provider")
        call.is_structured = bool(fields(more.get("options"))("ls_structured_output_format"))
        # `generate` announces all of its prompts, and only then makes their requests.
        current = agent_trace.current()
        for earlier in list(self._open.values()) if isinstance(current, agent_trace.Model) else ():
            if earlier.scope is current and getattr(earlier, "caller", 0) == call.caller:
                earlier.step_out()
                call.scope._in_batch = True
        self._open[run_id] = call
        call.open(caller, for_others=False)
        call.scope.input(messages)

    @contained
    def _close(self, run_id: UUID, error: BaseException | None = None) -> None:
        if (opened := self._open.pop(run_id, None)) is None:
            return
        scope = opened.scope
        provider = getattr(opened, "provider", None)
        if provider and scope._is_open() and names.PROVIDER not in scope._record.attributes:
            scope.update(provider=providers.standard(provider))
        opened.close(error)


def _note_requests(call: _ModelCall, tool_calls: Any) -> None:
    if tool_calls and call.is_structured:
        call.scope._set(names.ANSWER_CALLS, len(tool_calls))
    else:
        for run in runs.runs_around():
            run.requested = tool_calls


@contained
def _note_structured_response() -> None:
    """An agent may give it as the last reply's call of a tool that is named for it."""
    if (run := runs.current_run()) and run.requested:
        run.count_answers()
        run.requested = ()


def _caller() -> FrameType:
    """The frame of the runnable that the callback is about, which may be a generator's."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_BETWEEN):
        frame = frame.f_back
    return frame


def prompt_in(inputs: Any) -> object:
    """The user's words in a run's input, in the usual places."""
    if isinstance(inputs, dict):
        inputs = inputs.get("messages") or inputs.get("input")
    last = inputs[-1] if isinstance(inputs, list) and inputs else inputs
    if isinstance(last, tuple) and len(last) == 2:
        last = {"role": last[0], "content": last[1]}
    get = fields(last)
    if (get("role") or get("type")) in ("user", "human"):
        last = get("content")
    return last if isinstance(last, str) else None


_handler = _Handler()
_registered: list[ModuleType] = []


def install(patches: Patches, hooks: ModuleType) -> None:
    if hooks not in _registered:  # LangChain has no way to take a hook out again.
        hooks.register_configure_hook(ContextVar("agent_otel", default=_handler), inheritable=True)
        _registered.append(hooks)
    _handler.on = True
    patches.on_undo(lambda: setattr(_handler, "on", False))
