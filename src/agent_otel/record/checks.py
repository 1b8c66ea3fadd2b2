"""Checks on the harness's arguments. Each returns the value to record, or None to leave it out."""

from __future__ import annotations

import math
import operator
import sys
import time
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from agent_otel.record.guard import wrong

if TYPE_CHECKING:
    from datetime import datetime

Moment: TypeAlias = "int | float | datetime"

_INT64 = 2**63


def integer(argument: str, value: Any, minimum: int = 0) -> int | None:
    """A whole number, by default a count. NumPy's integers and `12.0` are taken too."""
    if type(value) is not int:
        if value is None:
            return None
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        elif not isinstance(value, bool) and hasattr(type(value), "__index__"):
            value = operator.index(value)
    if type(value) is int and minimum <= value < _INT64:
        return value
    wrong(argument, "a whole number" if minimum else "a whole number, zero or more")
    return None


def number(
    argument: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf
) -> float | None:
    if value is None:
        return None
    try:
        real = float(value) if hasattr(type(value), "__float__") else math.nan
    except (OverflowError, TypeError, ValueError):
        real = math.nan
    if math.isfinite(real) and minimum <= real <= maximum:
        return real
    wrong(argument, f"a finite number from {minimum} to {maximum}")
    return None


def choice(argument: str, value: object, allowed: Collection[str]) -> str | None:
    if isinstance(value, str) and value in allowed:
        return str.__str__(value)
    wrong(argument, f"one of {', '.join(allowed)}")
    return None


def several(value: Any) -> list[Any]:
    """One item or a collection of them, as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def nanoseconds(at: Any) -> int:
    """A moment given as a datetime, `time.time()` or `time.time_ns()`. A wrong one means now."""
    dates = sys.modules.get("datetime")
    if dates and isinstance(at, dates.datetime):
        at = round(at.timestamp() * 1e6) * 1000
    elif isinstance(at, int | float) and 10**12 <= at < 10**13:  # No plausible date in seconds
        at *= 10**6  # or nanoseconds, so these are JavaScript's milliseconds.
    elif (isinstance(at, float) and at < 10**11) or (type(at) is int and 10**9 <= at < 10**10):
        at *= 10**9
    if isinstance(at, int | float) and 0 < at < _INT64:
        return int(at)
    wrong("at", "a datetime, or seconds or nanoseconds since the epoch")
    return time.time_ns()


def is_mock(value: object) -> bool:
    """A test's mock has every protocol, yet is neither a function to trace nor a stream."""
    return type(value).__module__ == "unittest.mock"
