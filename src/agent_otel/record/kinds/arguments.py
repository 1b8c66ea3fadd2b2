"""A tool's arguments as structure: their names, types and sizes, and whether they repeat."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from itertools import islice
from typing import Any

import msgspec

from agent_otel.privacy.cleaner import Cleaner, shape

MAX_ARGUMENTS = 64
# Larger arguments are not parsed or compared, so that their cost stays flat.
_MAX_JSON_LENGTH = 1 << 20
_MAX_COMPARED_ITEMS = 256
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


def by_name(arguments: object) -> Mapping[Any, object]:
    """Take a mapping, the JSON text that OpenAI-style APIs give, or a model object."""
    if isinstance(arguments, str) and len(arguments) <= _MAX_JSON_LENGTH:
        try:
            return msgspec.json.decode(arguments, type=dict)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            pass
    if isinstance(arguments, Mapping):
        return arguments
    return stored_fields(arguments) or {"input": arguments}


def stored_fields(value: object) -> dict[str, object]:
    """The fields of a Pydantic model or a dataclass, read without running any of its code."""
    kind = type(value)
    if kind.__module__ != "builtins" and (
        hasattr(kind, "__pydantic_fields__") or hasattr(kind, "__dataclass_fields__")
    ):
        return getattr(value, "__dict__", {})
    return {}


def of_call(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, object] | None:
    """A call's arguments, with the defaults that the caller left out. None if they do not fit."""
    named: dict[str, object] = {}
    rest = dict(kwargs)
    for index, (name, parameter) in enumerate(signature.parameters.items()):
        if parameter.kind is parameter.VAR_POSITIONAL:
            named[name], args = args[index:], ()
        elif parameter.kind is parameter.VAR_KEYWORD:
            named.update(rest)
        elif index or name not in ("self", "cls"):
            value = args[index] if index < len(args) else rest.pop(name, parameter.default)
            if value is parameter.empty:
                return None
            named[name] = value
    return named


def shapes(named: Mapping[Any, object], clean: Cleaner) -> list[str]:
    pairs = islice(named.items(), MAX_ARGUMENTS)
    return [f"{clean.name(name)}:{shape(value)}" for name, value in pairs]


def fingerprint(named: Mapping[Any, object]) -> object:
    """Equal for equal plain arguments, and equal to nothing for any others. It stays in memory."""
    flat: list[object] = []
    pending: list[Any] = [dict(islice(named.items(), _MAX_COMPARED_ITEMS))]
    while pending:
        value = pending.pop()
        kind = type(value)
        if kind in _SCALARS:
            flat.append(value)
        elif kind in (dict, list, tuple) and len(flat) + len(value) < _MAX_COMPARED_ITEMS:
            flat.append((kind, len(value)))
            pending += (*value, *value.values()) if kind is dict else value
        else:
            return object()
    return flat
