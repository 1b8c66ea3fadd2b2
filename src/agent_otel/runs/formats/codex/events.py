"""Reads `codex exec --json`.

The stream has no times, no model calls and no cost. Usage comes once a turn, as the thread's
running total.
"""

from typing import Any

from agent_otel import conventions as names
from agent_otel.runs.formats.codex import early_events
from agent_otel.runs.formats.stream import StreamReader, deny, exited, fail, keep, reply, retried
from agent_otel.runs.spans import Span
from agent_otel.semantics.coerce import count, integer, mapping, text
from agent_otel.semantics.usage import Usage, usage_since

_ITEM_EVENTS = frozenset({"item.started", "item.updated", "item.completed"})
_THREAD_EVENTS = frozenset({"thread.started", "session.created"})
_TURN_EVENTS = frozenset({"turn.started", "turn.completed", "turn.failed"})
# Each kind of item that is a tool call, with the field that holds its arguments.
_TOOLS = {
    "command_execution": "command",
    "file_change": "changes",
    "mcp_tool_call": "arguments",
    "collab_tool_call": "prompt",
    "web_search": "query",
}
_MESSAGES = frozenset({"agent_message", "assistant_message"})
_NOT_STEPS = frozenset({"reasoning", "todo_list", "plan", "error", "user_message"})
USAGE_KEYS = (
    "input_tokens",
    "output_tokens",
    "cached_input_tokens",
    "cache_write_input_tokens",
    "reasoning_output_tokens",
)


def recognises(event: dict[str, Any]) -> bool:
    kind = text(event.get("type"))
    if kind in _ITEM_EVENTS:
        return "item" in event
    return kind in _THREAD_EVENTS or kind in _TURN_EVENTS or early_events.recognises(event)


class CodexReader(StreamReader):
    NAME = "codex"
    recognises = staticmethod(recognises)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._tools: dict[str, Span] = {}
        self._legacy = early_events.Translator()
        self._prompted = False

    def feed(self, event: dict[str, Any], arrived: int | None = None) -> str | None:
        if arrived is not None:
            self._set_time(arrived, "arrival")
        kind = str(event.get("type"))
        if kind in _ITEM_EVENTS:
            return self._item(mapping(event.get("item")), kind == "item.completed")
        if kind in _THREAD_EVENTS:
            self._cut_off()
            self._session_id = text(event.get("thread_id") or event.get("session_id"))
            self._current()
        elif kind == "turn.started":
            if self._prompted:
                self._cut_off()
            self._current()
            self._prompted = True
        elif kind == "turn.completed":
            self._end_turn("completed", mapping(event.get("usage")))
        elif kind == "turn.failed":
            fail(self._current(), "turn_failed", mapping(event.get("error")).get("message"))
            self._end_turn("failed", {})
        elif kind == "error":
            # A fatal error is followed by `turn.failed`. The others are notices.
            if self._turn and str(event.get("message")).startswith("Reconnecting"):
                retried(self._turn)
        elif (translated := self._legacy.translate(event)) is not None:
            for modern in translated:
                self.feed(modern)
        else:
            return text(mapping(event.get("msg") or event).get("type")) or "(none)"
        return None

    def _current(self) -> Span:
        if self._turn:
            return self._turn
        turn = self._open_turn()
        turn.attributes[names.UNSEEN] = ["model_calls"]
        return turn

    def _cut_off(self) -> None:
        if self._turn:
            self._end_turn(None, self._legacy.usage)

    def _end_turn(self, outcome: str | None, usage: dict[str, Any]) -> None:
        turn = self._current()
        for tool in self._tools.values():
            self._abandon(tool)
        self._tools.clear()
        self._prompted = False
        if usage:
            total = Usage(*[count(usage.get(key)) for key in USAGE_KEYS])
            is_new = self._note_end(turn, (self._session_id, total))
            before = self._sessions.exchange(self._session_id, total) if is_new else None
            spent = usage_since(total, before) if before else None
            # No turn is free, so totals that did not grow have started again.
            turn.usage = spent if spent and spent.input_tokens else total
        self._close_turn(turn, outcome)

    def _item(self, item: dict[str, Any], completed: bool) -> str | None:
        kind = str(item.get("type") or item.get("item_type"))
        if kind in _TOOLS:
            self._tool(item, kind, completed)
        elif kind in _MESSAGES:
            if completed:
                reply(self._current(), item.get("text"))
        elif kind == "context_compaction":
            if completed:
                self._close(self._open(self._current(), "compaction", None, None), self._now)
        elif kind not in _NOT_STEPS:
            return f"item {kind}"
        return None

    def _tool(self, item: dict[str, Any], kind: str, completed: bool) -> None:
        item_id = str(item.get("id"))
        tool = self._tools.pop(item_id, None)
        if tool is None:
            name = str(item.get("tool") or kind)
            if "server" in item:
                name = f"mcp__{item['server']}__{name}"
            # Two changes to one file look alike here, as the stream does not show the patch.
            arguments = item.get(_TOOLS[kind])
            start = None if completed else self._now
            compared = kind != "file_change"
            tool = self._open_tool(self._current(), name, arguments, start, compared=compared)
        if not completed:
            self._tools[item_id] = tool
            return
        status = item.get("status")
        if status == "declined":
            deny(tool)
        elif (code := integer(item.get("exit_code"))) is not None:
            exited(tool, code)
        if tool.status == "ok" and (status == "failed" or item.get("error")):
            fail(tool, "tool_error", mapping(item.get("error")).get("message"))
        keep(tool, names.TOOL_RESULT, item.get("aggregated_output") or item.get("result"))
        # A command that is still running as the turn ends is closed with no exit code.
        never_exited = item.get("exit_code", 0) is None and status == "completed"
        if status == "in_progress" or never_exited:
            self._abandon(tool)
        else:
            self._close(tool, self._now)
