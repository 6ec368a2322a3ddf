"""Embedding a view, and searching it with whatever models the operator has chosen."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from xxhash import xxh3_128_hexdigest

from patchmesh_domain.agent.search import Embedded
from patchmesh_domain.errors import PatchmeshError, UsageError
from patchmesh_domain.settings.code_search import STORE_TOKEN
from patchmesh_domain.settings.schema import OperatorSettings
from patchmesh_indexer.parsing.selection import without_tokens
from patchmesh_indexer.vectors.billing import BudgetExhausted, Payer
from patchmesh_indexer.vectors.embedders import Embedder, Hosted, Local
from patchmesh_indexer.vectors.fusion import fuse
from patchmesh_indexer.vectors.local import LocalModel
from patchmesh_indexer.vectors.origins import origin_of
from patchmesh_indexer.vectors.passages import Passages, texts_of, wording
from patchmesh_indexer.vectors.reranking import CANDIDATES, rerank
from patchmesh_indexer.vectors.store import StoreAddress
from patchmesh_indexer.vectors.store_client import StoreClient, StoreError
from patchmesh_indexer.view import Hit, View
from patchmesh_models.client import Models
from patchmesh_models.errors import ProviderError
from patchmesh_models.prices import ModelPricing
from patchmesh_models.retries import RetryPolicy
from patchmesh_models.wire import well_formed

FORMAT = 1  # of what is embedded, and how it is stored
DEPTH = 50  # hits of each kind that are fused

_BATCH = 64  # at 4,000 bytes each, within OpenAI's 300,000 tokens
# A store also holds other commits' passages, so the nearest may not be in the view.
_REACHES = (200, 2000, 16_000)
_ONE_TRY = RetryPolicy(last_tries=1)

Report = Callable[[int, int], Awaitable[None]]  # passages done, and to do


@dataclass(frozen=True)
class SearchTarget:
    """What is searched or embedded, and on whose terms."""

    view: View
    repo: str
    operator: OperatorSettings
    payer: Payer


class Ranked(NamedTuple):
    hits: list[Hit]
    notes: list[str]  # what was left out, and why


class _Space(NamedTuple):
    """One repository's vectors from one model."""

    embedder: Embedder
    store: StoreClient
    collection: str


