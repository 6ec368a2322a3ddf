"""Model prices: the cost of a finished call, and the highest possible cost of a planned one."""

from __future__ import annotations

import math
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from patchmesh_domain.settings.schema import ModelFacts
from patchmesh_domain.spend.amounts import Amount, Tokens
from patchmesh_models.provider import split_model

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider, TieredPrices

DEFAULT_CONTEXT_WINDOW = 32_768
_PICO_PER_NANO = 1000
_UNLIMITED = 10**12


class _Rates(NamedTuple):
    """Prices in picodollars per token, for prompts of more than `above` tokens."""

    above: int
    input: int
    output: int
    cache_read: int
    cache_write: int


class ModelPricing:
    """One model's prices and context window, from the operator's `facts` or else the price lists.

    Prices are looked up once, so that each use is integer arithmetic. The usage of a model with no
    known price is counted in `unpriced_tokens` instead of dollars.
    """

    def __init__(self, model: str, facts: ModelFacts | None) -> None:
        self.model = model
        facts = facts or ModelFacts()
        listed = _find_listed_model(model)
        self.context_window: int = (
            facts.context_window or (listed and listed.context_window) or DEFAULT_CONTEXT_WINDOW
        )
        self._tiers = _configured_tiers(facts) or (_listed_tiers(listed) if listed else [])

    def charge(self, tokens: Tokens) -> Amount:
        """Return the cost of a call. The prompt's size selects the price tier of the whole call."""
        if not self._tiers:
            return Amount(unpriced_tokens=tokens.total)
        rates = self._tiers_reached(tokens.total - tokens.output)[-1]
        return _amount(
            tokens.input * rates.input
            + tokens.output * rates.output
            + tokens.cache_read * rates.cache_read
            + tokens.cache_write * rates.cache_write
        )

    def worst_case(self, input_tokens: int, output_tokens: int) -> Amount:
        """Return the most that a call of up to this size can cost, whatever is cached."""
        if not self._tiers:
            return Amount(unpriced_tokens=input_tokens + output_tokens)
        input_rate, output_rate = self._highest_rates(input_tokens)
        return _amount(input_tokens * input_rate + output_tokens * output_rate)

    def affordable_output(self, input_tokens: int, granted: Amount) -> int:
        """Return the most output tokens whose worst-case cost fits in `granted`, or 0."""
        if not self._tiers:
            return max(0, granted.unpriced_tokens - input_tokens)
        input_rate, output_rate = self._highest_rates(input_tokens)
        remaining = granted.nano_usd * _PICO_PER_NANO - input_tokens * input_rate
        if remaining < 0:
            return 0
        return remaining // output_rate if output_rate else _UNLIMITED

    def _tiers_reached(self, prompt_tokens: int) -> list[_Rates]:
        return [rates for rates in self._tiers if prompt_tokens > rates.above]

    def _highest_rates(self, prompt_tokens: int) -> tuple[int, int]:
        """Return the highest input and output rates for any prompt of up to this size."""
        tiers = self._tiers_reached(prompt_tokens)
        return (
            max(max(rates.input, rates.cache_read, rates.cache_write) for rates in tiers),
            max(rates.output for rates in tiers),
        )


def load_price_lists() -> list[Provider]:
    """Return the price lists of genai-prices. Only the first call is slow."""
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot().providers


def _find_listed_model(model: str) -> ModelInfo | None:
    provider, name = split_model(model)
    for price_list in load_price_lists():
        if price_list.id in provider.price_lists:
            # Gateways prefix the vendor's name, as in anthropic/claude-sonnet-5-6.
            listed = price_list.find_model(name.removeprefix(f"{price_list.id}/"))
            # OpenAI's list has its open-weight models at third-party hosts' prices, which do not
            # apply to a local server.
            if listed and not listed.id.startswith("gpt-oss"):
                return listed
    return None


def _configured_tiers(facts: ModelFacts) -> list[_Rates]:
    if facts.input_usd_per_million is None or facts.output_usd_per_million is None:
        return []
    prompt = _pico(Decimal(str(facts.input_usd_per_million)))
    return [_Rates(-1, prompt, _pico(Decimal(str(facts.output_usd_per_million))), prompt, prompt)]


def _listed_tiers(model: ModelInfo) -> list[_Rates]:
    listed = model.get_prices(datetime.now(UTC))
    prompt = listed.input_mtok
    output = Decimal(0) if "embedding" in model.id else listed.output_mtok or None
    if not prompt or output is None:
        return []
    prices = (prompt, output, listed.cache_read_mtok or prompt, listed.cache_write_mtok or prompt)
    starts = {t.start for price in prices if not isinstance(price, Decimal) for t in price.tiers}
    return [
        _Rates(above, *(_pico(_price_above(above, price)) for price in prices))
        for above in (-1, *sorted(starts))
    ]


def _price_above(tokens: int, price: Decimal | TieredPrices) -> Decimal:
    if isinstance(price, Decimal):
        return price
    return next((t.price for t in reversed(price.tiers) if t.start <= tokens), price.base)


def _pico(usd_per_million: Decimal) -> int:
    return math.ceil(usd_per_million * 10**6)


def _amount(pico: int) -> Amount:
    """Convert picodollars to an amount, rounding up."""
    return Amount(nano_usd=-(-pico // _PICO_PER_NANO))
