"""What one response says, in the terms of the GenAI convention.

There, input includes cached tokens and output includes reasoning. Every provider's streamed
counts are running totals, so a later count replaces an earlier one and is never added to it.
"""

from __future__ import annotations

from typing import Any

from agent_otel.record.usage.fields import fields, items, label

Counts = dict[str, Any]


class ResponseParser:
    """One response, read whole or a chunk at a time."""

    provider: str | None = None

    def __init__(self, keeps_text: bool) -> None:
        self.keeps_text = keeps_text
        self.id: str | None = None
        self.model: str | None = None
        self.error: str | None = None
        # Both are by the index of the choice.
        self.finish_reasons: dict[int, Any] = {}
        self.text: dict[int, list[str]] = {}
        self.usage: Any = None

    def read(self, part: Any) -> bool:
        """Take in a response or a chunk. False, with nothing read, if it is another response's."""
        raise NotImplementedError

    def counts(self) -> Counts:
        """The arguments of `Model.usage`, with None for what was not reported."""
        raise NotImplementedError

    def will_be_traced(self) -> bool:
        """Whether the library that gave it is going to write a span with its usage later."""
        return False

    def _identify(self, response_id: Any, model: Any) -> bool:
        if response_id != self.id and label(response_id):
            if self.id is not None:
                return False
            self.id = response_id
        self.model = self.model or label(model)
        return True

    def _say(self, text: Any, choice: int = 0) -> None:
        if type(text) is str and text:
            self.text.setdefault(choice, []).append(text)

    def _say_blocks(self, blocks: Any, choice: int = 0) -> None:
        for block in map(fields, items(blocks)):
            if block("thought") is not True:
                self._say(block("text"), choice)
