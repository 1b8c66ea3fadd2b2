"""What some libraries write as JSON text, under the conventions' own names."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final

import msgspec

from agent_otel import conventions as names
from agent_otel.semantics.coerce import count, mapping, number, text
from agent_otel.semantics.usage import Usage, total, usage_attributes

_MLFLOW_KIND: Final = "mlflow.spanType"
_MLFLOW_OPERATIONS: Final = {
    "CHAT_MODEL": "chat",
    "LLM": "chat",
    "EMBEDDING": "embeddings",
    "TOOL": "execute_tool",
    "AGENT": "invoke_agent",
}
_MLFLOW_LABELS: Final = {
    "mlflow.llm.model": names.REQUEST_MODEL,
    "mlflow.llm.provider": names.PROVIDER,
}
# Each with whether its input count, if nothing shows otherwise, leaves the cache out.
_USAGE: Final = {
    "mlflow.chat.tokenUsage": False,
    "langsmith.metadata.usage_metadata": False,
    "langfuse.observation.usage_details": True,
}
_COSTS: Final = ("langfuse.observation.cost_details", "mlflow.llm.cost")
_LOGFIRE_REPLY: Final = "response_data"
KEYS: Final = frozenset({_MLFLOW_KIND, _LOGFIRE_REPLY, *_USAGE, *_COSTS})
_LONGEST: Final = 1 << 20


def read(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The standard attributes that `attributes` state only inside JSON."""
    get = attributes.get
    found: dict[str, Any] = {}
    if operation := _MLFLOW_OPERATIONS.get(str(_parsed(get(_MLFLOW_KIND))).upper()):
        found[names.OPERATION] = operation
        found |= {name: text(_parsed(get(key))) for key, name in _MLFLOW_LABELS.items()}
    for key, apart in _USAGE.items():
        if key in attributes:
            found |= usage_attributes(_usage(mapping(_parsed(attributes[key])), apart=apart))
    if _LOGFIRE_REPLY in attributes and names.USAGE["input_tokens"] not in attributes:
        reported = mapping(mapping(_parsed(attributes[_LOGFIRE_REPLY])).get("usage"))
        found |= usage_attributes(_usage(reported, apart=True))
        found[names.REQUEST_MODEL] = text(mapping(_parsed(get("request_data"))).get("model"))
    for key in _COSTS:
        if costs := mapping(_parsed(get(key))):
            whole = costs.get("total", costs.get("total_cost"))
            found[names.COST] = total(*map(number, costs.values() if whole is None else [whole]))
    return {
        key: value for key, value in found.items() if value is not None and key not in attributes
    }


def _parsed(value: object) -> object:
    if type(value) is str and len(value) <= _LONGEST:
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            return msgspec.json.decode(value)
    return value


def _usage(given: dict[str, Any], *, apart: bool) -> Usage:
    """Counts in nested details are part of the main two. Those beside them may be `apart`."""

    def main(*keys: str) -> int | None:
        return next((count(given[key]) for key in keys if key in given), None)

    def among(counts: list[tuple[str, Any]], *words: str) -> int | None:
        return total(*(count(n) for key, n in counts if any(word in key for word in words)))

    beside = list(given.items())
    nested = [pair for key in given if "details" in key for pair in mapping(given[key]).items()]
    kinds = (("cache_read", "cached"), ("cache_creation", "cache_write"), ("reasoning",))
    read, written, reasoning = (among(beside, *words) for words in kinds)
    inner = [among(nested, *words) for words in kinds]
    fresh = main("input", "input_tokens", "prompt_tokens")
    output = main("output", "output_tokens", "completion_tokens")
    stated = main("total", "total_tokens")
    if (apart if stated is None else stated != total(fresh, output)) and fresh is not None:
        other_input = [(k, n) for k, n in beside if k.startswith("input_") and k != "input_tokens"]
        other_output = [
            (k, n) for k, n in beside if k.startswith("output_") and k != "output_tokens"
        ]
        fresh = total(fresh, read, written, among(other_input, "audio", "image"))
        output = total(output, reasoning, among(other_output, "audio", "image"))
    parts = (a if b is None else b for a, b in zip((read, written, reasoning), inner, strict=True))
    return Usage(fresh, output, *parts)
