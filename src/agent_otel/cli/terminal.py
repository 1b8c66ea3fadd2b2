"""Writing to stdout and stderr, whatever their encoding, and whether or not anyone still reads."""

from __future__ import annotations

import errno
import io
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click
import msgspec

from agent_otel.notices import say
from agent_otel.views.text import NARROWEST, safe

if TYPE_CHECKING:
    from agent_otel.views.lines import Line

_GLYPHS = "├└│─█▌▐▏░▒·…→"
_PLAIN_GLYPHS = str.maketrans(_GLYPHS, "+`|-###|.=-~>")
# Only the sixteen colours, which follow the terminal's own light or dark theme.
_STYLES: dict[str, Any] = {
    "title": {"bold": True},
    "quiet": {"dim": True},
    "aside": {"dim": True},
    "good": {"fg": "green"},
    "warn": {"fg": "yellow"},
    "bad": {"fg": "red"},
    "model": {"fg": "blue"},
    "tool": {"fg": "green"},
    "wait": {"fg": "yellow"},
    "other": {"fg": "cyan"},
}


_ITEMS_AT_ONCE = 1000
# JSON escapes the controls below a space by itself.
_NOT_ASCII = re.compile("[^\x00-\x7e]+")


def width() -> int:
    """The terminal's width, or 80 when piped."""
    return max(NARROWEST, shutil.get_terminal_size().columns)


def print_lines(lines: Iterable[Line]) -> None:
    """In colour on a terminal or under FORCE_COLOR, but never under NO_COLOR."""
    wanted = os.environ.get("FORCE_COLOR") or is_terminal()
    coloured = wanted and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    styles = _STYLES if coloured else {}
    text = "\n".join(
        "".join(
            click.style(said, **styles[tone]) if tone in styles else said for said, tone in line
        )
        for line in lines
    )
    drawable = _GLYPHS.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding) == _GLYPHS
    echo(text if drawable else text.translate(_PLAIN_GLYPHS))


def echo(text: str, *, utf8: bool = False, end: str = "\n") -> None:
    """Print text that is already safe. `utf8` is for a format that wants it in any locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8" if utf8 else None, errors="backslashreplace")
    try:
        click.echo(text + end, sys.stdout, nl=False, color=True)
    except OSError as error:
        leave_if_unread(error)


def print_json(value: Any, plain: Callable[[Any], Any] = list) -> None:
    """Print ASCII-only JSON, which is safe on a terminal and means the same in any encoding.

    `plain` converts what msgspec does not know. Long lists are printed a piece at a time.
    """
    for text in _json_pieces(value, msgspec.json.Encoder(enc_hook=plain).encode, "\n"):
        if not text.isascii() or "\x7f" in text:
            text = _NOT_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text)
        echo(text, end="")
    echo("")


def _json_pieces(value: Any, encode: Callable[[Any], bytes], margin: str) -> Iterator[str]:
    def laid_out(some: Any) -> str:
        return msgspec.json.format(encode(some), indent=2).decode().replace("\n", margin)

    if type(value) is dict and value and margin == "\n":
        for at, (key, item) in enumerate(value.items()):
            yield f"{',' if at else '{'}\n  {laid_out(key)}: "
            yield from _json_pieces(item, encode, "\n  ")
        yield "\n}"
    elif isinstance(value, Sequence) and not isinstance(value, str) and value:
        step = 1 if len(value) <= _ITEMS_AT_ONCE // 10 else _ITEMS_AT_ONCE
        for at in range(0, len(value), step):
            yield ("," if at else "[") + laid_out(value[at : at + step])[1 : -len(margin) - 1]
        yield margin + "]"
    else:
        yield laid_out(value)


def progress() -> Callable[[int, int], None]:
    """Says how far a read has come, on a terminal, once it has taken a second."""
    began = time.monotonic()

    def show(done: int, whole: int) -> None:
        if time.monotonic() - began >= 1 and sys.stderr is not None and sys.stderr.isatty():
            said = f"Reading {whole >> 20:,} MiB: {done / (whole or 1):4.0%}"
            click.echo(
                f"\r{said}" if done < whole else f"\r{' ' * len(said)}\r", nl=False, err=True
            )

    return show


def notice(message: str) -> None:
    say(safe(message))


def is_terminal() -> bool:
    """Whether stdout is one. Windows says that of NUL too, which is no console."""
    if sys.stdout is None or not sys.stdout.isatty():
        return False
    if sys.platform == "win32":
        try:
            os.get_terminal_size(sys.stdout.fileno())
        except OSError:
            return False
    return True


def reader_left(error: OSError) -> bool:
    """Whether a write failed because the reader, such as `head`, has all that it wants."""
    return error.errno == errno.EPIPE or (sys.platform == "win32" and error.errno == errno.EINVAL)


def leave_if_unread(error: OSError) -> NoReturn:
    if not reader_left(error):
        raise error
    # Python must not flush to it at exit.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    raise SystemExit(0)
