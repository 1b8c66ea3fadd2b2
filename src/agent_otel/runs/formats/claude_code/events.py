"""Reads Claude Code's `--output-format stream-json`, and `json`, which is its last line.

A model call is several lines that repeat its opening usage, and some calls have no line at all.
The true totals come with the `result`, so model spans are held until then.
"""

from collections import deque
from typing import Any

from agent_otel import conventions as names
from agent_otel.runs.formats import look_alikes
from agent_otel.runs.formats.claude_code import tool_results, usage
from agent_otel.runs.formats.stream import (
    StreamReader,
    deny,
    derived_id,
    exited,
    fail,
    reply,
    retried,
)
from agent_otel.runs.spans import Span
from agent_otel.runs.times import timestamp
from agent_otel.semantics.coerce import count, identifier, integer, mapping, mappings, number, text
from agent_otel.semantics.usage import NO_USAGE, Usage

_Event = dict[str, Any]
_SILENT = frozenset(
    {
        "auth_status",
        "control_cancel_request",
        "control_request",
        "control_response",
        "keep_alive",
        "prompt_suggestion",
        "rate_limit_event",
        "tool_progress",
        "tool_use_summary",
        "system background_tasks_changed",
        "system files_persisted",
        "system hook_progress",
        "system notification",
        "system post_turn_summary",
        "system session_state_changed",
        "system status",
        "system task_notification",
        "system task_progress",
        "system task_updated",
        "system thinking_tokens",
    }
)
_CONFIG = {
    "model": "model",
    "permissionMode": "permission_mode",
    "sandbox_enabled": "sandbox",
    "effort": "effort",
    "claude_code_version": "client_version",
}
_NOT_IN_A_RESULT = ["exit_codes", "failed_tool_calls", "model_calls", "tool_calls"]
_HOOKS_BEFORE_A_TURN = ("SessionStart", "Setup", "UserPromptSubmit")


def is_imitation(event: _Event) -> bool:
    """Whether it opens another program's stream. Every version of ours lists its MCP servers."""
    if event.get("type") != "system" or "claude_code_version" in event:
        return False
    lacks_servers = event.get("subtype") == "init" and "cwd" in event and "mcp_servers" not in event
    return lacks_servers or look_alikes.is_one(event)


def recognises(event: _Event) -> bool:
    kind = event.get("type")
    if kind == "control_response":
        return "request_id" in mapping(event.get("response"))
    if kind in ("assistant", "user"):
        return type(event.get("message")) is dict
    return (kind in ("system", "result") and "subtype" in event) or kind == "stream_event"


def _lane(event: _Event) -> str | None:
    """The id of the tool call that started the line's subagent, or None for the main agent."""
    lane = event.get("parent_tool_use_id")
    return lane if type(lane) is str else None


