"""Tool calls, permission waits, hooks and subagents, as the SDK's callbacks report them.

The callbacks run on the SDK's own tasks, so every span here names its parent.
"""

import dataclasses
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import claude_agent_sdk as sdk

from agent_otel import agent_trace
from agent_otel.record import clock
from agent_otel.record.guard import report

_EXIT_CODE = re.compile(r"Exit code (\d{1,3})\b")
_SUBAGENT_TOOLS = ("Agent", "Task")


@contextmanager
def contained() -> Iterator[None]:
    """A message or callback that we misread must not stop the agent."""
    try:
        yield
    except Exception as error:
        report("a message of the SDK", error)


@dataclasses.dataclass
class _Call:
    name: str
    span: agent_trace.Tool
    # When it began or, if that is later, was approved.
    cleared_at: int = dataclasses.field(default_factory=clock.now)
    denied: bool = False
    ended: bool = False

    def deny(self, by: str) -> None:
        if not (self.denied or self.ended):
            self.denied = True
            with agent_trace.permission_wait(parent=self.span) as wait:
                wait.deny(by=by)

    def end(self) -> None:
        self.ended = True
        self.span.end()


class Tools:
    def __init__(self, turn: Callable[[], agent_trace.Interaction | None]) -> None:
        self._turn = turn
        # These are by the id of the call or of the subagent, and last for one turn.
        self._calls: dict[str, _Call] = {}
        self._requested: dict[str, sdk.ToolUseBlock] = {}
        self._subagents: dict[str, agent_trace.Subagent] = {}

    def hooks(self, given: dict[Any, list[sdk.HookMatcher]]) -> dict[Any, list[sdk.HookMatcher]]:
        """The harness's hooks, each timed as a span, and ours beside them."""
        hooks = {
            event: [
                dataclasses.replace(matcher, hooks=[self._timed(event, h) for h in matcher.hooks])
                for matcher in matchers
            ]
            for event, matchers in given.items()
        }
        ours: dict[str, Callable[[Any], object]] = {
            "PreToolUse": self._call_of,
            "PostToolUse": self._ran,
            "PostToolUseFailure": self._ran,
            "SubagentStart": self._subagent_started,
            "SubagentStop": self._subagent_stopped,
        }
        for event, note in ours.items():
            hooks.setdefault(event, []).append(sdk.HookMatcher(hooks=[_as_hook(note)]))
        return hooks

    def waiting_on(self, can_use_tool: Any) -> Any:
        async def ask(name: str, arguments: Any, context: sdk.ToolPermissionContext) -> Any:
            call = self._calls.get(context.tool_use_id or "")
            with agent_trace.permission_wait(parent=call.span if call else self._turn()) as wait:
                answer = await can_use_tool(name, arguments, context)
                denied = not isinstance(answer, sdk.PermissionResultAllow)
                (wait.deny if denied else wait.allow)(by="user")
            if call is not None:
                call.denied, call.cleared_at = denied, clock.now()
            return answer

        return ask

    def read(self, message: sdk.Message) -> None:
        """Messages tell of the calls that never ran, for which no hook fires."""
        if isinstance(message, sdk.SystemMessage) and message.subtype == "permission_denied":
            if call := self._call_by_id(message.data.get("tool_use_id", "")):
                call.deny(by="rule")
        elif isinstance(message, sdk.AssistantMessage | sdk.UserMessage):
            for block in message.content if isinstance(message.content, list) else ():
                if isinstance(block, sdk.ToolUseBlock):
                    self._requested[block.id] = block
                elif isinstance(block, sdk.ToolResultBlock):
                    self._answered(block)

    def end_all(self) -> None:
        for subagent in self._subagents.values():
            subagent.end()
        for call in self._calls.values():
            call.end()
        self._calls, self._requested, self._subagents = {}, {}, {}

    def _timed(self, event: str, hook: Any) -> Any:
        async def timed(given: Any, call_id: str | None, context: Any) -> Any:
            call, blocked = None, False
            with contained():
                call = self._call_of(given)
            parent = call.span if call else self._agent_of(given)
            with agent_trace.hook(event, parent=parent) as span:
                answer = await hook(given, call_id, context)
                with contained():
                    if blocked := _blocks(answer or {}):
                        span.block()
            if blocked and call is not None and event == "PreToolUse":
                call.deny(by="hook")
            return answer

        return timed

    def _agent_of(self, given: Any) -> agent_trace.Scope | None:
        return self._subagents.get(given.get("agent_id")) or self._turn()

    def _call_of(self, given: Any) -> _Call | None:
        """The call that a hook is about. The harness's hook may be the first to hear of it."""
        call_id = given.get("tool_use_id")
        if call_id and call_id not in self._calls:
            self._begin(call_id, given["tool_name"], given["tool_input"], self._agent_of(given))
        return self._calls.get(call_id)

    def _call_by_id(self, call_id: str) -> _Call | None:
        if call_id not in self._calls and (block := self._requested.get(call_id)):
            self._begin(call_id, block.name, block.input, self._turn())
        return self._calls.get(call_id)

    def _begin(self, call_id: str, name: str, arguments: object, parent: object) -> None:
        span = agent_trace.tool(name, call_id, arguments, parent=parent).start()
        self._calls[call_id] = _Call(name, span)

    def _ran(self, given: Any) -> None:
        call = self._call_of(given)
        if call is None or call.ended:
            return
        took = given.get("duration_ms")
        started = call.cleared_at if took is None else clock.now() - int(took * 1e6)
        run = agent_trace.execution(parent=call.span).start(at=max(started, call.cleared_at))
        if "error" not in given:
            call.span.result(given.get("tool_response"))
        elif call.name == "Bash" and (code := _EXIT_CODE.match(given["error"])):
            run.exited(int(code[1]))
        elif not given.get("is_interrupt"):
            run.fail("tool_error")
        run.end()
        call.end()

    def _answered(self, result: sdk.ToolResultBlock) -> None:
        call = self._call_by_id(result.tool_use_id)
        self._requested.pop(result.tool_use_id, None)
        if call is not None and not call.ended:
            if result.is_error and not call.denied:
                call.span.fail("tool_error")
            call.end()

    def _subagent_started(self, given: Any) -> None:
        # The hook does not name the call that started it, so that is known only if there is one.
        calls = [c for c in self._calls.values() if c.name in _SUBAGENT_TOOLS and not c.ended]
        parent = calls[0].span if len(calls) == 1 else self._turn()
        subagent = agent_trace.subagent(given.get("agent_type"), parent=parent)
        self._subagents[given["agent_id"]] = subagent.start()

    def _subagent_stopped(self, given: Any) -> None:
        if subagent := self._subagents.get(given["agent_id"]):
            subagent.end()


def _as_hook(note: Callable[[Any], object]) -> Any:
    async def hook(given: Any, *_: object) -> dict[str, Any]:
        with contained():
            note(given)
        return {}

    return hook


def _blocks(answer: dict[str, Any]) -> bool:
    return bool(
        answer.get("decision") == "block"
        or answer.get("continue_") is False
        or answer.get("hookSpecificOutput", {}).get("permissionDecision") == "deny"
    )
