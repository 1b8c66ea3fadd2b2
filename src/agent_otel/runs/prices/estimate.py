"""Prices each request by its provider, date, size and the life of what it cached."""

from collections.abc import Iterable

from agent_otel import conventions as names
from agent_otel.notices import SourceError
from agent_otel.runs.prices.lists import Prices, Tiers
from agent_otel.runs.spans import Span, Turn
from agent_otel.semantics.usage import Usage


def add(turns: Iterable[Turn], *, everything: bool = False) -> None:
    """Estimate the calls that report no cost or, to compare, `everything`."""
    prices = Prices()
    if everything and not prices:
        raise SourceError(
            "estimating cost needs a price list: pip install 'agent-otel[prices]'"
            " (Python 3.11 or later), or set AGENT_OTEL_PRICES"
        )
    for turn in turns if prices else ():
        if not everything and is_priced_as_a_whole(turn):
            continue
        unpriced = set()
        for span in turn.spans:
            usage = span.usage
            if usage is None or (usage.input_tokens is None and usage.output_tokens is None):
                continue
            if everything or usage.cost_usd is None:
                tiers = prices.of(span.provider, span.model, span.requested_model, span.start)
                span.estimated_cost_usd = _cost(span, usage, tiers)
                if span.estimated_cost_usd is None:
                    unpriced.add(span.model or "(unnamed model)")
        turn.unpriced = unpriced


def is_priced_as_a_whole(turn: Turn) -> bool:
    """Whether its source gives a cost for its calls together."""
    return any(
        span.usage and span.usage.cost_usd is not None and span.kind not in ("model", "tool")
        for span in turn.spans
    )


def _cost(span: Span, usage: Usage, tiers: Tiers) -> float | None:
    given, output = usage.input_tokens or 0, usage.output_tokens or 0
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    if not tiers or read + written > given:
        return None
    # Of a sum, the size of no one request is known, and most are short.
    is_one_request = span.kind == "model" and names.SUMMED not in span.attributes
    rates = next(rates for start, rates in tiers if given * is_one_request > start)
    one_hour = min(span.one_hour_writes or 0, written)
    reasoning = min(usage.reasoning_tokens or 0, output)
    return (
        (given - read - written) * rates.input
        + read * rates.cache_read
        + (written - one_hour) * rates.cache_write
        + one_hour * rates.cache_write_1h
        + (output - reasoning) * rates.output
        + reasoning * rates.reasoning
        + rates.requests
    ) / 1e6
