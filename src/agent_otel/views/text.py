"""Values as words: users' text stays text, and figures are spelled one way."""

import json
import re
from datetime import datetime
from typing import Any

UNKNOWN = "-"
# The least width that anything is drawn at.
NARROWEST = 40
# Controls, line and paragraph separators, bidirectional overrides and lone surrogates.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def safe(value: object, width: int | None = None) -> str:
    """One line that cannot move the cursor, recolour or reorder: `\\x1b` is shown as such."""
    text = _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(value))
    return text if width is None or len(text) <= width else text[: max(0, width - 3)] + "..."


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return UNKNOWN
    if milliseconds < 9.95:
        return f"{milliseconds:.2g} ms" if milliseconds >= 0.01 else "0 ms"
    if milliseconds < 999.5:
        return f"{milliseconds:.0f} ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.1f} s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes}m {seconds:02}s" if minutes < 60 else f"{minutes // 60:,}h {minutes % 60:02}m"


def money(usd: float | None) -> str:
    if usd is None:
        return UNKNOWN
    if 0 < usd < 0.00005:
        return "<$0.0001"
    return f"${usd:,.2f}" if usd >= 1 or usd == 0 else f"${usd:.4f}"


def moment(nanoseconds: int | None) -> str:
    """Local time, to the second."""
    if nanoseconds is None:
        return UNKNOWN
    try:
        return f"{datetime.fromtimestamp(nanoseconds // 10**9):%Y-%m-%d %H:%M:%S}"
    except (OverflowError, OSError, ValueError):
        return UNKNOWN


def cell(value: Any) -> str:
    """A value for people to read, not yet safe for a terminal."""
    if value is None:
        return "NULL"
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
