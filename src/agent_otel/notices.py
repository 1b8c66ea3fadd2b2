"""Tells the person at the terminal about a fault, once, on stderr.

This bypasses `logging` on purpose: a host may send its logs to stdout, which can be a protocol.
"""

from __future__ import annotations

import contextlib
import sys

_said: set[str] = set()


def say(message: str) -> None:
    # stderr may be None, closed, a broken pipe, or in use by the code that a signal interrupted.
    with contextlib.suppress(Exception):
        sys.stderr.write(f"agent-otel: {message}\n")
        sys.stderr.flush()


def say_once(message: str, topic: str | None = None) -> None:
    if not was_said(topic or message):
        _said.add(topic or message)
        say(message)


def was_said(topic: str) -> bool:
    return topic in _said


def printable(text: str, length: int = 300) -> str:
    """Another program's words as one short line that cannot steer a terminal."""
    return " ".join("".join(c if c.isprintable() else " " for c in text[:length]).split())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
