"""Hands each event to its client's reader. One script's output may hold both clients' streams."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from agent_otel.runs.formats.claude_code import events as claude
from agent_otel.runs.formats.codex import events as codex
from agent_otel.runs.formats.stream import Parent, Sessions, StreamReader
from agent_otel.runs.spans import Span

_READERS: dict[str, type[StreamReader]] = {
    "codex": codex.CodexReader,
    "claude-code": claude.ClaudeReader,
}


def client_of(event: dict[str, Any]) -> str | None:
    if claude.recognises(event):
        return "claude-code"
    return "codex" if codex.recognises(event) else None


class Clients:
    """Reads one stream after another. Call `finish` at the end of each."""

    def __init__(
        self,
        ended: Callable[[Span], None],
        started: Callable[[Span], None] | None = None,
        parent: Parent | None = None,
    ) -> None:
        # The client whose events came last.
        self.format: str | None = None
        self._hooks = (ended, started, parent)
        self._sessions = {name: Sessions() for name in _READERS}
        self._readers: dict[str, StreamReader] = {}
        self._current: StreamReader | None = None
        self._unknown: Counter[str] = Counter()

    def feed(self, event: dict[str, Any], arrived: int | None = None) -> None:
        """`arrived` gives the event a time, in place of any that it states."""
        reader = self._current
        unknown = reader.feed(event, arrived) if reader else str(event.get("type") or "(none)")
        if unknown is None:
            return
        name = client_of(event)
        if name is None or (reader and name == reader.FORMAT):
            self._unknown[unknown] += 1
            return
        if name not in self._readers:
            self._readers[name] = _READERS[name](*self._hooks, self._sessions[name])
        self.format, self._current = name, self._readers[name]
        self.feed(event, arrived)

    def finish(self, at: int | None = None) -> Counter[str]:
        """Close what is open as unfinished, and return the count of each unknown event type."""
        for reader in self._readers.values():
            reader.finish(at)
        unknown = self._unknown
        self._readers, self._current, self._unknown = {}, None, Counter()
        return unknown
