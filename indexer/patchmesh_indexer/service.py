"""The indexer on the bus: it answers agents' searches from a mirror of its own."""

from __future__ import annotations

import asyncio
import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from patchmesh_bus.bus import Bus
from patchmesh_bus.nats.journal import Journal
from patchmesh_bus.redis.ledger import spend_within_budget
from patchmesh_domain.agent.search import CodePassage, Embed, Embedded, SearchQuery, SearchResult
from patchmesh_domain.errors import PatchmeshError, UsageError
from patchmesh_domain.redaction import redact
from patchmesh_domain.settings.flows import INDEXER
from patchmesh_domain.settings.schema import OperatorSettings, ProviderLimits
from patchmesh_domain.spend.amounts import Amount, BudgetReservation, Cap
from patchmesh_domain.task.steps import Step
from patchmesh_domain.text import headline
from patchmesh_indexer.index import Hit, Index, View
from patchmesh_indexer.sources import Commit
from patchmesh_workspace.system.user_files import operator_settings
from patchmesh_workspace.workspace import Workspace

if TYPE_CHECKING:
    from patchmesh_indexer.vectors.billing import Spending
    from patchmesh_indexer.vectors.semantic_search import SemanticSearch

log = logging.getLogger("patchmesh.indexer")

Secrets = Callable[[str], Awaitable[Mapping[str, str]]]  # by task

_AT_ONCE = 4
_ANSWER_SECONDS = 17  # an agent waits a little longer


class EmbedStepContext(Protocol):
    step: Step
    journal: Journal
    secrets: Mapping[str, str]

    async def tell(self, activity: str) -> None: ...

    async def between_turns(self) -> None: ...


