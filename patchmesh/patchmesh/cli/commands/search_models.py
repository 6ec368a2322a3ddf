"""The part of `search` and `index` that uses the operator's embedding and reranking models."""

import os
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from patchmesh.cli.output import note, spending
from patchmesh_domain.agent.search import Embedded
from patchmesh_domain.settings.parsing import convert, from_environment
from patchmesh_domain.settings.resolution import resolve
from patchmesh_domain.settings.schema import OperatorSettings, ProjectSettings
from patchmesh_domain.spend.amounts import BudgetReservation, Spend
from patchmesh_domain.text import counted
from patchmesh_indexer.index import Hit, View
from patchmesh_indexer.vectors.billing import Payer, from_tab
from patchmesh_indexer.vectors.semantic_search import SearchTarget, SemanticSearch

_THREADS = min(8, os.cpu_count() or 1)


class ModelUsage(NamedTuple):
    embedded: Embedded
    spend: Spend

    @property
    def fields(self) -> dict[str, object]:
        done, left, cost = self.embedded.done, self.embedded.left, self.spend.cost_usd
        return {
            "embedded": done,
            "not_embedded": left,
            "cost_usd": cost,
            "tokens": self.spend.tokens,
        }

    def __str__(self) -> str:
        spent = self.spend.tokens.total and spending(self.spend.cost_usd, self.spend.tokens)
        return (
            f"Embedded {counted(self.embedded.done, 'new passage')}{f' ({spent})' * bool(spent)}."
        )


async def search(
    args: Namespace, home: Path, operator: OperatorSettings, view: View, query: str
) -> list[Hit]:
    async with SemanticSearch(home, _THREADS) as finder:
        subject = _subject(args, operator, view, _tab(args, operator))
        hits, notes = await finder.search(subject, query, args.k)
    for text in notes:
        note(text)
    return hits


async def embed(
    args: Namespace,
    home: Path,
    operator: OperatorSettings,
    view: View,
    progress: Callable[[int, int], None],
) -> ModelUsage:
    async def report(done: int, total: int) -> None:
        progress(done, total)

    tab = _tab(args, operator)
    async with SemanticSearch(home, _THREADS) as finder:
        embedded = await finder.embed(_subject(args, operator, view, tab), report)
    if embedded.left:
        note(f"{counted(embedded.left, 'passage')} not embedded: {embedded.why}")
    return ModelUsage(embedded, tab.spend)


def _tab(args: Namespace, operator: OperatorSettings) -> BudgetReservation:
    asked = from_environment(os.environ) | ({"budget": args.budget} if args.budget else {})
    flags = convert(asked, ProjectSettings, "--budget")
    return BudgetReservation(resolve(flags, ProjectSettings(), operator).cap())


def _subject(
    args: Namespace, operator: OperatorSettings, view: View, tab: BudgetReservation
) -> SearchTarget:
    return SearchTarget(view, args.repo, operator, Payer(os.environ, from_tab(tab)))
