"""Where prices come from: the user's own file, and then the `prices` extra."""

import functools
import importlib.util
import math
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Final, NamedTuple

from agent_otel.notices import SourceError
from agent_otel.runs.formats import toml_files
from agent_otel.runs.times import utc
from agent_otel.semantics import providers
from agent_otel.settings.loading import load


class Rates(NamedTuple):
    """Dollars for a million tokens of each kind, and for a million requests."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    reasoning: float
    requests: float = 0


# The rates of a request with more input tokens than each number, the largest first.
Tiers = list[tuple[int, Rates]]

_KEYS: Final = Rates._fields[:-1]
_THEIR_KEYS: Final = (
    "input",
    "output",
    "cache_read",
    "cache_write",
    "cache_write_1h",
    "output_reasoning",
)
# What genai-prices calls a provider, where it would take our name for another's or for none.
_THEIR_NAMES: Final = {
    "azure.ai.inference": "azure",
    "azure.ai.openai": "azure",
    "gcp.gen_ai": "google",
    "x_ai": "x-ai",
}
# Some libraries write their own name where the provider's belongs.
_NO_PROVIDERS: Final = frozenset(
    {"gcp.vertex.agent", "langchain", "litellm", "microsoft.agent_framework", "strands-agents"}
)
# Some prices change with the time of day.
_PERIOD: Final = 1800 * 10**9


def has_extra() -> bool:
    return importlib.util.find_spec("genai_prices") is not None


def identity() -> list[Any]:
    """Changes when any price may have."""
    spec = importlib.util.find_spec("genai_prices")
    own = load().prices
    installed = spec and spec.origin and (spec.origin, os.stat(spec.origin).st_mtime_ns)
    return [installed, own and toml_files.text_of(Path(own).expanduser())]


class Prices:
    def __init__(self) -> None:
        file = load().prices
        self._own = _own_prices(Path(file).expanduser()) if file else {}
        self._has_extra = has_extra()
        self._find = functools.cache(self._tiers)

    def __bool__(self) -> bool:
        return self._has_extra or bool(self._own)

    def of(
        self, provider: str | None, model: str | None, asked: str | None, at: int | None
    ) -> Tiers:
        """Empty if there is no price. `asked` is the model that the request named."""
        return self._find(provider, model, asked, at and at - at % _PERIOD)

    def _tiers(
        self, provider: str | None, model: str | None, asked: str | None, at: int | None
    ) -> Tiers:
        provider = provider and providers.standard(provider.lower())
        provider = None if provider in _NO_PROVIDERS else provider
        # Only a request to Bedrock names the region, which the price depends on.
        named = (asked, model) if provider == "aws.bedrock" else (model, asked)
        # A client may add an option, as in `[1m]`.
        models = [name.partition("[")[0].lower() for name in named if name]
        for name in (*(f"{provider}/{each}" for each in models), *models):
            if (
                key := name
                if name in self._own
                else next((k for k in self._own if fnmatchcase(name, k)), None)
            ):
                return [(-1, self._own[key])]
        listed = (_listed(provider, name, at) for name in models if self._has_extra)
        return next(filter(None, listed), [])


def _listed(provider: str | None, model: str, at: int | None) -> Tiers:
    import genai_prices

    try:
        price: Any = genai_prices.calc_price(
            genai_prices.Usage(),
            model,
            provider_id=_THEIR_NAMES.get(provider or "", provider),
            genai_request_timestamp=utc(at) if at else None,
        ).model_price
    except LookupError:
        prefix, slash, rest = model.partition("/")  # As LiteLLM names a model.
        named = providers.standard(prefix)
        return _listed(named, rest, at) if slash and provider in (None, named) else []
    units = [getattr(price, f"{key}_mtok", None) for key in _THEIR_KEYS]
    if units == [None] * len(units) and not price.requests_kcount and any(vars(price).values()):
        return []  # It is sold by the minute, or the page.
    starts = {tier.start for unit in units for tier in getattr(unit, "tiers", ())}
    per_request = float(price.requests_kcount or 0) * 1000
    return [
        (start, _rates(*(_above(start, unit) for unit in units))._replace(requests=per_request))
        for start in [*sorted(starts, reverse=True), -1]
    ]


def _above(start: int, unit: Any) -> float | None:
    reached = [tier.price for tier in getattr(unit, "tiers", ()) if tier.start <= start]
    price = reached[-1] if reached else getattr(unit, "base", unit)
    return None if price is None else float(price)


def _rates(*given: float | None) -> Rates:
    """A kind of token that has no price of its own costs as the kind that it is part of."""
    fresh, output, read, written, one_hour, reasoning = given
    fresh, output = fresh or 0, output or 0
    written = fresh if written is None else written
    return Rates(
        fresh,
        output,
        fresh if read is None else read,
        written,
        written if one_hour is None else one_hour,
        output if reasoning is None else reasoning,
    )


def _own_prices(file: Path) -> dict[str, Rates]:
    found = {}
    for model, given in _tables(toml_files.parse(toml_files.text_of(file), str(file)), ""):
        prices = {key.lower(): value for key, value in given.items()}
        where = f"{file}: [{model}]" if model else str(file)
        if not model:
            raise SourceError(f'{where}: put prices under a model\'s name, such as ["my-model"].')
        if unknown := prices.keys() - set(_KEYS):
            raise SourceError(f"{where}: `{min(unknown)}` is none of {', '.join(_KEYS)}.")
        if not {"input", "output"} <= prices.keys():
            raise SourceError(
                f"{where}: give `input` and `output`, in dollars for a million tokens."
            )
        for key, price in prices.items():
            if type(price) not in (int, float) or not 0 <= price < math.inf:
                raise SourceError(f"{where}: `{key}` must be a number, zero or more.")
        found[model.lower()] = _rates(*map(prices.get, _KEYS))
    return found


def _tables(table: dict[str, Any], name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """TOML reads `[gpt-4.1]` as one table within another."""
    if values := {key: value for key, value in table.items() if not isinstance(value, dict)}:
        yield name, values
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _tables(value, f"{name}.{key}" if name else key)
