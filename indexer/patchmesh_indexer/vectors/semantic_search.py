"""Embeds a view's passages, and searches it with the models that the operator has configured."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from patchmesh_domain.agent.search import Embedded
from patchmesh_domain.errors import PatchmeshError, UsageError
from patchmesh_domain.settings.code_search import STORE_TOKEN
from patchmesh_domain.settings.schema import OperatorSettings
from patchmesh_indexer.parsing.selection import without_tokens
from patchmesh_indexer.vectors.billing import BudgetExhausted, Payer
from patchmesh_indexer.vectors.embedders import Embedder, HostedEmbedder, LocalEmbedder
from patchmesh_indexer.vectors.local import LocalModel
from patchmesh_indexer.vectors.origins import origin_of
from patchmesh_indexer.vectors.passages import PassageKeys, normalize, passages_of
from patchmesh_indexer.vectors.reranking import CANDIDATES, rerank
from patchmesh_indexer.vectors.store import StoreAddress
from patchmesh_indexer.vectors.store_client import StoreClient, StoreError
from patchmesh_indexer.view import Hit, View
from patchmesh_models.client import Models
from patchmesh_models.errors import ProviderError
from patchmesh_models.prices import ModelPricing
from patchmesh_models.retries import RetryPolicy
from patchmesh_models.wire import well_formed

FORMAT = 1  # increase this with any change to what is embedded or how it is stored
DEPTH = 50  # hits of each kind that are fused

_RANK_OFFSET = 5  # a larger offset reduces the advantage of the top ranks
_BATCH = 64  # passages per request; at 4,000 bytes each, within OpenAI's 300,000 tokens
# A store also holds other commits' passages, so the nearest may not be in the view. The query is
# repeated with each of these limits until it yields enough hits.
_LIMITS = (200, 2000, 16_000)
_RETRIES, _NO_RETRIES = RetryPolicy(), RetryPolicy(last_tries=1)

Report = Callable[[int, int], Awaitable[None]]  # called with the passages done, and the total


@dataclass(frozen=True)
class SearchTarget:
    """A view to search or embed, with the settings and the budget that apply."""

    view: View
    repo: str
    operator: OperatorSettings
    payer: Payer


class Ranked(NamedTuple):
    """The result of a search."""

    hits: list[Hit]
    notes: list[str]  # the stages that were skipped, and why


class _VectorIndex(NamedTuple):
    """The collection that holds one repository's vectors from one model, with that model."""

    embedder: Embedder
    store: StoreClient
    collection: str


