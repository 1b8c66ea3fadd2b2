"""What the readers of clients' event streams share: events go in one at a time, spans come out.

The spans use our own attribute names. Commands, arguments and replies go only into `content`.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from agent_otel import conventions as names
from agent_otel.journal.records import Attributes
from agent_otel.runs.model import MESSAGES, RETRIES, TIMING, Origin, Span


class Parent(NamedTuple):
    """The span under which a live stream's turns go."""

    trace_id: str
    span_id: str
    prompt_id: str | None


class Sessions:
    """What outlives a file: a resumed session goes on counting where its last file stopped."""

    def __init__(self) -> None:
        self.turns: Counter[str | None] = Counter()
        self.totals: dict[str | None, Any] = {}


def derived_id(length: int, *parts: object) -> str:
    """A hex id that is the same each time the same source is read."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=length // 2).hexdigest()


class StreamReader:
    """Calls `ended` with each span once nothing more can be learnt about it."""

    FORMAT: ClassVar[str]
    SERVICE: ClassVar[str]

    def __init__(
        self,
        ended: Callable[[Span], None],
        *,
        started: Callable[[Span], None] | None = None,
        parent: Parent | None = None,
        sessions: Sessions | None = None,
    ) -> None:
        # Event types that this release does not know, with how often each came.
        self.unknown: Counter[str] = Counter()
        self._ended = ended
        self._started = started
        self._parent = parent
        self._sessions = sessions or Sessions()
        self._origin = Origin(self.FORMAT, {"service.name": self.SERVICE})
        self._session_id: str | None = None
        self._shared: Attributes = {}
        self._turn: Span | None = None
        self._replies: list[Any] = []
        self._last_call: tuple[str, str, Any] | None = None
        self._repeats = 0
        self._next_id = 0
        # The time of the event in hand, and the latest of any.
        self._now: int | None = None
        self._latest: int | None = None

    def feed(self, event: dict[str, Any], arrived: int | None = None) -> None:
        raise NotImplementedError

    def finish(self, at: int | None = None) -> None:
        """The stream is over. Whatever is still open is unfinished."""
        raise NotImplementedError

    def _set_time(self, time: int | None, timing: str) -> None:
        self._now = time
        if time is not None:
            self._latest = max(time, self._latest or 0)
            self._shared[TIMING] = timing

    def _open_turn(self, seed: object = None, config: Attributes | None = None) -> Span:
        session_id, parent = self._session_id, self._parent
        self._sessions.turns[session_id] += 1
        seed = seed or self._sessions.turns[session_id]
        trace_id = derived_id(32, self.FORMAT, session_id, seed, parent)
        self._next_id = int(trace_id[:12], 16) << 16
        if session_id:
            self._shared[names.SESSION_ID] = self._shared[names.CONVERSATION_ID] = session_id
        if parent and parent.prompt_id:
            self._shared[names.PROMPT_ID] = parent.prompt_id
        self._replies, self._last_call = [], None
        attributes = {
            names.KIND: "interaction",
            names.OPERATION: "invoke_agent",
            names.AGENT_NAME: self.SERVICE,
            MESSAGES: 0,
            **(config or {}),
        }
        trace_id, parent_id, _ = parent or (trace_id, None, None)
        self._turn = self._new(
            trace_id, parent_id, f"interaction {self.SERVICE}", attributes, self._now
        )
        return self._turn

    def _close_turn(self, turn: Span, outcome: str | None) -> None:
        """With no outcome, the turn was cut off."""
        self._turn = None
        if self._replies:
            turn.content = {**(turn.content or {}), names.OUTPUT_MESSAGES: self._replies}
        if outcome is None:
            self._abandon(turn)
        else:
            turn.attributes[names.OUTCOME] = outcome
            self._close(turn, self._now)

    def _open(self, parent: Span, name: str, attributes: Attributes, start: int | None) -> Span:
        return self._new(parent.trace_id, parent.span_id, name, attributes, start)

    def _open_tool(
        self,
        parent: Span,
        name: str,
        call_id: str | None,
        arguments: Any,
        start: int | None,
        *,
        compared: bool = True,
    ) -> Span:
        attributes = {names.KIND: "tool", names.OPERATION: "execute_tool", names.TOOL_NAME: name}
        if call_id:
            attributes[names.TOOL_CALL_ID] = call_id
        tool = self._open(parent, "execute_tool " + name, attributes, start)
        call = (name, parent.span_id, arguments)
        self._repeats = (
            self._repeats + 1 if compared and arguments and call == self._last_call else 0
        )
        self._last_call = call
        if self._repeats:
            tool.attributes[names.TOOL_REPEATS] = self._repeats
        tool.content = {names.TOOL_ARGUMENTS: arguments} if arguments else {}
        return tool

    def _new(
        self,
        trace_id: str,
        parent_id: str | None,
        name: str,
        attributes: Attributes,
        start: int | None,
    ) -> Span:
        self._next_id += 1
        attributes.update(self._shared)
        span_id = f"{self._next_id:016x}"
        span = Span(trace_id, span_id, parent_id, name, start, None, "ok", attributes, self._origin)
        if self._started:
            self._started(span)
        return span

    def _close(self, span: Span, end: int | None) -> None:
        span.end = end if end is None or span.start is None or end > span.start else span.start
        self._ended(span)

    def _abandon(self, span: Span) -> None:
        span.attributes[names.UNFINISHED] = True
        self._close(span, self._latest)

    def _reply(self, turn: Span, said: object) -> None:
        turn.attributes[MESSAGES] += 1
        self._replies.append({"role": "assistant", "parts": [{"type": "text", "content": said}]})


def fail(span: Span, error_type: str, message: object = None) -> None:
    span.status = "error"
    span.attributes[names.ERROR_TYPE] = error_type
    if message:
        span.content = {**(span.content or {}), names.EXCEPTION_MESSAGE: message}


def exited(span: Span, code: int) -> None:
    span.attributes[names.EXIT_CODE] = code
    if code:
        fail(span, f"exit_{code}")
        span.attributes[names.ERROR_CLASS] = "process_exit"


def deny(tool: Span) -> None:
    """A denial is the permission system at work, though both clients report it as an error."""
    tool.status = "ok"
    tool.attributes.pop(names.ERROR_TYPE, None)
    tool.attributes[names.PERMISSION_DECISION] = "deny"


def retried(turn: Span) -> None:
    turn.attributes[RETRIES] = turn.attributes.get(RETRIES, 0) + 1
