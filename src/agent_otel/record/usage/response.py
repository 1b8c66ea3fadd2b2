"""What one response says, in the terms of the GenAI convention.

There, input includes cached tokens and output includes reasoning. Every provider's streamed
counts are running totals, so a later count replaces an earlier one and is never added to it.
"""

from collections.abc import Callable, Mapping
from typing import Any

Counts = dict[str, Any]
# Takes a field's name, and gives None if there is no such field.
Fields = Callable[[str], Any]

_NO_FIELDS: dict[str, Any] = {}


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


def fields(value: Any) -> Fields:
    kind = type(value)
    if kind is dict:
        return value.get  # type: ignore[no-any-return]
    if value is None or kind is str:
        return _NO_FIELDS.get
    # Asking a Pydantic model for a field that it lacks costs more than all else done for a chunk.
    extra = getattr(value, "__pydantic_extra__", _NO_FIELDS)
    if extra is not _NO_FIELDS:
        declared = value.__dict__
        return (declared | extra if declared and extra else extra or declared).get
    if isinstance(value, Mapping):
        return value.get
    return lambda name: getattr(value, name, None)


def items(value: Any) -> list[Any] | tuple[Any, ...]:
    """A field that should be a list. Anything else is not iterated, since that could use it up."""
    return value if type(value) is list or isinstance(value, list | tuple) else ()


def price(value: Any) -> float | None:
    return value if type(value) in (int, float) and 0 <= value < 2**53 else None


def label(value: Any) -> str | None:
    """Text that is not empty. Gemini's enums are text too."""
    return str.__str__(value) if isinstance(value, str) and value else None
