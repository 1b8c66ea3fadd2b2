"""A tool's arguments as structure: their names, types and sizes."""

import inspect
from collections.abc import Mapping
from itertools import islice
from typing import Any

from agent_otel.privacy.cleaner import Cleaner, shape
from agent_otel.semantics.repeats import parsed

MAX_ARGUMENTS = 64


def by_name(arguments: object) -> Mapping[Any, object]:
    """Take a mapping, the JSON text that OpenAI-style APIs give, or a model object."""
    if isinstance(arguments := parsed(arguments), Mapping):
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
