"""What a call cost, and the most that one can cost."""

from __future__ import annotations

import math
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from patchmesh_domain.settings.schema import ModelFacts
from patchmesh_domain.spend.amounts import Amount, Tokens
from patchmesh_models.providers import name_of, provider_of

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider, TieredPrices

DEFAULT_CONTEXT_WINDOW = 32_768
_PICO_PER_NANO = 1000
_UNLIMITED = 10**12


class _Rates(NamedTuple):
    """Picodollars a token, for prompts of more than `above` tokens."""

    above: int
    input: int
    output: int
    cache_read: int
    cache_write: int


class ModelPricing:
    """One model's prices, looked up once so that each use is integer arithmetic."""

    def __init__(self, model: str, facts: ModelFacts | None) -> None:
        facts = facts or ModelFacts()
        listed = _find(model)
        self.context_window: int = (
            facts.context_window or (listed and listed.context_window) or DEFAULT_CONTEXT_WINDOW
        )
        self._tiers = _stated_tiers(facts) or (_listed_tiers(listed) if listed else [])

    def charge(self, tokens: Tokens) -> Amount:
        if not self._tiers:
            return Amount(unpriced_tokens=tokens.total)
        rates = self._reached(tokens.total - tokens.output)[-1]
        return _amount(
            tokens.input * rates.input
            + tokens.output * rates.output
            + tokens.cache_read * rates.cache_read
            + tokens.cache_write * rates.cache_write
        )

    def worst_case(self, input_tokens: int, output_tokens: int) -> Amount:
        """No call of at most this size costs more."""
        if not self._tiers:
            return Amount(unpriced_tokens=input_tokens + output_tokens)
        input_rate, output_rate = self._dearest(input_tokens)
        return _amount(input_tokens * input_rate + output_tokens * output_rate)

    def affordable_output(self, input_tokens: int, granted: Amount) -> int:
        """The largest output whose worst case fits in `granted`, or 0."""
        if not self._tiers:
            return max(0, granted.unpriced_tokens - input_tokens)
        input_rate, output_rate = self._dearest(input_tokens)
        left = granted.nano_usd * _PICO_PER_NANO - input_tokens * input_rate
        if left < 0:
            return 0
        return left // output_rate if output_rate else _UNLIMITED

    def _reached(self, prompt_tokens: int) -> list[_Rates]:
        return [rates for rates in self._tiers if prompt_tokens > rates.above]

    def _dearest(self, prompt_tokens: int) -> tuple[int, int]:
        tiers = self._reached(prompt_tokens)
        return (
            max(max(rates.input, rates.cache_read, rates.cache_write) for rates in tiers),
            max(rates.output for rates in tiers),
        )


def load_price_lists() -> list[Provider]:
    """Slow only the first time."""
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot().providers


def _find(model: str) -> ModelInfo | None:
    for price_list in load_price_lists():
        if price_list.id in provider_of(model).price_lists:
            # Gateways put the maker's name first.
            found = price_list.find_model(name_of(model).removeprefix(f"{price_list.id}/"))
            # OpenAI's list includes its open models, at the prices of others who host them.
            if found and not found.id.startswith("gpt-oss"):
                return found
    return None


def _stated_tiers(facts: ModelFacts) -> list[_Rates]:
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
    return Amount(nano_usd=-(-pico // _PICO_PER_NANO))
