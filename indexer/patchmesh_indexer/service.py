"""The indexer service, which answers agents' searches and runs `embed` steps.

It reads code from its own mirror of each repository. Search with models is slow to import, so
`vectors` is loaded only if the operator has configured a model.
"""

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

# Returns a task's environment, given its id.
Secrets = Callable[[str], Awaitable[Mapping[str, str]]]

_MAX_INDEXING_THREADS = 4
_ANSWER_SECONDS = 17  # slightly less than the agent's own timeout


class EmbedStepContext(Protocol):
    """The part of the worker's step context that an `embed` step uses."""

    step: Step
    journal: Journal
    secrets: Mapping[str, str]

    async def report_progress(self, activity: str) -> None: ...

    async def between_turns(self) -> None: ...


class Indexer:
    """The `indexer` role of a worker."""

    def __init__(self, bus: Bus, workspace: Workspace, secrets: Secrets) -> None:
        self._bus = bus
        self._workspace = workspace
        self._secrets = secrets
        self._index = Index(workspace.home / "index")
        self._threads = asyncio.Semaphore(_MAX_INDEXING_THREADS)
        self._stopped = threading.Event()
        self._stack = AsyncExitStack()
        self._semantic: SemanticSearch | None = None

    async def serve(self) -> None:
        """Answer search requests from the bus until cancelled."""
        async with self._stack:
            self._stack.callback(self._stopped.set)
            await self._bus.searches.serve(self._answer)

    async def prune(self, seconds: float) -> None:
        """Delete index files that are unused for `seconds`. Vectors stay, since they cost money."""
        await asyncio.to_thread(self._index.prune, seconds)

    async def perform(self, context: EmbedStepContext) -> Embedded:
        """Run an `embed` step. The store records the progress, so another worker can resume it."""
        semantic = await self._load_semantic_search()
        from patchmesh_indexer.vectors.billing import Payer
        from patchmesh_indexer.vectors.semantic_search import SearchTarget

        job, operator = context.step.job, operator_settings(self._workspace.home)
        assert isinstance(job, Embed)
        repo, base = job.project.repo, job.project.base
        mirror = await self._workspace.mirror(repo, base, context.secrets)
        view = await self._view(Commit(mirror.path, base))
        reserve = partial(self._reserve, context.journal, job.cap, operator)
        payer = Payer(context.secrets, reserve, _headers(context.step.task, context.step.name))

        async def report(done: int, total: int) -> None:
            await context.between_turns()
            await context.report_progress(f"embedding: {done:,} of {total:,} passages")

        try:
            embedded = await semantic.embed(SearchTarget(view, repo, operator, payer), report)
        except UsageError as error:  # a bad setting must not make the task wait for the user
            embedded = Embedded(0, view.chunk_count, str(error))
        return replace(embedded, why=redact(embedded.why, context.secrets))

    async def _reserve(
        self, journal: Journal, cap: Cap, operator: OperatorSettings, cost: Amount, spend: Spending
    ) -> None:
        """Run `spend` with `cost` reserved, unless embedding would exceed its share."""

        async def spend_allowance(allowance: Amount) -> BudgetReservation:
            await spend(reservation := BudgetReservation(allowance))
            return reservation

        fraction = operator.search.embedding_share
        share = Amount(int(cap.nano_usd * fraction), int(cap.unpriced_tokens * fraction))
        if BudgetReservation(share).has_room(journal.spend.charged + cost):
            await spend_within_budget(
                self._bus.ledger, journal, cost, cap, operator.day_cap, spend_allowance
            )

    async def _answer(self, query: SearchQuery) -> SearchResult:
        """Answer a search. A failure is returned in the result, with whatever was already spent."""
        reservation = BudgetReservation(query.allowance)
        deadline = time.monotonic() + _ANSWER_SECONDS
        try:
            view = await self._view(await self._source(query))
            hits = await self._search(view, query, reservation, deadline)
            return SearchResult(await asyncio.to_thread(_passages, view, hits), reservation)
        except Exception as error:
            if not isinstance(error, PatchmeshError | OSError):
                log.exception("a search for task %s failed unexpectedly", query.task)
            message = headline(redact(f"the search failed: {error}"), 300)
            return SearchResult((), reservation, message)

    async def _search(
        self, view: View, query: SearchQuery, reservation: BudgetReservation, deadline: float
    ) -> list[Hit]:
        operator = operator_settings(self._workspace.home)
        if not operator.search.uses_models:
            return await asyncio.to_thread(view.search, query.text, query.limit)
        semantic = await self._load_semantic_search()
        from patchmesh_indexer.vectors.billing import Payer, from_reservation
        from patchmesh_indexer.vectors.semantic_search import SearchTarget

        secrets, turn = await self._secrets(query.task), partial(self._throttle, operator)
        payer = Payer(secrets, from_reservation(reservation), _headers(query.task, "search"), turn)
        target = SearchTarget(view, query.repo, operator, payer)
        seconds = max(0, deadline - time.monotonic()) / 2  # each for embedding and reranking
        hits, notes = await semantic.search(target, query.text, query.limit, seconds)
        for note in notes:
            log.warning("task %s: %s", query.task, redact(note, secrets))
        return hits

    @asynccontextmanager
    async def _throttle(self, operator: OperatorSettings, provider: str) -> AsyncIterator[None]:
        """Hold a slot within the provider's mesh-wide limits for one call."""
        limits = operator.providers.get(provider, ProviderLimits())
        async with self._bus.throttle.turn(provider, limits, partial(asyncio.sleep, 0)) as turn:
            await turn.send()
            yield

    async def _load_semantic_search(self) -> SemanticSearch:
        """Return the shared `SemanticSearch`, importing it off the event loop on first use."""
        if self._semantic is None:
            name = f"{__package__}.vectors.semantic_search"
            module = await asyncio.to_thread(import_module, name)
            threads = max(1, (os.cpu_count() or 1) // 2)  # leave the other cores to the agents
            self._semantic = self._semantic or await self._stack.enter_async_context(
                module.SemanticSearch(self._workspace.home, threads)
            )
        return self._semantic

    async def _view(self, source: Commit) -> View:
        async with self._threads:
            return await asyncio.to_thread(self._index.view, source, self._raise_if_stopped)

    async def _source(self, query: SearchQuery) -> Commit:
        """Return the files that the asking agent sees: its commit and edits, within its scope."""
        secrets = await self._secrets(query.task)
        mirror = await self._workspace.mirror(query.repo, query.base, secrets)
        if query.start:
            await mirror.obtain(query.start, self._bus.blobs.get, secrets)
        edits = {
            os.fsdecode(change.path): None if change.kind in ("gone", "link") else change.content
            for change in query.changes
        }
        seen = self._workspace.seen_in(query.scope, mirror)
        sha = await seen.of(query.start.sha if query.start else query.base)
        return Commit(seen.path, sha, edits)

    def _raise_if_stopped(self, done: int, total: int) -> None:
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
