"""Reads values of uncertain type. What cannot be understood is None."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta, timezone
from math import floor
from sys import intern
from typing import Any

from agent_otel.journal.records import Attributes

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_LARGEST = 2**63 - 1
_YEAR_FIRST = re.compile(
    r"(\d{4})[-/.]?(\d\d)[-/.]?(\d\d)(?:[T ](\d\d?):?(\d\d)(?::?([0-5]\d|60)(?:[.,](\d+))?)?)?"
    r" ?(?:Z|UTC|GMT|([+-]\d\d):?(\d\d)?(?: UTC)?)?",
    re.IGNORECASE,
)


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
    """Both clients send some booleans as words."""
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


def first(attributes: Attributes, keys: Iterable[str]) -> Any:
    for key in keys:
        if key in attributes:
            return attributes[key]
    return None


def prefixed(attributes: Attributes, prefix: str) -> Attributes:
    """The attributes under `prefix`, without it."""
    return {k[len(prefix) :]: value for k, value in attributes.items() if k.startswith(prefix)}


def timestamp(value: object) -> int | None:
    """A date in a spelling that cannot be misread: year first, or with the month's name.

    One with no zone is taken as UTC. `datetime` alone would lose the nanoseconds.
    """
    if type(value) is not str:
        return None
    try:
        # The two usual spellings. A float holds the seconds of one minute to the nanosecond.
        if value[-1] == "Z":
            minute, seconds = value[:17], float(value[17:-1])
        else:
            minute, seconds = value[:17] + value[-6:], float(value[17:-6])
        if 0.0 <= seconds < 60.0:
            return _minute(minute) + floor(seconds * 1e9 + 0.5)
    except (ValueError, IndexError):
        pass
    try:
        if match := _YEAR_FIRST.fullmatch(value.strip()):
            year, month, day, hour, minute, second, fraction, hours, minutes = match.groups("00")
            offset = f"{hours}:{minutes}" if match[8] else ""
            whole = _minute(f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}:{minute}:{offset}")
            return whole + int(second + fraction[:9].ljust(9, "0"))
        # The parser of e-mail dates takes much else too, and would drop a "PM".
        if re.fullmatch(r"(\w{3}, )?\d\d? \w{3} \d{4} [\d:]+ ([+-]\d{4}|GMT|UTC?)", value):
            from email.utils import parsedate_to_datetime

            moment = parsedate_to_datetime(value)
            return _nanoseconds(moment.replace(tzinfo=moment.tzinfo or timezone.utc))
    except ValueError:
        pass
    return None


@functools.lru_cache(maxsize=256)
def _minute(minute: str) -> int:
    """An RFC 3339 time with its seconds, and a `Z`, cut out."""
    if not re.fullmatch(r"....-..-..[T ]..:..:([+-]..:..)?", minute):
        raise ValueError("not RFC 3339")
    return _nanoseconds(datetime.fromisoformat(f"{minute[:17]}00{minute[17:] or '+00:00'}"))


def _nanoseconds(moment: datetime) -> int:
    time = (moment - EPOCH) // timedelta(seconds=1) * 10**9
    if not 0 <= time < _LARGEST - 10**11:
        raise ValueError("OpenTelemetry has no such time")
    return time


def iso(time: int) -> str:
    """ISO 8601 in UTC, with as many groups of three digits as the time needs."""
    digits = f"{time % 10**9:09}".removesuffix("000").removesuffix("000")
    return f"{utc(time):%Y-%m-%dT%H:%M:%S}.{digits}Z"


def utc(time: int) -> datetime:
    """To the second. A damaged time beyond OpenTelemetry's range is held to it."""
    return EPOCH + timedelta(seconds=min(max(time, 0), _LARGEST) // 10**9)


def tidied(usd: float | None) -> float | None:
    """A sum of costs without the noise that adding floats leaves in its last digits."""
    return usd and float(f"{usd:.12g}")


def listed(words: Sequence[str], shown: int = 5) -> str:
    """As in "a, b and 3 more", for a message."""
    more = len(words) - shown
    return ", ".join(words[:shown]) + (f" and {more:,} more" if more > 0 else "")


def counted(amount: int, noun: str) -> str:
    """As in "1 span" and "2,000 spans", for a message."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
