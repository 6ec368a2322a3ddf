"""Paying for calls that are no turn of an agent's history."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from patchmesh_bus.journal import Journal
from patchmesh_bus.ledger import DaySpent, Ledger
from patchmesh_domain.spend import Amount, Cap, Tab


async def run_tab(
    ledger: Ledger,
    journal: Journal,
    most: Amount,
    cap: Cap,
    daily: int | None,
    spend: Callable[[Amount], Awaitable[Tab]],
) -> Tab:
    """Reserve up to `most`, have it spent, and settle. With no room, the allowance is zero."""
    allowance = None
    with suppress(DaySpent):
        allowance = await ledger.reserve(journal, most, Amount(), cap, daily)
    tab = await spend(allowance or Amount())
    if allowance:
        await journal.write(*tab.charges, spent=tab.spend)
        await ledger.settle(journal)
    return tab
