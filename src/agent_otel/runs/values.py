"""Reads values of uncertain type. What cannot be understood is None."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from email.utils import parsedate_to_datetime
from sys import intern
from typing import Any

import msgspec

from agent_otel.journal.records import Attributes

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_LARGEST = 2**63 - 1
_YEAR_FIRST = re.compile(
    r"(\d{4})[-/.]?(\d\d)[-/.]?(\d\d)(?:[T ](\d\d):?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?)?"
    r" ?(?:Z|UTC|GMT|([+-]\d\d):?(\d\d)?(?: UTC)?)?",
    re.IGNORECASE,
)


def text(value: object) -> str | None:
    """A label. Many spans have the same few, so they share one string."""
    if type(value) is str:
        return intern(value) or None
    return str(value) if type(value) is int else None


def number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        result = float(value)
    except (ValueError, OverflowError):
        return None
    return result if math.isfinite(result) and abs(result) < _LARGEST else None


def integer(value: object) -> int | None:
    if type(value) is int:
        return value if -_LARGEST <= value <= _LARGEST else None
    result = None if value is None else number(value)
    return int(result) if result is not None and result.is_integer() else None


def count(value: object) -> int | None:
    result = integer(value)
    return result if result is not None and result >= 0 else None


def flag(value: object) -> bool | None:
    """Both clients send some booleans as words."""
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower())
    return value if isinstance(value, bool) else None


def mapping(value: object) -> dict[str, Any]:
    return value if type(value) is dict else {}


def mappings(value: object) -> list[dict[str, Any]]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def texts(value: object) -> list[str]:
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    return [] if value is None else [str(value)]


def first(attributes: Attributes, keys: Iterable[str]) -> Any:
    for key in keys:
        if key in attributes:
            return attributes[key]
    return None


def prefixed(attributes: Attributes, prefix: str) -> Attributes:
    """The attributes under `prefix`, without it."""
    return {k[len(prefix) :]: value for k, value in attributes.items() if k.startswith(prefix)}


def nanoseconds(moment: datetime) -> int:
    """A time with no zone is taken as UTC."""
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=timezone.utc)
    return (moment - EPOCH) // _MICROSECOND * 1000


def timestamp(value: object) -> int | None:
    """A date in a spelling that cannot be misread: year first, or with the month's name."""
    if type(value) is not str:
        return None
    try:
        return nanoseconds(msgspec.convert(value, datetime))
    except msgspec.ValidationError:
        pass
    try:
        if match := _YEAR_FIRST.fullmatch(value.strip()):
            year, month, day, hour, minute, second, fraction, hours, minutes = match.groups("00")
            zone = f"{hours}:{minutes}" if match[8] else "Z"
            spelled = f"{year}-{month}-{day}T{hour}:{minute}:{second}.{fraction}{zone}"
            return nanoseconds(msgspec.convert(spelled, datetime))
        # The parser of e-mail dates would drop "PM" and a fraction of a second.
        if re.fullmatch(r"(\w{3}, )?\d\d? \w{3} \d{4} [\d:]+ ([+-]\d{4}|GMT|UTC?)", value):
            return nanoseconds(parsedate_to_datetime(value))
    except (ValueError, msgspec.ValidationError):
        pass
    return None


def iso(time: int) -> str:
    """ISO 8601 in UTC, to the microsecond."""
    moment = EPOCH + timedelta(microseconds=time // 1000)
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


def counted(amount: int, noun: str) -> str:
    """As in "1 span" and "2,000 spans", for a message."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