class SemanticSearch:
    """A process needs only one. `threads` is for a local model."""

    def __init__(
        self, home: Path, threads: int = 1, retry_policy: RetryPolicy | None = None
    ) -> None:
        self._home = home
        self._threads = threads
        self._retry_policy = retry_policy or RetryPolicy()
        self._models = Models()
        self._passages = Passages()
        self._stores: dict[StoreAddress, StoreClient] = {}
        self._local: tuple[str, LocalModel] | None = None
        self._loading: asyncio.Task[LocalModel] | None = None
        self._writing: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(store.aclose() for store in self._stores.values()))
        await self._models.__aexit__()

    async def search(
        self, subject: SearchTarget, text: str, k: int, seconds: float = 120
    ) -> Ranked:
        """A model or a store that fails, or takes more than `seconds`, costs only a note."""
        view, settings, notes = subject.view, subject.operator.search, list[str]()
        hits = await asyncio.to_thread(view.search, text, max(k, DEPTH, CANDIDATES))
        text = without_tokens(well_formed(text))
        if settings.embedding_model and wording(text):
            async with _optional("Searched without embeddings", notes, seconds):
                near = await self.nearest(subject, text, max(k, DEPTH))
                hits = fuse(hits, near, settings.embedding_weight)
        if (model := settings.rerank_model) and len(hits) > 1:
            async with _optional("Not reranked", notes, seconds):
                pricing = await _pricing(model, subject)
                hits = await rerank(hits, view, text, model, self._models, pricing, subject.payer)
        return Ranked(hits[:k], notes)

    async def nearest(self, subject: SearchTarget, text: str, k: int) -> list[Hit]:
        embedder, store, collection = await self._space(subject, _ONE_TRY)
        finding = asyncio.to_thread(self._passages.places, subject.view)
        places, exists = await asyncio.gather(finding, store.has(collection))
        if not exists:
            raise StoreError("nothing is embedded yet; `patchmesh index` or a task does that")
        [vector] = await embedder.embed([wording(text)])
        for reach in _REACHES:
            keys = await store.nearest(collection, vector, reach)
            hits = [hit for key in keys for hit in places.get(key, ())]
            if len(hits) >= k or len(keys) < reach:
                break
        return hits[:k]

    async def embed(self, subject: SearchTarget, report: Report) -> Embedded:
        """Embed the passages that the store lacks, until the budget or a failure ends it."""
        places = await asyncio.to_thread(self._passages.places, subject.view)
        lacking, at, done, size = list(places), 0, 0, _BATCH
        try:
            space = await self._space(subject, self._retry_policy)
            lacking = await space.store.lacking(space.collection, lacking)
            while at < len(lacking):
                await report(at, len(lacking))
                paths = {key: places[key][0].path for key in lacking[at : at + size]}
                try:
                    done += await self._embed_batch(space, subject.view, paths)
                    at += len(paths)
                except BudgetExhausted:
                    if not (size := size // 4):
                        raise
        except (BudgetExhausted, ProviderError, StoreError) as error:
            return Embedded(done, len(lacking) - at, str(error))
        return Embedded(done, 0)

    async def _embed_batch(self, space: _Space, view: View, paths: dict[str, str]) -> int:
        embedder, store, collection = space
        # Another task on the same repository may have got there first.
        async with self._writing[collection]:
            if keys := await store.lacking(collection, list(paths)):
                texts = await asyncio.to_thread(_texts, view, {paths[key] for key in keys})
                await store.put(collection, keys, await embedder.embed([texts[k] for k in keys]))
        return len(keys)

    async def _space(self, subject: SearchTarget, retry_policy: RetryPolicy) -> _Space:
        settings, payer = subject.operator.search, subject.payer
        if not (model := settings.embedding_model):
            raise UsageError("the operator's [search] table names no embedding_model")
        folder = str(self._home.absolute() / "vectors" / settings.store)
        token = payer.env.get(STORE_TOKEN, "").strip() if settings.store_url else ""
        address = StoreAddress(settings.store, folder, settings.store_url or "", token)
        store = self._stores[address] = self._stores.get(address) or StoreClient(address)
        embedder: Embedder
        if model.startswith("local:"):
            embedder = Local(
                await self._load(model.removeprefix("local:"), payer.env), self._threads
            )
        else:
            pricing = await _pricing(model, subject)
            embedder = Hosted(settings, self._models, pricing, payer, retry_policy)
        name = os.fsencode(f"{await origin_of(subject.repo)}\0{embedder.identity}")
        return _Space(embedder, store, f"patchmesh_{FORMAT}_{xxh3_128_hexdigest(name)}")

    async def _load(self, name: str, env: Mapping[str, str]) -> LocalModel:
        """A download outlasts a search that has stopped waiting, and is not begun twice."""

        def load() -> LocalModel:
            if self._local is None or self._local[0] != name:
                self._local = name, LocalModel(name, env)
            return self._local[1]

        while self._loading and not self._loading.done():
            await asyncio.wait([self._loading])
        self._loading = asyncio.create_task(asyncio.to_thread(load))
        return await asyncio.shield(self._loading)


def _texts(view: View, paths: set[str]) -> dict[str, str]:
    return {key: text for path in paths for key, text, _ in texts_of(view, path)}


async def _pricing(model: str, subject: SearchTarget) -> ModelPricing:
    return await asyncio.to_thread(ModelPricing, model, subject.operator.models.get(model))


@asynccontextmanager
async def _optional(what: str, notes: list[str], seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        notes.append(f"{what}: no answer within {seconds:.0f} s")
    except Exception as error:
        notes.append(f"{what}: {error if isinstance(error, PatchmeshError) else repr(error)}")
