"""Local and hosted embedding models, behind one interface."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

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
_MAX_BYTES, _MIN_BYTES = 4000, 250


class LocalEmbedder:
    """Runs a local model on up to `threads` texts at once. It costs nothing."""

    def __init__(self, model: LocalModel, threads: int) -> None:
        self.identity = model.digest
        self._model = model
        self._threads = asyncio.Semaphore(threads)

    async def embed(self, texts: Sequence[str]) -> Vectors:
        return await asyncio.gather(*map(self._embed_one, texts))

    async def _embed_one(self, text: str) -> list[float]:
        async with self._threads:
            return list((await asyncio.to_thread(self._model.embed, text)).tolist())


@dataclass
class HostedEmbedder:
    """Calls a server with OpenAI's embeddings API, within the payer's budget."""

    settings: SearchSettings
    models: Models
    pricing: ModelPricing
    payer: Payer
    retry_policy: RetryPolicy

    def __post_init__(self) -> None:
        settings, env = self.settings, self.payer.env
        # The user's OpenAI key and headers must not go to another server.
        if settings.embedding_url:
            key = env.get(settings.embedding_key_variable, "")
            env = {"OPENAI_BASE_URL": settings.embedding_url, "OPENAI_API_KEY": key}
        self._credentials = ProviderCredentials.from_env(env)
        if "openai" not in self._credentials.providers:
            raise UsageError(f"{self.pricing.model} needs OPENAI_API_KEY, or an embedding_url")
        base_url = self._credentials.variables.get("OPENAI_BASE_URL", "")
        self.identity = f"{self.pricing.model} {base_url.rstrip('/')}"
        self._max_bytes = _MAX_BYTES

    async def embed(self, texts: Sequence[str]) -> Vectors:
        """Embed the start of each text, halving its length while the server finds it too long."""
        while True:
            truncated = [text.encode()[: self._max_bytes].decode(errors="ignore") for text in texts]
            models, attempt = [self.pricing.model], partial(self._attempt, truncated)
            try:
                return await call_with_retries(models, attempt, _log_wait, self.retry_policy)
            except ProviderError as error:
                if error.kind != "overflow" or self._max_bytes <= _MIN_BYTES:
                    raise
                self._max_bytes //= 2

    async def _attempt(self, texts: list[str], model: str) -> Vectors:
        worst_case = self.pricing.worst_case(sum(len(text.encode()) + 2 for text in texts), 0)
        call = partial(self.models.embed, self._credentials, model, texts, self.payer.headers)
        return (await self.payer.pay(self.pricing, worst_case, call)).vectors


# Vectors are comparable only if their embedders have the same `identity`.
Embedder = LocalEmbedder | HostedEmbedder


async def _log_wait(message: str) -> None:
    log.warning("%s", message)
