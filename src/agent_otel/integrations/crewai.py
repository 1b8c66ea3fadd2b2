"""CrewAI's crews, flows, agents and tools. Its model calls are seen in the providers' SDKs.

Its event bus calls handlers later and on other threads, so the methods themselves are wrapped.
"""

from types import ModuleType
from typing import Any

from crewai.hooks import tool_hooks
from crewai.tools.base_tool import BaseTool, Tool
from crewai.tools.structured_tool import CrewStructuredTool

from agent_otel.integrations import runs
from agent_otel.integrations.patching import Patches


def install(patches: Patches, crewai: ModuleType) -> None:
    wrapped: dict[Any, tuple[Any, ...]] = {
        crewai.Crew: (_crew, "kickoff", "akickoff"),
        crewai.Agent: (_agent, "kickoff", "kickoff_async", "execute_task", "aexecute_task"),
        BaseTool: (_tool, "run", "arun"),
        Tool: (_tool, "run", "arun"),
        CrewStructuredTool: (_structured_tool, "invoke", "ainvoke"),
    }
    for kind, (opening, *methods) in wrapped.items():
        for method in methods:
            patches.around(kind, method, opening)
    patches.around(crewai.Flow, "kickoff_async", _flow)
    patches.instead(tool_hooks, "run_before_tool_call_hooks", _before_tool)


def _crew(crew: Any, /, *_: Any, **__: Any) -> runs.Run | None:
    # A streaming crew returns at once, and calls this again on a thread of its own.
    return None if crew.stream else runs.Run(crew.name)


def _flow(flow: Any, /, *_: Any, **__: Any) -> runs.Run | None:
    is_crewais_own = type(flow).__module__.startswith("crewai.")  # An agent's loop is a flow.
    return (
        None if is_crewais_own or getattr(flow, "stream", False) else runs.Run(type(flow).__name__)
    )


def _agent(agent: Any, /, *args: Any, **given: Any) -> runs.Run | None:
    work = args[0] if args else given.get("task") or given.get("messages")
    prompt = work if isinstance(work, str) else getattr(work, "description", None)
    if (run := runs.current_run()) and run.runner is agent:
        return None  # One of these methods has called another, or itself to try again.
    # The crew's inputs are filled into a role.
    return runs.Run(getattr(agent, "_original_role", None) or agent.role, prompt, runner=agent)


class _ToolCall(runs.ToolCall):
    def answered(self, value: Any) -> Any:
        if type(value).__name__ == "ToolFailure":
            self.fail()
        return super().answered(value)


def _tool(tool: Any, /, *args: Any, **arguments: Any) -> runs.ToolCall:
    return _ToolCall(tool.name, None, arguments or args)


def _structured_tool(tool: Any, /, input: Any = None, *_: Any, **__: Any) -> runs.ToolCall:
    return _ToolCall(tool.name, None, input)


def _before_tool(original: Any, context: Any) -> Any:
    blocked = original(context)
    if blocked:
        runs.denied(context.tool_name, None, "hook", context.tool_input)
    return blocked
