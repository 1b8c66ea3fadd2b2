"""LangGraph's runs, their pauses, and the decisions of LangChain's human-in-the-loop middleware.

LangGraph tells of a pause only the handlers in a run's own configuration, so `stream` and
`astream`, which every run goes through, are wrapped to add one.
"""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from types import FrameType, ModuleType
from typing import Any

from langgraph.callbacks import GraphCallbackHandler

from agent_otel import agent_trace
from agent_otel.integrations import runs
from agent_otel.integrations.langchain import prompt_in
from agent_otel.integrations.patching import Patches
from agent_otel.record.guard import contained
from agent_otel.record.usage.response import fields, items

# A person who answers in the tool's place has not let it run either.
_ALLOWS = {"approve": True, "edit": True, "reject": False, "respond": False}


def install(patches: Patches, pregel: ModuleType) -> None:
    for name, traced in (("stream", _stream), ("astream", _astream)):

        def advice(original: Any, /, *args: Any, traced: Any = traced, **kwargs: Any) -> Any:
            if not runs.is_on():
                return original(*args, **kwargs)
            return agent_trace.bind(traced(original, *args, **kwargs))

        patches.instead(pregel.Pregel, name, advice)


def _stream(
    original: Any, graph: Any, /, input: Any, config: Any = None, **more: Any
) -> Iterator[Any]:
    with _GraphRun(graph, input, config) as run:
        yield from original(graph, input, run.config, **more)


async def _astream(
    original: Any, graph: Any, /, input: Any, config: Any = None, **more: Any
) -> AsyncIterator[Any]:
    with _GraphRun(graph, input, config) as run:
        async with aclosing(original(graph, input, run.config, **more)) as chunks:
            async for chunk in chunks:
                yield chunk


class _GraphRun(runs.Run):
    def __init__(self, graph: Any, given: Any, config: Any) -> None:
        threads = (
            fields(fields(each)("configurable"))("thread_id") for each in (config, graph.config)
        )
        thread = next((each for each in threads if each is not None), None)
        # A graph within another pauses and resumes with the outermost.
        is_outermost = not any(isinstance(run, _GraphRun) for run in runs.runs_around())
        self.key = (
            ("langgraph", graph.name, str(thread)) if is_outermost and thread is not None else None
        )
        self._answers = (
            getattr(given, "resume", None) if type(given).__name__ == "Command" else None
        )
        resumes = self.key if given is None or self._answers is not None else None
        super().__init__(graph.name, prompt_in(given), thread, resumes=resumes, watches=True)
        self.config = _with_handler(config, _Pauses(self, is_outermost))

    def open(self, caller: FrameType, *, for_others: bool = True) -> None:
        super().open(sys._getframe())  # Its generator is bound, and so needs no watching.

    @contained
    def resumed(self) -> None:
        groups: dict[str | None, list[str]] = {}
        for call_id, asked in self.pause.asked.items():
            groups.setdefault(asked.group, []).append(call_id)
        for group, call_ids in groups.items():
            answer = fields(self._answers)(group or "") or self._answers
            decisions = items(fields(answer)("decisions")) or [answer]
            for call_id, decision in zip(call_ids, decisions, strict=False):
                allowed = _ALLOWS.get(fields(decision)("type"))
                if allowed:
                    self.approved.add(call_id)
                elif allowed is False:
                    self.deny(call_id)

    @contained
    def interrupted(self, interrupts: Any) -> None:
        now, unmatched = self.scope._turn.now(), list(self.requested)
        for each in interrupts:
            get = fields(each.value)
            if get("type") == "tool_approval":
                self.pause.ask(get("tool_call_id"), get("name"), now, each.id)
            for place, action in enumerate(map(fields, items(get("action_requests")))):
                # These have no ids, so each is looked for in the model's reply.
                same = (
                    c
                    for c in unmatched
                    if (c["name"], c["args"]) == (action("name"), action("args"))
                )
                if call := next(same, None):
                    unmatched.remove(call)
                self.pause.ask(
                    call["id"] if call else f"{each.id}-{place}", action("name"), now, each.id
                )
        self.suspend(self.key)


class _Pauses(GraphCallbackHandler):
    """It is inherited by all that the graph runs, and heeds only the graph's own events."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = True
    ignore_chain = ignore_retry = ignore_custom_event = True

    def __init__(self, run: _GraphRun, is_outermost: bool) -> None:
        self._run, self._is_outermost = run, is_outermost

    def __deepcopy__(self, memo: object) -> "_Pauses":
        return self

    def on_resume(self, event: Any) -> None:
        if self._is_outermost and runs.current_run() is self._run:
            self._run.resumed()

    def on_interrupt(self, event: Any) -> None:
        if runs.current_run() is self._run and self._run.scope._is_open():
            self._run.interrupted(event.interrupts)


def _with_handler(config: Any, handler: _Pauses) -> Any:
    given = fields(config)("callbacks")
    if given is None or isinstance(given, list | tuple):
        return {**(config or {}), "callbacks": [*(given or ()), handler]}
    if not hasattr(given, "add_handler"):
        return config
    manager = given.copy()
    manager.add_handler(handler)
    return {**config, "callbacks": manager}
