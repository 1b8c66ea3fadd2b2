"""What we tell the person at the terminal about a fault, and the words for it.

`say` bypasses `logging` on purpose: a host may send its logs to stdout, which can be a protocol.
"""

import contextlib
import sys
from collections.abc import Sequence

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


def listed(words: Sequence[str], shown: int = 5) -> str:
    """As in "a, b and 3 more", for a message."""
    more = len(words) - shown
    return ", ".join(words[:shown]) + (f" and {more:,} more" if more > 0 else "")


class SourceError(Exception):
    """Input that cannot be used. The message names the file, the line and the cause.

    It never quotes the line, which may hold a prompt.
    """
