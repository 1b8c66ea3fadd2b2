"""Squares the usage on Claude Code's messages with the totals on its `result`.

`modelUsage` covers subagents and helper models, and runs on from one result to the next.
`usage` is one turn of the main agent, and is all that older versions have.
"""

from typing import Any, NamedTuple

from msgspec.structs import replace

from agent_otel.runs.spans import Span
from agent_otel.semantics.coerce import count, mapping, number
from agent_otel.semantics.usage import (
    NO_USAGE,
    ONE_HOUR,
    Usage,
    total_usage,
    usage_since,
    usage_without,
)

_ByModel = dict[str, Usage]


class Running(NamedTuple):
    """A session's totals as of its latest result."""

    by_model: _ByModel
    cost: float | None


class Spent(NamedTuple):
    running: Running
    # What the turn used beyond the counts on its calls.
    unlisted: _ByModel
    # The turn's cost, where it is not known by model.
    other_cost: float | None


def of_message(usage: dict[str, Any], *, final: bool) -> Usage:
    """Until a message ends, its output count is a placeholder."""
    read = count(usage.get("cache_read_input_tokens"))
    written = count(usage.get("cache_creation_input_tokens"))
    given = _with_cache(count(usage.get("input_tokens")), read, written)
    if not final:
        return Usage(given, None, read, written)
    thinking = count(mapping(usage.get("output_tokens_details")).get("thinking_tokens"))
    return Usage(given, count(usage.get("output_tokens")), read, written, thinking)


def one_hour_writes(usage: object) -> int | None:
    return count(mapping(mapping(usage).get("cache_creation")).get(ONE_HOUR))


def of_telemetry(attributes: dict[str, Any]) -> Usage:
    """The counts on its spans and log events, whose input leaves the cache out too."""
    keys = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_creation_tokens")
    fresh, output, read, written = (count(attributes.get(key)) for key in keys)
    given = _with_cache(fresh, read, written)
    return Usage(given, output, read, written, None, number(attributes.get("cost_usd")))


def after_delta(usage: Usage, delta: dict[str, Any]) -> Usage:
    final = of_message(delta, final=True)
    if final.input_tokens is not None and final.cache_read_tokens is not None:
        return final
    return replace(
        usage, output_tokens=final.output_tokens, reasoning_tokens=final.reasoning_tokens
    )


def settle(
    result: dict[str, Any], calls: list[Span], turn: Span, before: Running | None, held_back: bool
) -> Spent:
    """Work out what the turn spent, changing `calls` if their counts do not fit into that.

    If results were `held_back`, the first of them already covers the turns of the others.
    """
    main = of_message(mapping(result.get("usage")), final=True)
    cost = number(result.get("total_cost_usd", result.get("cost_usd")))
    running = Running(by_model_in(result.get("modelUsage")), cost)
    spent = running.by_model
    if "model_usage_since_last_result" in result:
        spent = by_model_in(result["model_usage_since_last_result"])
        if running.by_model and not spent:  # The result before this one had it all.
            return Spent(running, {}, None)
        cost = _sum(spent).cost_usd if spent else cost
    elif before and (since := _since(running, before, NO_USAGE if held_back else main)):
        spent, cost = since
    if not spent:
        calls = [call for call in calls if call.parent_id == turn.span_id]
        models = {call.model or "" for call in calls}
        spent = {models.pop() if len(models) == 1 else "": main}
    elif main.reasoning_tokens is not None and _sum(spent).reasoning_tokens is None:
        # Some versions count reasoning only for the main agent.
        own = (_key(call.model, spent) for call in calls if call.parent_id == turn.span_id)
        model = next(own, None) or next(iter(spent))
        spent = {**spent, model: replace(spent[model], reasoning_tokens=main.reasoning_tokens)}

    by_model = _sum(spent).cost_usd
    if cost is not None and (by_model is None or abs(by_model - cost) > 1e-9):
        spent = {model: replace(usage, cost_usd=None) for model, usage in spent.items()}
    else:
        cost = None
    unlisted = {model: left for model, left in _unlisted(spent, calls).items() if left != NO_USAGE}
    return Spent(running, unlisted, cost)


def _unlisted(spent: _ByModel, calls: list[Span]) -> _ByModel:
    listed: dict[str | None, list[Usage]] = {model: [] for model in spent}
    for call in calls:
        listed.setdefault(_key(call.model, spent), []).append(_usage(call))
    left = {}
    for model, total in spent.items():
        if (rest := usage_since(total, total_usage(listed[model]))) is not None:
            left[model] = rest
    if len(left) == len(listed):
        return left
    for call in calls:
        call.usage = usage_without(_usage(call), _sum(spent))
    return spent


def _usage(call: Span) -> Usage:
    return call.usage or NO_USAGE


def _key(model: str | None, spent: _ByModel) -> str | None:
    """A total's name may have more to it than the call's, as in `claude-opus-4-7[1m]`."""
    if model in spent:
        return model
    return next((key for key in spent if not key or (model and model in key)), None)


def _since(now: Running, before: Running, main: Usage) -> Running | None:
    """What was added, or None if the totals started again, as they do in some versions."""
    added = {}
    for model in {**before.by_model, **now.by_model}:
        more = usage_since(now.by_model.get(model, NO_USAGE), before.by_model.get(model, NO_USAGE))
        if more is None or model not in now.by_model:
            return None
        added[model] = more
    if added and (_sum(added).input_tokens or 0) < (main.input_tokens or 0):
        return None
    if now.cost is None or before.cost is None:
        return Running(added, now.cost)
    return Running(added, now.cost - before.cost) if now.cost >= before.cost else None


def by_model_in(models: object) -> _ByModel:
    found = {}
    for model, usage in mapping(models).items():
        get = mapping(usage).get
        read, written = count(get("cacheReadInputTokens")), count(get("cacheCreationInputTokens"))
        given = _with_cache(count(get("inputTokens")), read, written)
        output, thinking = count(get("outputTokens")), count(get("thinkingTokens"))
        found[model] = Usage(given, output, read, written, thinking, number(get("costUSD")))
    return found


def _with_cache(fresh: int | None, read: int | None, written: int | None) -> int | None:
    return None if fresh is None else fresh + (read or 0) + (written or 0)


def _sum(by_model: _ByModel) -> Usage:
    return total_usage(list(by_model.values()))
