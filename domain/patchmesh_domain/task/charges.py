"""Extracts what was billed from journal entries, and sums it by model."""

from collections.abc import Iterable

from patchmesh_domain.spend.amounts import Charge
from patchmesh_domain.task.journal import JournalEntry, ModelReplied


def charge_of(entry: JournalEntry) -> Charge | None:
    """Return what a journal entry was billed, or None if it was no paid call."""
    if isinstance(entry, ModelReplied):
        return Charge(entry.reply.model, entry.reply.tokens, entry.charge)
    return entry if isinstance(entry, Charge) else None


def by_model(charges: Iterable[Charge]) -> tuple[Charge, ...]:
    """Return one total charge for each model."""
    sums: dict[str, Charge] = {}
    for new in charges:
        old = sums.get(new.model)
        sums[new.model] = (
            Charge(new.model, old.tokens + new.tokens, old.amount + new.amount) if old else new
        )
    return tuple(sums.values())
