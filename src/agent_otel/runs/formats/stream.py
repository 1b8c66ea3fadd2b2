"""What the readers of clients' event streams share: events go in one at a time, spans come out.

The readers fill the spans' columns themselves. Commands, arguments and replies go only
into `content`.
"""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import msgspec

from agent_otel import conventions as names
from agent_otel.runs.spans import Origin, Span
from agent_otel.semantics import errors
from agent_otel.semantics.coerce import text
from agent_otel.semantics.repeats import LastCall, fingerprint
from agent_otel.semantics.usage import Usage

if TYPE_CHECKING:
    from agent_otel.runs.builder import RunBuilder
    from agent_otel.runs.formats.json_values import Source

_VERBS = {"model": "chat", "tool": "execute_tool"}


class Parent(NamedTuple):
    """The span under which a live stream's turns go."""

    trace_id: str
    span_id: str
    prompt_id: str | None


class Store(Protocol):
    """Where one `agent-otel run` leaves a value for the next."""

    def keep(self, key: str, data: bytes) -> None: ...
    def take(self, key: str) -> bytes | None: ...


class Sessions:
    """What outlives a file: a resumed session goes on counting where its last file stopped."""

    def __init__(self, store: Store | None = None) -> None:
        self.turns: Counter[str | None] = Counter()
        self.totals: dict[str | None, Any] = {}
        # What ended each turn of the earlier files, and of this one.
        self.ends: set[object] = set()
        self.new_ends: set[object] = set()
        # The traces of this file that an earlier file had too.
        self.repeated: set[str] = set()
        self._store = store

    def exchange(self, session_id: str | None, total: Usage) -> Usage | None:
        """Note a session's running total, and give the one before it."""
        if session_id is None:
            return None
        before: Usage | None = self.totals.get(session_id)
        self.totals[session_id] = total
        if self._store is not None:
            key = derived_id(32, "total", session_id)
            with suppress(msgspec.DecodeError):
                before = msgspec.json.decode(self._store.take(key) or b"", type=Usage)
            self._store.keep(key, msgspec.json.encode(total))
        return before


