"""When a tool call repeats the one before it: the same caller, tool and arguments."""

from contextlib import suppress
from typing import Any

import msgspec

# The calls beneath one of these are its own, and are compared only with each other.
CALLERS = frozenset({"interaction", "subagent", "agent", "tool"})
# Larger arguments are not parsed or compared, so that their cost stays flat.
_MAX_JSON_LENGTH = 1 << 20
_MAX_COMPARED_ITEMS = 256
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


class LastCall(msgspec.Struct, gc=False):
    """The latest tool call of one caller."""

    call: object = None
    repeats: int = 0

    def note(self, tool: str | None, arguments: object) -> int:
        """Take a call with its `fingerprint`. Return how many equal ones came right before it."""
        call = None if arguments is None else (tool, arguments)
        self.repeats = self.repeats + 1 if call and call == self.call else 0
        self.call = call
        return self.repeats


def parsed(arguments: object) -> object:
    """Arguments often come as the text of a JSON object."""
    if isinstance(arguments, str) and len(arguments) <= _MAX_JSON_LENGTH and "{" in arguments:
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            return msgspec.json.decode(arguments, type=dict)
    return arguments


def fingerprint(arguments: object) -> tuple[object, ...] | None:
    """Equal for equal plain arguments, in any order of their keys. None for any others."""
    if arguments is None:
        return None
    flat: list[object] = []
    pending: list[Any] = [parsed(arguments)]
    while pending:
        value = pending.pop()
        kind = type(value)
        if kind in _SCALARS:
            flat.append(value)
        elif kind not in (dict, list, tuple) or len(flat) + len(value) >= _MAX_COMPARED_ITEMS:
            return None
        elif kind is not dict:
            flat.append((list, len(value)))
            pending += value
        elif _SCALARS.issuperset(map(type, value)):
            keys = sorted(value, key=str)
            flat.append((dict, *keys))
            pending += map(value.get, keys)
        else:
            return None
    return tuple(flat)
