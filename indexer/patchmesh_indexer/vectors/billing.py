"""Calls to hosted models, each made only if its worst case fits in what is left."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from patchmesh_domain.errors import PatchmeshError
from patchmesh_domain.spend.amounts import Amount, BudgetReservation, Charge, Tokens
from patchmesh_models.errors import ProviderError
from patchmesh_models.prices import ModelPricing


class Billed(Protocol):
    @property
    def tokens(self) -> Tokens: ...


B = TypeVar("B", bound=Billed)
Spending = Callable[[BudgetReservation], Awaitable[None]]


class BudgetExhausted(PatchmeshError):
    pass


@dataclass(frozen=True)
class Payer:
    """Who wants the calls: their keys, and their budget."""

    env: Mapping[str, str] = field(repr=False)
    # Given the most that a call can cost, it has the call made on a tab with what room there is.
    provide: Callable[[Amount, Spending], Awaitable[None]]
    headers: Mapping[str, str] = field(default_factory=dict)
    # A place within a provider's limits, held for one call of a chat model.
    turn: Callable[[str], AbstractAsyncContextManager[object]] = nullcontext

    async def pay(
        self, model: str, pricing: ModelPricing, most: Amount, call: Callable[[], Awaitable[B]]
    ) -> B:
        outcome: B | PatchmeshError = BudgetExhausted(
            f"the budget has no room for a call to {model}"
        )

        async def spend(tab: BudgetReservation) -> None:
            nonlocal outcome
            if not tab.has_room(most):
                return
            try:
                outcome = answer = await call()
                tab.charges.append(Charge(model, answer.tokens, pricing.charge(answer.tokens)))
            except PatchmeshError as error:  # raised only once the tab is settled
                outcome = error
                if isinstance(error, ProviderError) and error.tokens:
                    tab.unconfirmed += pricing.charge(error.tokens)
            except asyncio.CancelledError:
                tab.unconfirmed += most
                raise

        await self.provide(most, spend)
        if isinstance(outcome, PatchmeshError):
            raise outcome
        return outcome


def from_tab(tab: BudgetReservation) -> Callable[[Amount, Spending], Awaitable[None]]:
    return lambda most, spend: spend(tab)
