"""Turns the `{"id": ..., "msg": {...}}` events of early Codex versions into today's."""

from typing import Any

from agent_otel.semantics.coerce import count, mapping

_Event = dict[str, Any]
_CALLS = {
    "exec_command": "command_execution",
    "patch_apply": "file_change",
    "mcp_tool_call": "mcp_tool_call",
    "web_search": "web_search",
}
_SILENT = ("agent_reasoning", "background_event", "turn_diff", "plan_update", "stream_error")


def recognises(event: _Event) -> bool:
    return "id" in event and isinstance(mapping(event.get("msg")).get("type"), str)


class Translator:
    def __init__(self) -> None:
        # The thread's running total.
        self.usage: dict[str, Any] = {}

    def translate(self, event: _Event) -> list[_Event] | None:
        """Today's events for an early one, or None if it is not known."""
        if not recognises(event):
            return None
        message = event["msg"]
        kind: str = message["type"]
        call, _, phase = kind.rpartition("_")
        if call in _CALLS and phase in ("begin", "end"):
            return [_call(message, _CALLS[call], ended=phase == "end")]
        if kind == "session_configured":
            return [{"type": "thread.started", "thread_id": message.get("session_id")}]
        if kind == "task_started":
            return [{"type": "turn.started"}]
        if kind == "task_complete":
            return [{"type": "turn.completed", "usage": self.usage}]
        if kind == "error":
            return [{"type": "turn.failed", "error": message}]
        if kind == "agent_message":
            item = {"type": kind, "text": message.get("message")}
            return [{"type": "item.completed", "item": item}]
        if kind == "token_count":
            self._count(message)
            return []
        return [] if phase == "delta" or kind.startswith(_SILENT) else None

    def _count(self, message: _Event) -> None:
        """The earliest versions give each call's counts, and later ones the total."""
        if total := mapping(mapping(message.get("info")).get("total_token_usage")):
            self.usage = total
            return
        for key, value in message.items():
            if (amount := count(value)) is not None:
                self.usage[key] = (count(self.usage.get(key)) or 0) + amount


def _call(message: _Event, kind: str, *, ended: bool) -> _Event:
    result = mapping(message.get("result"))
    failed = message.get("success") is False or "Err" in result
    failed = failed or mapping(result.get("Ok")).get("isError") is True
    item = {
        **message,
        **mapping(message.get("invocation")),
        "id": message.get("call_id"),
        "type": kind,
        "status": "failed" if failed else "completed",
    }
    return {"type": "item.completed" if ended else "item.started", "item": item}
