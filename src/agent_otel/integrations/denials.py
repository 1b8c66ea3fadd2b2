"""Frameworks whose own spans tell the truth, but for the calls that were held back or refused."""

import importlib
from types import ModuleType
from typing import Any

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.integrations import runs
from agent_otel.integrations.patching import Patches
from agent_otel.record.guard import contained


def install(patches: Patches, module: ModuleType) -> None:
    _INSTALLERS[module.__name__](patches, module)


def _strands(patches: Patches, hooks: ModuleType) -> None:
    """A call that a hook interrupts or cancels has no span."""

    async def invoke(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        event, interrupts = result = await original(*args, **kwargs)
        if isinstance(event, hooks.BeforeToolCallEvent):
            get = event.tool_use.get
            if interrupts:
                runs.waits(get("toolUseId"))
            elif event.cancel_tool:
                runs.denied(get("name"), get("toolUseId"), "hook", get("input"))
        return result

    patches.instead(hooks.HookRegistry, "invoke_callbacks_async", invoke)


def _agent_framework(patches: Patches, package: ModuleType) -> None:
    """A call that waits for approval, or that the user rejects, has no span."""

    def rejected(call: Any, **_: Any) -> None:
        runs.denied(call.name, call.call_id, "user", call.arguments)

    def asks(kind: type, /, *args: Any, **given: Any) -> Any:
        runs.waits(getattr(given.get("function_call"), "call_id", None))
        return request(kind, *args, **given)

    content = package.Content
    request = content.from_function_approval_request.__func__
    patches.set(content, "from_function_approval_request", classmethod(asks))
    patches.around(importlib.import_module("agent_framework._tools"), "_rejection_result", rejected)


def _google_adk(patches: Patches, contexts: ModuleType) -> None:
    """A call that asks for confirmation has a span that succeeds, and a rejected one fails."""
    original = contexts.Context.tool_confirmation

    def asks(*_: Any, **__: Any) -> None:
        if isinstance(tool := agent_trace.current(), agent_trace.Tool):
            tool._set(names.OUTCOME, "suspended")

    @contained
    def heed(answer: Any) -> None:
        # With a payload, it is for the tool to say what the answer means.
        is_refusal = answer is not None and not answer.confirmed and answer.payload is None
        if is_refusal and isinstance(tool := agent_trace.current(), agent_trace.Tool):
            runs.mark_denied(tool, "user")

    def confirmation(context: Any) -> Any:
        answer = original.__get__(context)
        heed(answer)
        return answer

    patches.around(contexts.Context, "request_confirmation", asks)
    patches.set(contexts.Context, "tool_confirmation", original.getter(confirmation))


_INSTALLERS = {
    "strands.hooks": _strands,
    "agent_framework": _agent_framework,
    "google.adk.agents.context": _google_adk,
}
