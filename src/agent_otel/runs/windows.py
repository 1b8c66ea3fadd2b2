"""`--since` and `--until`. A turn is in a window if it started there."""

import re
import time
from datetime import date, datetime, timedelta
from typing import NamedTuple

from agent_otel.notices import SourceError, counted
from agent_otel.runs.spans import Run, Turn

Moment = str | date | timedelta | None

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AGO = re.compile(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])")
_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(.*)")
_HELP = "Give a length of time such as 7d or 12h, a date such as 2027-01-31, or a date and a time."


class Window(NamedTuple):
    """Nanoseconds since the epoch. `until` is outside it."""

    since: int = 0
    until: int = 2**63

    def __contains__(self, moment: object) -> bool:
        return self == ALWAYS or (isinstance(moment, int) and self.since <= moment < self.until)

    def select(self, run: Run) -> Run:
        if self == ALWAYS:
            return run
        notices = list(run.notices)
        if timeless := sum(_start(turn) is None for turn in run.turns):
            notices.append(f"left out {counted(timeless, 'turn')} with no time.")
        return Run(
            [turn for turn in run.turns if _start(turn) in self],
            [span for span in run.loose if span.start in self],
            [log for log in run.logs if log.time in self],
            [point for point in run.points if point.time in self],
            notices,
            run.unknown_ids,
        )


ALWAYS = Window()


def window(since: Moment, until: Moment) -> Window:
    """A date is local, and `until` includes the whole of it."""
    found = Window(
        ALWAYS.since if since is None else _moment(since, timedelta()),
        ALWAYS.until if until is None else _moment(until, timedelta(days=1)),
    )
    if found.since >= found.until:
        raise SourceError(f"since {since} and until {until} leave no time between them.")
    return found


def times_in(run: Run) -> tuple[int, int] | None:
    """The earliest and the latest of the times that a window would go by."""
    times = [_start(turn) or 0 for turn in run.turns] + [span.start or 0 for span in run.loose]
    times += [log.time for log in run.logs] + [point.time for point in run.points]
    return (min(times), max(times)) if times else None


def _start(turn: Turn) -> int | None:
    return turn.start or turn.end


def _moment(given: Moment, of_a_date: timedelta) -> int:
    try:
        value = _parsed(given.strip().lower()) if isinstance(given, str) else given
        if isinstance(value, timedelta):
            return time.time_ns() - round(value.total_seconds() * 1e9)
        if type(value) is date:
            value = datetime.combine(value + of_a_date, datetime.min.time())
        if isinstance(value, datetime):
            return round(value.timestamp() * 1e6) * 1000
    except (ValueError, OverflowError, OSError):
        pass
    raise SourceError(f"{given}: this is no time that agent-otel reads. {_HELP}")


def _parsed(text: str) -> date | timedelta:
    if ago := _AGO.fullmatch(text):
        return timedelta(seconds=float(ago[1]) * _SECONDS[ago[2]])
    if text in ("today", "yesterday"):
        return date.today() - timedelta(days=text == "yesterday")
    if (found := _DATE.fullmatch(text)) is None:  # A time of today.
        return datetime.fromisoformat(f"{date.today()}T{text.zfill(5) if ':' in text else '?'}")
    day = date(*map(int, found.groups()[:3]))
    return datetime.fromisoformat(f"{day}{found[4]}".replace("z", "+00:00")) if found[4] else day
