"""Checks the keyword arguments of `configure()`. Unlike a bad variable, a bad argument raises."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from agent_otel.conventions import OUTCOMES
from agent_otel.settings import endpoints


def _typed(value: Any, expected: str, *types: type) -> Any:
    if not isinstance(value, types) or (isinstance(value, bool) and bool not in types):
        raise TypeError(f"expected {expected}, not {type(value).__name__}")
    return value


def flag(value: object) -> Any:
    return _typed(value, "True or False", bool)


def text(parser: Callable[[str], object] = str) -> Callable[[object], object]:
    def check(value: object) -> object:
        if not _typed(value, "a string", str).strip():
            raise ValueError("expected a string that is not empty")
        return parser(str(value).strip())

    return check


def number(parser: Callable[[str], float]) -> Callable[[object], float]:
    return lambda value: parser(str(_typed(value, "a number", int, float, str)))


def folder(value: Any) -> Path:
    if not os.fspath(value):
        raise ValueError("expected a path that is not empty")
    return Path(os.path.abspath(os.path.expanduser(value)))


def attributes(value: object) -> dict[str, Any]:
    resource = dict(_typed(value, "a mapping", Mapping))
    for key, item in resource.items():
        _typed(key, "string keys", str)
        for part in item if isinstance(item, list | tuple) else [item]:
            _typed(part, f"text, a number or a list of them for {key}", str, bool, int, float)
    return resource


def headers(value: object) -> dict[str, str]:
    given = _typed(value, "a mapping", Mapping)
    for part in (*given, *given.values()):
        _typed(part, "strings", str)
    return endpoints.checked_headers(given)


def names(value: object) -> tuple[str, ...]:
    given = [value] if isinstance(value, str) else _typed(value, "strings", Iterable)
    return tuple(_typed(name, "strings", str) for name in given)


def patterns(value: Any) -> tuple[re.Pattern[str], ...]:
    given = [value] if isinstance(value, str | re.Pattern) else value
    try:
        compiled = tuple(map(re.compile, _typed(given, "regular expressions", Iterable)))
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    for pattern in compiled:
        _typed(pattern.pattern, "a pattern for text", str)
    return compiled


def function(value: object) -> object:
    if not callable(value):
        raise TypeError(f"expected a function, not {type(value).__name__}")
    return value


def exception_types(value: Any) -> dict[type[BaseException], str | None]:
    given = _typed([value] if isinstance(value, type) else value, "exception types", Iterable)
    outcomes = dict(given) if isinstance(given, Mapping) else dict.fromkeys(given, "suspended")
    for kind, outcome in outcomes.items():
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise TypeError(f"expected exception types, not {kind!r}")
        if outcome is not None and outcome not in OUTCOMES:
            raise ValueError(f"expected None or outcomes among {', '.join(OUTCOMES)}")
    return outcomes
