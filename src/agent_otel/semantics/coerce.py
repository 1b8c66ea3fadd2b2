"""Reads values of uncertain type. What cannot be understood is None."""

from sys import intern
from typing import Any

_LARGEST = 2**63 - 1


def text(value: object) -> str | None:
    """A label. Many spans have the same few, so they share one string."""
    if type(value) is str:
        return intern(value) or None
    return str(value) if type(value) is int else None


def identifier(value: object) -> str | None:
    """As `text`, for a value that no other span is likely to have."""
    return (value or None) if type(value) is str else text(value)


def number(value: Any) -> float | None:
    if type(value) not in (int, float, str):
        return None
    try:
        result = float(value)
    except (ValueError, OverflowError):
        return None
    return result if -_LARGEST < result < _LARGEST else None


def integer(value: object) -> int | None:
    if type(value) is int:
        return value if -_LARGEST <= value <= _LARGEST else None
    result = None if value is None else number(value)
    return int(result) if result is not None and result.is_integer() else None


def count(value: object) -> int | None:
    if value is None or (type(value) is int and 0 <= value <= _LARGEST):
        return value
    result = integer(value)
    return result if result is not None and result >= 0 else None


def flag(value: object) -> bool | None:
    """Some programs send some booleans as words."""
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower())
    return value if isinstance(value, bool) else None


def mapping(value: object) -> dict[str, Any]:
    return value if type(value) is dict else {}


def mappings(value: object) -> list[dict[str, Any]]:
    if type(value) is not list:
        return []
    for item in value:
        if type(item) is not dict:
            return [item for item in value if type(item) is dict]
    return value


def texts(value: object) -> list[str]:
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    return [] if value is None else [str(value)]


def prefixed(attributes: dict[str, Any], prefix: str) -> dict[str, Any]:
    """The attributes under `prefix`, without it."""
    return {k[len(prefix) :]: value for k, value in attributes.items() if k.startswith(prefix)}
