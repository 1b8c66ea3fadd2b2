"""Estimates cost from tokens and list prices. An estimate is never mixed with a reported cost."""

from collections.abc import Iterable
from typing import NamedTuple

from agent_otel.notices import SourceError
from agent_otel.runs.spans import Span
from agent_otel.runs.times import utc


class Estimate(NamedTuple):
    # None if no call could be priced. It leaves out the calls to `unpriced` models.
    cost_usd: float | None
    unpriced: list[str]


def estimate(spans: Iterable[Span]) -> Estimate:
    """Price each call on its own, as prices depend on a request's size and date."""
    try:
        import genai_prices
    except ImportError:
        raise SourceError(
            "estimating cost needs a price list: pip install 'agent-otel[prices]'"
            " (Python 3.11 or later)"
        ) from None
    costs, unpriced, unknown = [], set(), set()
    for span in spans:
        usage = span.usage
        if usage is None or (usage.input_tokens is None and usage.output_tokens is None):
            continue
        if span.model is None or span.model in unknown:
            unpriced.add(span.model or "(model not named)")
            continue
        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        when = utc(span.start) if span.start else None
        model = span.model.partition("[")[0]  # A client may add an option, as in `[1m]`.
        try:
            price = genai_prices.calc_price(tokens, model, genai_request_timestamp=when)
        except LookupError:
            unknown.add(span.model)
        except ValueError:  # More tokens were cached than sent.
            unpriced.add(span.model)
        else:
            costs.append(price.total_price)
    return Estimate(float(sum(costs)) if costs else None, sorted(unpriced | unknown))
