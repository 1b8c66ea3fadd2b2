"""Reads environment variables by type. A bad value is reported once and then counts as unset.

Each parser raises `ValueError` with what it expected. The value itself is never repeated in a
warning, since a misplaced one may be a credential.
"""

import math
from collections.abc import Callable, Mapping
from typing import TypeVar

from agent_otel.notices import say_once

T = TypeVar("T")

_ON = ("1", "true", "on", "yes")
OFF = ("0", "false", "off", "no")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {
    "kib": 1 << 10,
    "mib": 1 << 20,
    "gib": 1 << 30,
    "kb": 10**3,
    "mb": 10**6,
    "gb": 10**9,
    "k": 10**3,
    "m": 10**6,
    "g": 10**9,
    "b": 1,
}


class Variables:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        # The name of a setting, to the variable that its value came from.
        self.origins: dict[str, str] = {}

    def get(self, setting: str, parse: Callable[[str], T], default: T, *names: str) -> T:
        """The value of the first of `names` that is set and valid."""
        for name in names:
            if text := self.environ.get(name, "").strip():
                try:
                    value = parse(text)
                except ValueError as error:
                    say_once(f"{name} is ignored: {error}.")
                else:
                    self.origins[setting] = name
                    return value
        return default

    def each(self, setting: str, parse: Callable[[str], T], *names: str) -> list[T]:
        """The valid entries of the first of `names` that is set, even if that has none."""
        found = []
        given: tuple[str, ...] = self.get(setting, entries, (), *names)
        for entry in given:
            try:
                found.append(parse(entry))
            except ValueError as error:
                say_once(f"a part of {self.origins[setting]} is ignored: {error}.")
        return found


def switch(text: str) -> bool:
    if text.lower() not in _ON + OFF:
        raise ValueError("expected on, off, true, false, 1 or 0")
    return text.lower() in _ON


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return text.lower()

    return parse


def _quantity(text: str, units: Mapping[str, float], expected: str) -> float:
    text = text.lower()
    unit = next((unit for unit in units if text.endswith(unit)), "")
    try:
        number = float(text.removesuffix(unit)) * units.get(unit, 1)
    except ValueError:
        number = math.nan
    if not 0 <= number < 2**63:
        raise ValueError(f"expected {expected}")
    return number


def count(text: str) -> int:
    return int(_quantity(text, {}, "a whole number"))


def seconds(text: str) -> float:
    return _quantity(text, _SECONDS, "a time such as 30 (seconds), 15m, 12h or 7d")


def milliseconds(text: str) -> float:
    """A number of milliseconds, as seconds."""
    return _quantity(text, {}, "a number of milliseconds") / 1000


def size(text: str) -> int:
    return int(_quantity(text, _BYTES, "a size such as 500MB or 2GiB"))


def share(text: str) -> float:
    expected = "a share such as 0.1 or 10%"
    number = _quantity(text, {"%": 0.01}, expected)
    if number > 1:
        raise ValueError(f"expected {expected}")
    return number


def positive(parse: Callable[[str], T]) -> Callable[[str], T]:
    def checked(text: str) -> T:
        if not (value := parse(text)):
            raise ValueError("expected more than zero")
        return value

    return checked


def pair(entry: str) -> tuple[str, str]:
    from urllib.parse import unquote

    key, equals, value = entry.partition("=")
    if not equals or not key.strip():
        raise ValueError("expected key=value pairs with commas between them")
    return unquote(key).strip(), unquote(value).strip()


def pairs(text: str) -> dict[str, str]:
    """`key=value,key=value`, percent-encoded, as headers and resource attributes are given."""
    return dict(map(pair, entries(text)))


def entries(text: str) -> tuple[str, ...]:
    return tuple(entry.strip() for entry in text.split(",") if entry.strip())
