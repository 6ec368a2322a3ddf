"""Budget checks for the model calls of code search."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TypeVar

from patchmesh_domain.agent.messages import ModelReply
from patchmesh_domain.errors import PatchmeshError
from patchmesh_domain.spend.amounts import Amount, BudgetReservation, Charge
from patchmesh_models.embeddings import Embeddings
from patchmesh_models.errors import ProviderError
from patchmesh_models.prices import ModelPricing

B = TypeVar("B", ModelReply, Embeddings)
Spending = Callable[[BudgetReservation], Awaitable[None]]
# Takes a call's worst-case cost and a function, and runs the function with a reservation of
# budget. It may reserve less than was asked, or not run the function at all.
Reserve = Callable[[Amount, Spending], Awaitable[None]]


class BudgetExhausted(PatchmeshError):
    """The remaining budget does not cover the worst-case cost of a call."""


@dataclass(frozen=True)
class Payer:
    """The task or command that calls are made for: its credentials and its budget."""

    env: Mapping[str, str] = field(repr=False)
    reserve: Reserve
    headers: Mapping[str, str] = field(default_factory=dict)
    # Takes a provider's name, and holds a slot within its rate limits for one chat call.
    throttle: Callable[[str], AbstractAsyncContextManager[object]] = nullcontext

    async def pay(self, pricing: ModelPricing, cost: Amount, call: Callable[[], Awaitable[B]]) -> B:
        """Make and charge a call whose worst case is `cost`, or raise `BudgetExhausted`."""
        model = pricing.model
        outcome: B | PatchmeshError = BudgetExhausted(f"the budget cannot cover a call to {model}")

        async def spend(reservation: BudgetReservation) -> None:
            nonlocal outcome
            if not reservation.has_room(cost):
                return
            try:
                outcome = result = await call()
                charge = Charge(model, result.tokens, pricing.charge(result.tokens))
                reservation.charges.append(charge)
            except PatchmeshError as error:  # raised after the reservation has been settled
                outcome = error
                if isinstance(error, ProviderError) and error.tokens:
                    reservation.unconfirmed += pricing.charge(error.tokens)
            except asyncio.CancelledError:
                reservation.unconfirmed += cost
                raise

        await self.reserve(cost, spend)
        if isinstance(outcome, PatchmeshError):
            raise outcome
        return outcome


def from_reservation(reservation: BudgetReservation) -> Reserve:
    """Return a `Payer.reserve` that charges every call to one existing reservation."""
    return lambda worst_case, spend: spend(reservation)
