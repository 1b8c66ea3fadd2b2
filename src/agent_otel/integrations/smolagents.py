"""smolagents' runs and tools. Its model calls are seen in the providers' SDKs."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from agent_otel import agent_trace
from agent_otel.integrations import runs
from agent_otel.integrations.patching import Patches


def install(patches: Patches, smolagents: ModuleType) -> None:
    patches.instead(smolagents.MultiStepAgent, "run", _run)
    patches.around(smolagents.Tool, "__call__", _tool)


def _run(original: Any, agent: Any, /, *args: Any, **given: Any) -> Any:
    task = args[0] if args else given.get("task")
    if args[1] if len(args) > 1 else given.get("stream"):
        return agent_trace.bind(_steps(agent, task, original(agent, *args, **given)))
    with _opened(agent, task):
        return original(agent, *args, **given)


def _steps(agent: Any, task: Any, steps: Iterator[Any]) -> Iterator[Any]:
    with _opened(agent, task):
        yield from steps


def _opened(agent: Any, task: Any) -> runs.Run:
    return runs.Run(getattr(agent, "name", None) or type(agent).__name__, task, runner=agent)


def _tool(tool: Any, /, *args: Any, **arguments: Any) -> runs.ToolCall | None:
    arguments.pop("sanitize_inputs_outputs", None)
    if tool.name != "final_answer":
        return runs.ToolCall(
            tool.name, None, dict(zip(tool.inputs, args, strict=False)) | arguments
        )
    if run := runs.current_run():
        run.scope.answer(args[0] if args else arguments.get("answer"))
        # A `CodeAgent` calls it from code, not by a tool call of the model's.
        run.count_answers(not hasattr(run.runner, "python_executor"))
    return None
