"""The calls that a journal's entries were billed for."""

from collections.abc import Iterable

from patchmesh_domain.spend.amounts import Charge
from patchmesh_domain.task.journal import JournalEntry, ModelReplied


def charge_of(entry: JournalEntry) -> Charge | None:
    if isinstance(entry, ModelReplied):
        return Charge(entry.reply.model, entry.reply.tokens, entry.charge)
    return entry if isinstance(entry, Charge) else None


def by_model(charges: Iterable[Charge]) -> tuple[Charge, ...]:
    sums: dict[str, Charge] = {}
    for new in charges:
        old = sums.get(new.model)
        sums[new.model] = (
            Charge(new.model, old.tokens + new.tokens, old.amount + new.amount) if old else new
        )
    return tuple(sums.values())
