"""Tokens and cost: their arithmetic, and their place among a span's attributes."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, TypeVar

import msgspec
from msgspec.structs import astuple

from agent_otel import conventions as names
from agent_otel.semantics.coerce import count, number

_Number = TypeVar("_Number", int, float)
TOKEN_FIELDS: Final = (*names.USAGE,)
# Each is in the order of the fields of `Usage`.
STANDARD_KEYS: Final = (*names.USAGE.values(), names.COST)
DUPLICATE_KEYS: Final = (*names.DUPLICATE_USAGE.values(),)
# What Anthropic, and those who pass its counts on, call the cache writes that last an hour.
ONE_HOUR: Final = "ephemeral_1h_input_tokens"


class Usage(msgspec.Struct, frozen=True, gc=False):
    """Input includes both cache counts, and output includes reasoning."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None


NO_USAGE: Final = Usage()


def total_usage(parts: Sequence[Usage]) -> Usage:
    """The sum of each field, or None for a field that no part has."""
    if len(parts) == 1:
        return parts[0]
    columns = zip(*map(astuple, parts), strict=True)
    sums: list[Any] = [
        None if column.count(None) == len(column) else sum(filter(None, column))
        for column in columns
    ]
    return Usage(*sums)


def usage_since(total: Usage, part: Usage) -> Usage | None:
    """What `total` holds beyond `part`, or None if `part` does not fit into it."""
    pairs = zip(astuple(total), astuple(part), strict=True)
    left = [whole if whole is None else whole - (some or 0) for whole, some in pairs]
    return None if any(value and value < 0 for value in left) else Usage(*left)


def usage_without(usage: Usage, other: Usage) -> Usage | None:
    """The fields of `usage` that `other` lacks, or None if there are none."""
    pairs = zip(astuple(usage), astuple(other), strict=True)
    left = Usage(*(own if theirs is None else None for own, theirs in pairs))
    return None if left == NO_USAGE else left


def remainder(usage: Usage, counted: Usage) -> Usage:
    """What `usage` holds beyond `counted`, which is another report of the same work."""
    left: list[Any] = [
        own if theirs is None else own - theirs if own and own > theirs * (1 + 1e-9) else None
        for own, theirs in zip(astuple(usage), astuple(counted), strict=True)
    ]
    return Usage(*left)


def usage_of(attributes: Mapping[str, Any]) -> Usage:
    """All that a span with our own names observed, wherever that is counted."""
    get = attributes.get
    *tokens, cost = (
        STANDARD_KEYS if attributes.keys().isdisjoint(DUPLICATE_KEYS) else DUPLICATE_KEYS
    )
    given, output, read, written, reasoning = map(count, map(get, tokens))
    return Usage(given, output, read, written, reasoning, number(get(cost, get(names.COST))))


def usage_attributes(usage: Usage, keys: Sequence[str] = STANDARD_KEYS) -> dict[str, Any]:
    return {key: n for key, n in zip(keys, astuple(usage), strict=True) if n is not None}


def tidied(usd: float | None) -> float | None:
    """A sum of costs without the noise that adding floats leaves in its last digits."""
    return usd and float(f"{usd:.12g}")


def total(*parts: _Number | None) -> _Number | None:
    """The sum of the parts that are known, and unknown if none is."""
    known = [part for part in parts if part is not None]
    return sum(known[1:], known[0]) if known else None


def gemini_counts(*counts: int | None) -> dict[str, Any]:
    """Fields of `Usage`, from the counts in Gemini's own terms."""
    prompt, tool_use, cached, answer, thoughts, everything = counts
    thoughts_are_inside = total(prompt, tool_use, answer) == everything
    return {
        "input_tokens": total(prompt, tool_use),
        "output_tokens": answer if thoughts_are_inside else total(answer, thoughts),
        "cache_read_tokens": cached,
        "reasoning_tokens": thoughts,
    }
