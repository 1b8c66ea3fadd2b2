"""LlamaIndex's workflows, agents, engines and tools, through a handler of its spans.

Its model calls are seen in the providers' SDKs.
"""

import sys
from types import ModuleType
from typing import Any

from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.span_handlers import BaseSpanHandler
from llama_index.core.tools import BaseTool
from llama_index.core.workflow import Workflow

from agent_otel import conventions as names
from agent_otel.integrations import runs
from agent_otel.integrations.patching import Patches
from agent_otel.record.guard import contained

_open: dict[str, Any] = {}


def install(patches: Patches, core: ModuleType) -> None:
    handler, handlers = _Handler(), get_dispatcher()
    handlers.add_span_handler(handler)

    def remove() -> None:
        handler.on = False  # It stays until the spans that it has opened are over.

    patches.on_undo(remove)


class _Handler(BaseSpanHandler[Any]):
    on: bool = True

    def span_enter(self, id_: str, bound_args: Any, instance: Any = None, **_: Any) -> None:
        if self.on and runs.is_on():
            _enter(id_, bound_args.arguments, instance)

    def span_exit(
        self, id_: str, bound_args: Any, instance: Any = None, result: Any = None, **_: Any
    ) -> None:
        if id_ in _open:
            _exit(_open.pop(id_), result)

    def span_drop(
        self, id_: str, bound_args: Any, instance: Any = None, err: Any = None, **_: Any
    ) -> None:
        if id_ in _open:
            _open.pop(id_).close(err)

    def new_span(self, *_: Any, **__: Any) -> None:
        """The base class keeps spans by these three, which the methods above do not call."""

    prepare_to_exit_span = prepare_to_drop_span = new_span


@contained
def _enter(span_id: str, arguments: Any, instance: Any) -> None:
    method = span_id.partition("-")[0].rpartition(".")[2]
    block: runs.Traced
    if method == "call_tool" and hasattr(asked := arguments.get("ev"), "tool_id"):
        block = runs.ToolCall(asked.tool_name, asked.tool_id, asked.tool_kwargs)
    elif isinstance(instance, BaseTool) and method in ("call", "acall", "__call__"):
        given = arguments.get("kwargs") or arguments.get("args") or arguments.get("input")
        block = runs.ToolCall(instance.metadata.name, None, given)
    elif isinstance(instance, Workflow) and method == "run":
        name = getattr(instance, "name", None) or type(instance).__name__
        block = runs.Run(name, getattr(arguments.get("start_event"), "user_msg", None))
    elif isinstance(instance, BaseQueryEngine | BaseChatEngine) and not runs.in_a_turn():
        block = runs.Run(type(instance).__name__, next(iter(arguments.values()), None))
    else:
        return
    _open[span_id] = block
    block.open(sys._getframe())


@contained
def _exit(block: Any, result: Any) -> None:
    error = None
    try:
        if isinstance(block, runs.ToolCall):
            output = getattr(result, "tool_output", result)
            if not hasattr(output, "is_error"):  # The step waits for an event, and runs again.
                block.scope._set(names.OUTCOME, "suspended" if result is None else None)
            elif not output.is_error:
                block.answered(output.raw_output)
            elif (error := output.exception) is None:
                block.fail()
    finally:
        block.close(error)