class ClaudeReader(StreamReader):
    NAME = "claude-code"
    recognises = staticmethod(recognises)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._previous: Span | None = None
        self._initialised = self._has_tasks = self._held_back = self._imitated = False
        # Turns that are over but have had no result yet.
        self._waiting: deque[Span] = deque()
        self._calls: dict[str, Span] = {}
        # These three are by lane.
        self._streaming: dict[str | None, Span] = {}
        self._ready_at: dict[str | None, int | None] = {}
        self._agents: dict[str | None, Span] = {}
        # By call id.
        self._running: dict[str | None, Span] = {}
        self._asked: set[str | None] = set()
        # Calls that gave an error, which the `result` may yet name as denied.
        self._doubtful: list[Span] = []
        self._hooks: dict[str | None, Span] = {}

    def feed(self, event: _Event, arrived: int | None = None) -> str | None:
        kind = event.get("type") or "(none)"
        if type(kind) is not str:
            return str(kind)
        if kind == "system":
            kind = f"system {event.get('subtype')}"
            if kind in ("system init", "system session_start"):
                self._imitated = is_imitation(event)
        if kind in _SILENT:
            return None
        handle = None if self._imitated else _HANDLERS.get(kind)
        if handle is None:
            if self._turn and "tool" in kind and not self._imitated:
                self._turn.attributes[names.UNSEEN] = _NOT_IN_A_RESULT
            return kind
        if arrived is not None:
            self._set_time(arrived, "arrival")
        else:
            self._set_time(timestamp(event.get("timestamp") or event.get("written_at")), "events")
        handle(self, event)
        return None

    def _current(self, event: _Event) -> Span:
        if self._turn is None:
            self._session_id = text(event.get("session_id")) or self._session_id
            self._ready_at[None], self._initialised = self._now, False
            return self._open_turn(identifier(event.get("uuid")))
        return self._turn

    def _holder(self, event: _Event) -> Span:
        """A subagent's lines go under the call that started it, even after that turn's end."""
        tool = self._agents.get(_lane(event)) if self._agents else None
        return tool or self._turn or self._current(event)

    def _cut_off(self) -> None:
        for span in (*self._running.values(), *self._hooks.values()):
            self._abandon(span)
        self._running.clear()
        self._hooks.clear()
        self._release()
        for turn in filter(None, (*self._waiting, self._turn)):
            self._close_turn(turn, None)
        self._waiting.clear()

    def _release(self) -> None:
        for span in (*self._calls.values(), *self._doubtful):
            self._close(span, span.end)
        self._calls.clear()
        self._streaming.clear()
        self._doubtful.clear()
        self._asked.clear()

    def _init(self, event: _Event) -> None:
        """While a task runs in the background, results are held back until the last turn ends."""
        if self._turn and self._initialised:
            busy = any(tool.parent_id == self._turn.span_id for tool in self._running.values())
            if self._has_tasks and not busy and event.get("session_id") == self._session_id:
                self._turn.end = self._ready_at[None]
                self._waiting.append(self._turn)
                self._turn = None
            else:
                self._cut_off()
        attributes = self._current(event).attributes
        self._initialised, self._held_back = True, bool(self._waiting)
        self._ready_at[None] = self._now
        for key, name in _CONFIG.items():
            if isinstance(event.get(key), str | bool):
                attributes[names.CONFIG_PREFIX + name] = event[key]

    def _call(self, event: _Event, message: _Event) -> Span:
        """The call that a line belongs to. It began when its agent last had all it needed."""
        key, lane = f"{message.get('id') or len(self._calls)}", _lane(event)
        call = self._calls.get(key)
        if call is None:
            model = text(message.get("model"))
            call = self._open(self._holder(event), "model", model, self._ready_at.get(lane))
            call.call_id, call.provider = identifier(message.get("id")), "anthropic"
            call.usage = usage.of_message(mapping(message.get("usage")), final=False)
            call.one_hour_writes = usage.one_hour_writes(message.get("usage"))
            self._calls[key] = call
        call.end = self._ready_at[lane] = self._now
        return call

    def _assistant(self, event: _Event) -> None:
        message = mapping(event.get("message"))
        holder = self._holder(event)
        if message.get("model") == "<synthetic>":
            return
        call = self._call(event, message)
        if message.get("stop_reason") and "usage" in message:
            call.usage = usage.of_message(mapping(message["usage"]), final=True)
        for block in mappings(message.get("content")):
            kind = block.get("type")
            if kind == "text" and holder is self._turn:
                reply(holder, block.get("text"))
            elif kind == "tool_use":
                self._tool_use(holder, block)

    def _stream_event(self, event: _Event) -> None:
        inner, lane = mapping(event.get("event")), _lane(event)
        kind = inner.get("type")
        if kind == "message_start":
            self._streaming[lane] = self._call(event, mapping(inner.get("message")))
        elif kind == "message_delta" and (call := self._streaming.get(lane)):
            call.usage = usage.after_delta(call.usage or NO_USAGE, mapping(inner.get("usage")))
            call.end = self._now or call.end

    def _tool_use(self, holder: Span, block: _Event) -> None:
        call_id, name = identifier(block.get("id")), text(block.get("name")) or "unknown"
        if call_id and call_id in self._asked:
            return
        self._asked.add(call_id)
        tool = self._running[call_id] = self._open_tool(holder, name, block.get("input"), self._now)
        tool.call_id = call_id
        if call_id and name in ("Agent", "Task", "Skill"):
            self._agents[call_id] = tool
            self._ready_at[call_id] = self._now
        if name == "Skill" and (skill := text(mapping(block.get("input")).get("skill"))):
            tool.attributes[names.SKILL_NAME] = skill

    def _user(self, event: _Event) -> None:
        self._ready_at[_lane(event)] = self._now
        for block in mappings(mapping(event.get("message")).get("content")):
            if block.get("type") != "tool_result":
                continue
            call_id = identifier(block.get("tool_use_id"))
            tool = self._running.pop(call_id, None)
            if tool is None and call_id in self._asked:
                continue
            if tool is None:  # The start of the stream is missing.
                tool = self._open_tool(self._holder(event), "unknown", None, None)
                tool.call_id = call_id
            tool_results.settle(tool, block, event)
            if name := tool.attributes.get(names.SKILL_NAME):
                skill = self._open(tool, "skill", name, tool.start)
                skill.attributes[names.SKILL_STATUS] = (
                    "failed" if block.get("is_error") else "loaded"
                )
                self._close(skill, self._now)
            if tool.status == "error" and tool.exit_code is None:
                tool.end = self._now
                self._doubtful.append(tool)
            else:
                self._close(tool, self._now)

    def _denied(self, event: _Event) -> None:
        if tool := self._running.get(text(event.get("tool_use_id"))):
            deny(tool)

    def _open_hook(self, event: _Event, start: int | None) -> Span:
        name = text(event.get("hook_name") or event.get("hook_event")) or "unknown"
        late = self._turn is None and not name.startswith(_HOOKS_BEFORE_A_TURN)
        holder = (late and self._previous) or self._current(event)
        return self._open(holder, "hook", name, start)

    def _hook_started(self, event: _Event) -> None:
        self._hooks[text(event.get("hook_id"))] = self._open_hook(event, self._now)

    def _hook_response(self, event: _Event) -> None:
        hook = self._hooks.pop(text(event.get("hook_id")), None) or self._open_hook(event, None)
        code = integer(event.get("exit_code"))
        if code == 2:  # The exit status by which a hook blocks.
            hook.attributes[names.HOOK_BLOCKED] = True
        elif code and event.get("outcome") != "cancelled":
            exited(hook, code)
        elif event.get("outcome") == "error":
            fail(hook, "hook_error")
        self._close(hook, self._now)

    def _compaction(self, event: _Event) -> None:
        said = mapping(event.get("compact_metadata"))
        span = self._open(self._holder(event), "compaction", None, None)
        for key, name in (("pre_tokens", names.TOKENS_BEFORE), ("post_tokens", names.TOKENS_AFTER)):
            if (tokens := count(said.get(key))) is not None:
                span.attributes[name] = tokens
        self._close(span, self._now)

    def _task_started(self, event: _Event) -> None:
        self._has_tasks = True

    def _retry(self, event: _Event) -> None:
        retried(self._current(event))

    def _result(self, event: _Event) -> None:
        alone = self._turn is None and not self._waiting
        turn = self._previous = self._waiting.popleft() if self._waiting else self._current(event)
        if alone:
            turn.start = None
            turn.attributes[names.UNSEEN] = _NOT_IN_A_RESULT
        self._apply_denials(turn, mappings(event.get("permission_denials")), alone=alone)
        if (duration := number(event.get("duration_ms"))) is not None:
            turn.attributes[names.DURATION_MS] = int(duration) if duration % 1 == 0 else duration
        self._note_end(turn, identifier(event.get("uuid")) or derived_id(16, event))
        before = self._sessions.totals.get(self._session_id)
        spent = usage.settle(event, list(self._calls.values()), turn, before, self._held_back)
        self._sessions.totals[self._session_id] = spent.running
        if spent.other_cost is not None:
            turn.usage = Usage(cost_usd=spent.other_cost)
        one_hour = usage.one_hour_writes(event.get("usage")) or 0
        one_hour -= sum(call.one_hour_writes or 0 for call in self._calls.values())
        for model, unlisted in spent.unlisted.items():
            span = self._open(turn, "usage", model or None, self._now)
            span.usage = unlisted
            # The result gives these for the main agent, and not by model.
            span.one_hour_writes = max(0, min(one_hour, unlisted.cache_write_tokens or 0)) or None
            one_hour -= span.one_hour_writes or 0
            self._close(span, self._now)
        self._release()
        subtype = text(event.get("subtype")) or "error"
        if str(event.get("terminal_reason")).startswith("aborted"):
            self._close_turn(turn, "cancelled")
        elif event.get("is_error") or subtype.startswith("error_"):
            cause = subtype if subtype != "success" else text(event.get("terminal_reason"))
            cause = cause if cause and cause != "completed" else "error"
            fail(turn, cause, event.get("errors") or event.get("result"))
            self._close_turn(turn, "failed")
        else:
            if alone and event.get("result"):
                reply(turn, event["result"])
            self._close_turn(turn, "completed")

    def _apply_denials(self, turn: Span, denials: list[_Event], *, alone: bool) -> None:
        doubtful = {tool.call_id: tool for tool in self._doubtful}
        for denial in denials:
            call_id = text(denial.get("tool_use_id"))
            if call_id in doubtful:
                deny(doubtful[call_id])
            elif alone or call_id in self._running:
                name = text(denial.get("tool_name")) or "unknown"
                tool = self._running.pop(call_id, None)
                tool = tool or self._open_tool(turn, name, denial.get("tool_input"), None)
                tool.call_id = call_id
                deny(tool)
                self._close(tool, None)


_HANDLERS = {
    "assistant": ClaudeReader._assistant,
    "user": ClaudeReader._user,
    "result": ClaudeReader._result,
    "stream_event": ClaudeReader._stream_event,
    "system init": ClaudeReader._init,
    "system api_retry": ClaudeReader._retry,
    "system compact_boundary": ClaudeReader._compaction,
    "system hook_started": ClaudeReader._hook_started,
    "system hook_response": ClaudeReader._hook_response,
    "system permission_denied": ClaudeReader._denied,
    "system task_started": ClaudeReader._task_started,
}
