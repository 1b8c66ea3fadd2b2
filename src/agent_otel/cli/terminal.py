"""Writing to a terminal: users' text stays text, and figures are spelled one way."""

from __future__ import annotations

import io
import os
import re
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import msgspec

if TYPE_CHECKING:
    from rich.console import Console

UNKNOWN = "-"

# Controls, line and paragraph separators, bidirectional overrides and lone surrogates.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
# JSON escapes the controls below a space by itself.
_NOT_ASCII = re.compile("[^\x00-\x7e]+")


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


def console() -> Console:
    """A console for stdout. It has no colour when piped or under NO_COLOR."""
    from rich.console import Console

    class _Console(Console):
        def on_broken_pipe(self) -> None:
            leave_quietly()

    _tolerant(sys.stdout)
    return _Console(color_system=None if os.environ.get("NO_COLOR") else "auto")


def echo(text: str) -> None:
    """Print text that is already safe."""
    try:
        print(text, file=_tolerant(sys.stdout), flush=True)
    except BrokenPipeError:
        leave_quietly()


def print_json(value: Any) -> None:
    """Print ASCII-only JSON, which is safe on a terminal and means the same in any encoding."""
    text = msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    if not text.isascii() or "\x7f" in text:
        text = _NOT_ASCII.sub(lambda match: _escaped(match[0]), text)
    echo(text)


def notice(message: str) -> None:
    print(f"agent-otel: {safe(message)}", file=_tolerant(sys.stderr))


def _escaped(text: str) -> str:
    units = text.encode("utf-16-be").hex()
    return "".join("\\u" + units[at : at + 4] for at in range(0, len(units), 4))


def _tolerant(stream: TextIO) -> TextIO:
    if isinstance(stream, io.TextIOWrapper) and stream.errors != "backslashreplace":
        stream.reconfigure(errors="backslashreplace")
    return stream


def leave_quietly() -> NoReturn:
    """The reader, such as `head`, has all that it wants. Python must not flush to it at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    raise SystemExit(0)