def derived_id(length: int, *parts: object) -> str:
    """A hex id that is the same each time the same source is read."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=length // 2).hexdigest()


class StreamReader:
    """Calls `ended` with each span once nothing more can be learnt about it."""

    NAME: ClassVar[str]
    recognises: ClassVar[Any]

    def __init__(
        self,
        ended: Callable[[Span], None],
        started: Callable[[Span], None] | None,
        parent: Parent | None,
        sessions: Sessions,
    ) -> None:
        self._ended = ended
        self._started = started
        self._parent = parent
        self._sessions = sessions
        self._origin = Origin(self.NAME, {"service.name": self.NAME})
        self._session_id: str | None = None
        self._timing: str | None = None
        self._turn: Span | None = None
        # By the id of the turn or the tool call that makes them.
        self._last_calls: defaultdict[str, LastCall] = defaultdict(LastCall)
        self._next_id = 0
        # The time of the event in hand, and the latest of any.
        self._now: int | None = None
        self._latest: int | None = None

    def feed(self, event: dict[str, Any], arrived: int | None = None) -> str | None:
        """Take an event, and return its type if this release does not know it."""
        raise NotImplementedError

    def finish(self, at: int | None = None) -> None:
        self._set_time(at, "arrival")
        self._cut_off()

    def _cut_off(self) -> None:
        """Close whatever is still open, as unfinished."""
        raise NotImplementedError

    def _set_time(self, time: int | None, timing: str) -> None:
        self._now = time
        if time is not None:
            self._timing = timing
            if self._latest is None or time > self._latest:
                self._latest = time

    def _open_turn(self, seed: object = None) -> Span:
        self._sessions.turns[self._session_id] += 1
        seed = seed or self._sessions.turns[self._session_id]
        trace_id = derived_id(32, self.NAME, self._session_id, seed, self._parent)
        self._next_id = int(trace_id[:12], 16) << 16
        self._last_calls.clear()

        # A turn takes its ids from above, as any span does.
        trace_id, parent_id, prompt_id = self._parent or (trace_id, "", None)
        above = Span(trace_id, parent_id, None, "", None, None, "ok", {}, self._origin)
        above.prompt_id, above.session_id = prompt_id, self._session_id
        self._turn = self._open(above, "interaction", self.NAME, self._now)
        self._turn.attributes.update({names.MESSAGES: 0, names.WATCHED: True})
        return self._turn

    def _note_end(self, turn: Span, end: object) -> bool:
        """`end` tells the turn from all others. False if an earlier file had it."""
        self._sessions.new_ends.add(end)
        if is_copy := end in self._sessions.ends:
            self._sessions.repeated.add(turn.trace_id)
        return not is_copy

    def _close_turn(self, turn: Span, outcome: str | None) -> None:
        """With no outcome, the turn was cut off."""
        if turn is self._turn:
            self._turn = None
        turn.outcome = outcome
        if outcome is None:
            self._abandon(turn)
        else:
            self._close(turn, turn.end or self._now)

    def _open(self, parent: Span, kind: str, label: str | None, start: int | None) -> Span:
        """`label` is the name of the tool, hook, skill or model."""
        self._next_id += 1
        verb = _VERBS.get(kind, kind)
        span = Span(
            parent.trace_id,
            self._next_id.to_bytes(8, "big").hex(),
            parent.span_id or None,
            f"{verb} {label}" if label else verb,
            start,
            None,
            "ok",
            {names.TIMING: self._timing} if self._timing else {},
            self._origin,
            (),
            kind,
            "ended",
            parent.prompt_id,
            parent.session_id,
        )
        if kind in ("model", "usage"):
            span.model = label
        else:
            span.label = label
        if self._started:
            self._started(span)
        return span

    def _open_tool(
        self, parent: Span, name: str, arguments: Any, start: int | None, *, compared: bool = True
    ) -> Span:
        tool = self._open(parent, "tool", name, start)
        last = self._last_calls[parent.span_id]
        if repeats := last.note(name, fingerprint(arguments) if compared else None):
            tool.attributes[names.TOOL_REPEATS] = repeats
        if arguments:
            tool.content = {names.TOOL_ARGUMENTS: arguments}
        return tool

    def _close(self, span: Span, end: int | None) -> None:
        span.end = end if end is None or span.start is None or end > span.start else span.start
        self._ended(span)

    def _abandon(self, span: Span) -> None:
        span.state = "unfinished"
        self._close(span, self._latest)


class Streams:
    """Hands each event to its client's reader, as one script's output may hold several streams."""

    def __init__(
        self,
        readers: Iterable[type[StreamReader]],
        ended: Callable[[Span], None],
        started: Callable[[Span], None] | None = None,
        parent: Parent | None = None,
        store: Store | None = None,
    ) -> None:
        self._hooks = (ended, started, parent)
        self._sessions = {kind: Sessions(store) for kind in readers}
        self._readers: dict[type[StreamReader], StreamReader] = {}
        self._current: StreamReader | None = None

    def feed(self, event: dict[str, Any], arrived: int | None = None) -> str | None:
        """As a reader's. `arrived` gives the event a time, in place of any that it states."""
        reader = self._current
        unknown = reader.feed(event, arrived) if reader else str(event.get("type") or "(none)")
        if unknown is None:
            return None
        kind = next((kind for kind in self._sessions if kind.recognises(event)), None)
        if kind is None or kind is type(reader):
            return unknown
        self._current = self._readers.get(kind) or kind(*self._hooks, self._sessions[kind])
        self._readers[kind] = self._current
        return self._current.feed(event, arrived)

    def finish(self, at: int | None = None) -> set[str]:
        """The file or the output is over. Returns its traces that an earlier file had too."""
        for reader in self._readers.values():
            reader.finish(at)
        self._readers, self._current = {}, None
        repeated: set[str] = set()
        for sessions in self._sessions.values():
            repeated |= sessions.repeated
            sessions.ends |= sessions.new_ends
            sessions.repeated, sessions.new_ends = set(), set()
        return repeated


def read(source: Source, builder: RunBuilder) -> None:
    feed, first = builder.streams.feed, len(builder.spans)
    for _, event in source.values():
        if (unknown := feed(event)) is not None:
            source.unknown[unknown] += 1
    if repeated := builder.streams.finish():
        builder.spans[first:] = [s for s in builder.spans[first:] if s.trace_id not in repeated]
        source.copies += len(repeated)


def reply(turn: Span, said: object) -> None:
    """Count a message from the agent to the user."""
    turn.attributes[names.MESSAGES] += 1
    if turn.content is None:
        turn.content = {}
    message = {"role": "assistant", "parts": [{"type": "text", "content": said}]}
    turn.content.setdefault(names.OUTPUT_MESSAGES, []).append(message)


def keep(span: Span, key: str, said: object) -> None:
    """Add content, which the builder drops unless the switch allows it."""
    if said:
        if span.content is None:
            span.content = {}
        span.content[key] = said


def fail(span: Span, error_type: str, message: object = None) -> None:
    span.status = "error"
    span.attributes[names.ERROR_TYPE] = error_type
    keep(span, names.EXCEPTION_MESSAGE, message)


def exited(span: Span, code: int) -> None:
    span.exit_code = code
    if code:
        fail(span, errors.exit_type(code))
        span.attributes[names.ERROR_CLASS] = errors.error_class(errors.exit_type(code))


def deny(tool: Span) -> None:
    """A denial is the permission system at work, though clients report it as an error."""
    tool.status, tool.permission = "ok", "deny"
    tool.attributes.pop(names.ERROR_TYPE, None)


def retried(turn: Span) -> None:
    turn.attributes[names.RETRIES] = turn.attributes.get(names.RETRIES, 0) + 1


def decider(source: object) -> str | None:
    """Who decided on a permission, in our words."""
    word = text(source)
    if word is None or word == "unknown":
        return None
    return "user" if word.startswith("user") else "rule" if word == "config" else word
