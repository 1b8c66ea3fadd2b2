"""ISO 8601 text to and from nanoseconds since the epoch, of which `datetime` holds too few."""

import functools
from datetime import datetime, timedelta, timezone

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_LATEST = 2**63 - 1


def timestamp(value: object) -> int | None:
    """None unless `value` is a time that OpenTelemetry can hold. One with no zone is in UTC."""
    if type(value) is not str:
        return None
    whole, _, rest = value.replace(",", ".").partition(".")
    zone = rest.lstrip("0123456789")
    time = _whole_seconds(whole + zone)
    fraction = rest[: len(rest) - len(zone)]
    return None if time is None else time + int(fraction[:9].ljust(9, "0"))


@functools.lru_cache(maxsize=256)
def _whole_seconds(text: str) -> int | None:
    try:
        moment = datetime.fromisoformat(text.strip().upper().replace("Z", "+00:00"))
    except ValueError:
        return None
    since = (moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)) - _EPOCH
    time = (since.days * 86400 + since.seconds) * 10**9
    return time if 0 <= time < _LATEST - 10**9 else None


def iso(time: int) -> str:
    """ISO 8601 in UTC, with as many groups of three digits as the time needs."""
    digits = f"{time % 10**9:09}".removesuffix("000").removesuffix("000")
    return f"{utc(time):%Y-%m-%dT%H:%M:%S}.{digits}Z"


def utc(time: int) -> datetime:
    """To the second. A damaged time beyond OpenTelemetry's range is held to it."""
    return _EPOCH + timedelta(seconds=min(max(time, 0), _LATEST) // 10**9)
