"""Checks the keyword arguments of `configure()`. Unlike a bad variable, a bad argument raises."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from agent_otel.conventions import OUTCOMES
from agent_otel.settings import endpoints
from agent_otel.settings import variables as parse

CONTENT_MODES = ("off", "local", "export")
EXPORT_MODES = ("background", "sidecar", "sync")


def _typed(value: Any, expected: str, *types: type) -> Any:
    if not isinstance(value, types) or (isinstance(value, bool) and bool not in types):
        raise TypeError(f"expected {expected}, not {type(value).__name__}")
    return value


def _flag(value: object) -> Any:
    return _typed(value, "True or False", bool)


def _text(parser: Callable[[str], object] = str) -> Callable[[object], object]:
    def check(value: object) -> object:
        if not _typed(value, "a string", str).strip():
            raise ValueError("expected a string that is not empty")
        return parser(str(value).strip())

    return check


def _number(parser: Callable[[str], float]) -> Callable[[object], float]:
    return lambda value: parser(str(_typed(value, "a number", int, float, str)))


def _folder(value: Any) -> Path:
    if not os.fspath(value):
        raise ValueError("expected a path that is not empty")
    return Path(os.path.abspath(os.path.expanduser(value)))


def _resource(value: object) -> dict[str, Any]:
    resource = dict(_typed(value, "a mapping", Mapping))
    for key, item in resource.items():
        _typed(key, "string keys", str)
        for part in item if isinstance(item, list | tuple) else [item]:
            _typed(part, f"text, a number or a list of them for {key}", str, bool, int, float)
    return resource


def _headers(value: object) -> dict[str, str]:
    headers = _typed(value, "a mapping", Mapping)
    for part in (*headers, *headers.values()):
        _typed(part, "strings", str)
    return endpoints.checked_headers(headers)


def _patterns(value: Any) -> tuple[re.Pattern[str], ...]:
    given = [value] if isinstance(value, str | re.Pattern) else value
    try:
        patterns = tuple(map(re.compile, _typed(given, "regular expressions", Iterable)))
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    for pattern in patterns:
        _typed(pattern.pattern, "a pattern for text", str)
    return patterns


def _function(value: object) -> object:
    if not callable(value):
        raise TypeError(f"expected a function, not {type(value).__name__}")
    return value


def _expected(value: Any) -> dict[type[BaseException], str]:
    given = _typed([value] if isinstance(value, type) else value, "exception types", Iterable)
    outcomes = dict(given) if isinstance(given, Mapping) else dict.fromkeys(given, "suspended")
    for kind, outcome in outcomes.items():
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise TypeError(f"expected exception types, not {kind!r}")
        if outcome not in OUTCOMES:
            raise ValueError(f"expected outcomes among {', '.join(OUTCOMES)}")
    return outcomes


_CHECKS: dict[str, Callable[[Any], object]] = {
    "service_name": _text(),
    "resource": _resource,
    "endpoint": _text(endpoints.endpoint),
    "protocol": _text(parse.one_of(*endpoints.PROTOCOLS)),
    "headers": _headers,
    "export": _text(parse.one_of(*EXPORT_MODES)),
    "folder": _folder,
    "journal": _flag,
    "content": _text(parse.one_of(*CONTENT_MODES)),
    "hash_user_ids": _flag,
    "secret_patterns": _patterns,
    "scrub": _function,
    "expected": _expected,
    "retain": _number(parse.share),
    "exit_timeout": _number(parse.seconds),
    "propagate": _flag,
    "strict": _flag,
    "disabled": _flag,
}


def checked(overrides: Mapping[str, object]) -> dict[str, Any]:
    """The arguments in the form that `Settings` holds. One that is None was not given."""
    found = {}
    for name, value in overrides.items():
        if name not in _CHECKS:
            raise TypeError(f"configure() has no argument {name!r}; it takes {', '.join(_CHECKS)}")
        if value is not None:
            try:
                found[name] = _CHECKS[name](value)
            except (TypeError, ValueError) as error:
                raise type(error)(f"configure({name}=...): {error}") from None
    return found
