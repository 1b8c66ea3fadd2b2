"""One way to read a field, whether a response is an SDK's object or plain JSON data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

# Takes a field's name, and gives None if there is no such field.
Fields = Callable[[str], Any]

_NO_FIELDS: dict[str, Any] = {}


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


def total(*counts: int | None) -> int | None:
    """The sum of the counts that are known, and unknown if none is."""
    known = [number for number in counts if number is not None]
    return sum(known) if known else None


def price(value: Any) -> float | None:
    return value if type(value) in (int, float) and 0 <= value < 2**53 else None


def label(value: Any) -> str | None:
    """Text that is not empty. Gemini's enums are text too."""
    return str.__str__(value) if isinstance(value, str) and value else None