class Indexer:
    def __init__(self, bus: Bus, workspace: Workspace, secrets: Secrets) -> None:
        self._bus = bus
        self._workspace = workspace
        self._secrets = secrets
        self._index = Index(workspace.home / "index")
        self._threads = asyncio.Semaphore(_AT_ONCE)
        self._stopped = threading.Event()
        self._stack = AsyncExitStack()
        self._finder: SemanticSearch | None = None

    async def serve(self) -> None:
        async with self._stack:
            self._stack.callback(self._stopped.set)
            await self._bus.searches.serve(self._find)

    async def prune(self, seconds: float) -> None:
        """Vectors stay: they may have been paid for."""
        await asyncio.to_thread(self._index.prune, seconds)

    async def perform(self, context: EmbedStepContext) -> Embedded:
        """The `embed` step. The store says what is done, so any successor can go on with it."""
        finder = await self._load_finder()
        from patchmesh_indexer.vectors.billing import Payer
        from patchmesh_indexer.vectors.semantic_search import SearchTarget

        job, operator = context.step.job, operator_settings(self._workspace.home)
        assert isinstance(job, Embed)
        repo, base = job.project.repo, job.project.base
        mirror = await self._workspace.mirror(repo, base, context.secrets)
        view = await self._view(Commit(mirror.path, base))
        provide = partial(self._provide, context.journal, job.cap, operator)
        payer = Payer(context.secrets, provide, _headers(context.step.task, context.step.name))

        async def report(done: int, total: int) -> None:
            await context.between_turns()
            await context.tell(f"embedding: {done:,} of {total:,} passages")

        try:
            embedded = await finder.embed(SearchTarget(view, repo, operator, payer), report)
        except UsageError as error:  # no reason to have the task's step wait for a person
            embedded = Embedded(0, view.chunk_count, str(error))
        return replace(embedded, why=redact(embedded.why, context.secrets))

    async def _provide(
        self,
        journal: Journal,
        cap: Cap,
        operator: OperatorSettings,
        most: Amount,
        spend: Spending,
    ) -> None:
        async def on_tab(allowance: Amount) -> BudgetReservation:
            await spend(tab := BudgetReservation(allowance))
            return tab

        part = operator.search.embedding_share
        share = Amount(int(cap.nano_usd * part), int(cap.unpriced_tokens * part))
        if BudgetReservation(share).has_room(journal.spend.charged + most):
            await spend_within_budget(
                self._bus.ledger, journal, most, cap, operator.day_cap, on_tab
            )

    async def _find(self, query: SearchQuery) -> SearchResult:
        tab, deadline = BudgetReservation(query.allowance), time.monotonic() + _ANSWER_SECONDS
        try:
            view = await self._view(await self._source(query))
            hits = await self._search(view, query, tab, deadline)
            return SearchResult(await asyncio.to_thread(_passages, view, hits), tab)
        except Exception as error:
            if not isinstance(error, PatchmeshError | OSError):
                log.exception("a search for task %s broke", query.task)
            return SearchResult((), tab, headline(redact(f"the search failed: {error}"), 300))

    async def _search(
        self, view: View, query: SearchQuery, tab: BudgetReservation, deadline: float
    ) -> list[Hit]:
        operator = operator_settings(self._workspace.home)
        if not operator.search.uses_models:
            return await asyncio.to_thread(view.search, query.text, query.limit)
        finder = await self._load_finder()
        from patchmesh_indexer.vectors.billing import Payer, from_tab
        from patchmesh_indexer.vectors.semantic_search import SearchTarget

        secrets, turn = await self._secrets(query.task), partial(self._turn, operator)
        payer = Payer(secrets, from_tab(tab), _headers(query.task, "search"), turn)
        subject, each = (
            SearchTarget(view, query.repo, operator, payer),
            (deadline - time.monotonic()) / 2,
        )
        hits, notes = await finder.search(subject, query.text, query.limit, seconds=max(0, each))
        for note in notes:
            log.warning("task %s: %s", query.task, redact(note, secrets))
        return hits

    @asynccontextmanager
    async def _turn(self, operator: OperatorSettings, provider: str) -> AsyncIterator[None]:
        limits = operator.providers.get(provider, ProviderLimits())
        async with self._bus.throttle.turn(provider, limits, partial(asyncio.sleep, 0)) as turn:
            await turn.send()
            yield

    async def _load_finder(self) -> SemanticSearch:
        """Only once a model is chosen, and off the event loop."""
        if self._finder is None:
            module = await asyncio.to_thread(
                import_module, f"{__package__}.vectors.semantic_search"
            )
            threads = max(1, (os.cpu_count() or 1) // 2)  # the agents need the others
            self._finder = self._finder or await self._stack.enter_async_context(
                module.SemanticSearch(self._workspace.home, threads)
            )
        return self._finder

    async def _view(self, source: Commit) -> View:
        async with self._threads:
            return await asyncio.to_thread(self._index.view, source, self._unless_stopped)

    async def _source(self, query: SearchQuery) -> Commit:
        secrets = await self._secrets(query.task)
        mirror = await self._workspace.mirror(query.repo, query.base, secrets)
        if query.start:
            await mirror.obtain(query.start, self._bus.blobs.get, secrets)
        edits = {
            os.fsdecode(change.path): None if change.kind in ("gone", "link") else change.content
            for change in query.changes
        }
        seen = self._workspace.seen_in(query.scope, mirror)
        return Commit(
            seen.path, await seen.of(query.start.sha if query.start else query.base), edits
        )

    def _unless_stopped(self, done: int, total: int) -> None:
        if self._stopped.is_set():
            raise InterruptedError


def _headers(task: str, step: str) -> dict[str, str]:
    return {"x-patchmesh-task": task, "x-patchmesh-step": step, "x-patchmesh-role": INDEXER}


def _passages(view: View, hits: list[Hit]) -> tuple[CodePassage, ...]:
    def text(name: str) -> str:
        return os.fsencode(name).decode(errors="replace")

    return tuple(
        CodePassage(
            text(hit.path),
            hit.symbol,
            hit.start_line,
            hit.end_line,
            view.definition(hit),
            tuple(map(text, view.uses(hit))),
        )
        for hit in hits
    )