class SemanticSearch:
    """Search with embeddings and reranking. A process needs only one.

    `threads` is the number of texts that a local model embeds in parallel.
    """

    def __init__(self, home: Path, threads: int = 1, retry_policy: RetryPolicy = _RETRIES) -> None:
        self._home = home
        self._threads = threads
        self._retry_policy = retry_policy
        self._models = Models()
        self._passages = PassageKeys()
        self._stores: dict[StoreAddress, StoreClient] = {}
        self._local: tuple[str, LocalModel] | None = None
        self._loading: asyncio.Task[LocalModel] | None = None
        self._write_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(store.aclose() for store in self._stores.values()))
        await self._models.__aexit__()

    async def search(self, target: SearchTarget, text: str, k: int, seconds: float = 120) -> Ranked:
        """Return the `k` best hits. A stage that fails or times out is skipped, with a note."""
        view, settings, notes = target.view, target.operator.search, list[str]()
        hits = await asyncio.to_thread(view.search, text, max(k, DEPTH, CANDIDATES))
        text = without_tokens(well_formed(text))
        if settings.embedding_model and normalize(text):
            async with _best_effort("Searched without embeddings", notes, seconds):
                near = await self.nearest(target, text, max(k, DEPTH))
                hits = fuse(hits, near, settings.embedding_weight)
        if (model := settings.rerank_model) and len(hits) > 1:
            async with _best_effort("Not reranked", notes, seconds):
                pricing = await _pricing(model, target)
                hits = await rerank(hits, view, text, self._models, pricing, target.payer)
        return Ranked(hits[:k], notes)

    async def nearest(self, target: SearchTarget, text: str, k: int) -> list[Hit]:
        """Return the `k` passages of the view whose vectors are nearest to that of `text`."""
        embedder, store, collection = await self._vector_index(target, _NO_RETRIES)
        finding = asyncio.to_thread(self._passages.places, target.view)
        places, exists = await asyncio.gather(finding, store.has(collection))
        if not exists:
            raise StoreError("nothing is embedded yet; `patchmesh index` or a task does that")
        [vector] = await embedder.embed([normalize(text)])
        for limit in _LIMITS:
            keys = await store.nearest(collection, vector, limit)
            hits = [hit for key in keys for hit in places.get(key, ())]
            if len(hits) >= k or len(keys) < limit:
                break
        return hits[:k]

    async def embed(self, target: SearchTarget, report: Report) -> Embedded:
        """Embed the passages that the store lacks, stopping early at a failure or the budget.

        When the budget no longer covers a full batch, smaller batches use up what remains.
        """
        places = await asyncio.to_thread(self._passages.places, target.view)
        missing, at, done, size = list(places), 0, 0, _BATCH
        try:
            index = await self._vector_index(target, self._retry_policy)
            missing = await index.store.missing_keys(index.collection, missing)
            while at < len(missing):
                await report(at, len(missing))
                paths = {key: places[key][0].path for key in missing[at : at + size]}
                try:
                    done += await self._embed_batch(index, target.view, paths)
                    at += len(paths)
                except BudgetExhausted:
                    if not (size := size // 4):
                        raise
        except (BudgetExhausted, ProviderError, StoreError) as error:
            return Embedded(done, len(missing) - at, str(error))
        return Embedded(done, 0)

    async def _embed_batch(self, index: _VectorIndex, view: View, paths: dict[str, str]) -> int:
        embedder, store, collection = index
        # Another task on the same repository may have embedded these in the meantime.
        async with self._write_locks[collection]:
            if keys := await store.missing_keys(collection, list(paths)):
                texts = await asyncio.to_thread(_texts, view, {paths[key] for key in keys})
                await store.put(collection, keys, await embedder.embed([texts[k] for k in keys]))
        return len(keys)

    async def _vector_index(self, target: SearchTarget, retry_policy: RetryPolicy) -> _VectorIndex:
        settings, payer = target.operator.search, target.payer
        if not (model := settings.embedding_model):
            raise UsageError("the operator's [search] table names no embedding_model")
        folder = str(self._home.absolute() / "vectors" / settings.store)
        token = payer.env.get(STORE_TOKEN, "").strip() if settings.store_url else ""
        address = StoreAddress(settings.store, folder, settings.store_url or "", token)
        store = self._stores[address] = self._stores.get(address) or StoreClient(address)
        embedder: Embedder
        if model.startswith("local:"):
            local_model = await self._load(model.removeprefix("local:"), payer.env)
            embedder = LocalEmbedder(local_model, self._threads)
        else:
            pricing = await _pricing(model, target)
            embedder = HostedEmbedder(settings, self._models, pricing, payer, retry_policy)
        name = os.fsencode(f"{await origin_of(target.repo)}\0{embedder.identity}")
        return _VectorIndex(embedder, store, f"patchmesh_{FORMAT}_{xxh3_128_hexdigest(name)}")

    async def _load(self, name: str, env: Mapping[str, str]) -> LocalModel:
        """Return a local model. A download outlives a search's timeout, and runs only once."""

        def load() -> LocalModel:
            if self._local is None or self._local[0] != name:
                self._local = name, LocalModel(name, env)
            return self._local[1]

        while self._loading and not self._loading.done():
            await asyncio.wait([self._loading])
        self._loading = asyncio.create_task(asyncio.to_thread(load))
        return await asyncio.shield(self._loading)


def _texts(view: View, paths: set[str]) -> dict[str, str]:
    return {key: text for path in paths for key, text, _ in passages_of(view, path)}


async def _pricing(model: str, target: SearchTarget) -> ModelPricing:
    return await asyncio.to_thread(ModelPricing, model, target.operator.models.get(model))


@asynccontextmanager
async def _best_effort(what: str, notes: list[str], seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        notes.append(f"{what}: no answer within {seconds:.0f} s")
    except Exception as error:
        notes.append(f"{what}: {error if isinstance(error, PatchmeshError) else repr(error)}")


def fuse(by_words: list[Hit], by_meaning: list[Hit], weight: float) -> list[Hit]:
    """Merge two rankings by reciprocal rank fusion. `by_words` has a weight of 1.

    Ranks are used because, unlike similarity scores, they are comparable between models.
    """
    scores: dict[Hit, float] = defaultdict(float)
    for hits, list_weight in ((by_words, 1.0), (by_meaning, weight)):
        for rank, hit in enumerate(hits):
            scores[replace(hit, score=0.0)] += list_weight * _RANK_OFFSET / (_RANK_OFFSET + rank)
    ranked = sorted(scores.items(), key=lambda item: -item[1])
    return [replace(hit, score=round(score, 4)) for hit, score in ranked]
