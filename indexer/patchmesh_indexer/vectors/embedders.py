"""The two kinds of embedding model, behind one interface."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from typing import Protocol

from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.code_search import SearchSettings
from patchmesh_indexer.vectors.billing import Payer
from patchmesh_indexer.vectors.local import LocalModel
from patchmesh_indexer.vectors.store import Vectors
from patchmesh_models.access import ProviderCredentials
from patchmesh_models.client import Models
from patchmesh_models.errors import ProviderError
from patchmesh_models.prices import ModelPricing
from patchmesh_models.retries import RetryPolicy, call_with_retries

log = logging.getLogger("patchmesh.indexer")

# No token is shorter than a byte, so this is within OpenAI's 8,192 tokens for any text.
_MOST_BYTES, _FEWEST_BYTES = 4000, 250


class Embedder(Protocol):
    identity: str  # vectors can be compared only if this is the same

    async def embed(self, texts: Sequence[str]) -> Vectors: ...


class Local:
    """It costs nothing, so it needs no payer."""

    def __init__(self, model: LocalModel, threads: int) -> None:
        self.identity = model.digest
        self._model = model
        self._threads = asyncio.Semaphore(threads)

    async def embed(self, texts: Sequence[str]) -> Vectors:
        return await asyncio.gather(*map(self._one, texts))

    async def _one(self, text: str) -> list[float]:
        async with self._threads:
            return list((await asyncio.to_thread(self._model.embed, text)).tolist())


class Hosted:
    def __init__(
        self,
        settings: SearchSettings,
        models: Models,
        pricing: ModelPricing,
        payer: Payer,
        retry_policy: RetryPolicy,
    ) -> None:
        assert settings.embedding_model
        self._model, env = settings.embedding_model, payer.env
        if settings.embedding_url:  # OpenAI's own key and headers are not for another's server
            key = env.get(settings.embedding_key_variable, "")
            env = {"OPENAI_BASE_URL": settings.embedding_url, "OPENAI_API_KEY": key}
        self._access = ProviderCredentials.from_env(env)
        if "openai" not in self._access.providers:
            raise UsageError(f"{self._model} needs OPENAI_API_KEY, or an embedding_url")
        base_url = self._access.variables.get("OPENAI_BASE_URL", "")
        self.identity = f"{self._model} {base_url.rstrip('/')}"
        self._models = models
        self._pricing = pricing
        self._payer = payer
        self._retry_policy = retry_policy
        self._bytes = _MOST_BYTES

    async def embed(self, texts: Sequence[str]) -> Vectors:
        """A server with a small context window gets the start of each text."""
        while True:
            starts = [text.encode()[: self._bytes].decode(errors="ignore") for text in texts]
            try:
                attempt = partial(self._attempt, starts)
                return await call_with_retries(
                    [self._model], attempt, _log_wait, self._retry_policy
                )
            except ProviderError as error:
                if error.kind != "overflow" or self._bytes <= _FEWEST_BYTES:
                    raise
                self._bytes //= 2

    async def _attempt(self, texts: list[str], model: str) -> Vectors:
        payer = self._payer
        most = self._pricing.worst_case(sum(len(text.encode()) + 2 for text in texts), 0)
        call = partial(self._models.embed, self._access, model, texts, headers=payer.headers)
        return (await payer.pay(model, self._pricing, most, call)).vectors


async def _log_wait(message: str) -> None:
    log.warning("%s", message)
