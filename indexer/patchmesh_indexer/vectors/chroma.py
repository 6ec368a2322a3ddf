"""Chroma: embedded, or a server."""

from collections.abc import Sequence
from typing import Any

import chromadb
import numpy as np

from patchmesh_indexer.vectors.store import StoreAddress, Vectors

_PAGE = 5000


class Chroma:
    def __init__(self, address: StoreAddress) -> None:
        settings = chromadb.Settings(anonymized_telemetry=False)
        if address.url:
            token = address.token
            headers = {"Authorization": f"Bearer {token}", "X-Chroma-Token": token} if token else {}
            self._client = chromadb.HttpClient(address.url, headers=headers, settings=settings)
        else:
            self._client = chromadb.PersistentClient(address.folder, settings)

    def has(self, collection: str) -> bool:
        try:
            self._open(collection)
        except chromadb.errors.NotFoundError:
            return False
        return True

    def create(self, collection: str, dimensions: int) -> None:
        self._client.get_or_create_collection(
            collection, configuration={"hnsw": {"space": "cosine"}}, embedding_function=None
        )

    def held(self, collection: str, keys: Sequence[str]) -> list[str]:
        return list(self._open(collection).get(keys, include=[])["ids"])

    def put(self, collection: str, keys: Sequence[str], vectors: Vectors) -> None:
        self._open(collection).upsert(keys, vectors)

    def nearest(self, collection: str, vector: Sequence[float], limit: int) -> list[str]:
        held = self._open(collection)
        [keys] = held.query([vector], n_results=limit, include=[])["ids"]
        # Vectors that are nearly the same link only to each other in Chroma's graph, and a search
        # that gets among them never comes out.
        is_trapped = len(keys) < limit and len(keys) < held.count()
        return _compare_all(held, vector)[:limit] if is_trapped else list(keys)

    def close(self) -> None:
        self._client.close()

    def _open(self, collection: str) -> Any:
        return self._client.get_collection(collection, embedding_function=None)


def _compare_all(held: Any, vector: Sequence[float]) -> list[str]:
    likeness: dict[str, float] = {}
    for offset in range(0, held.count(), _PAGE):
        page = held.get(include=["embeddings"], limit=_PAGE, offset=offset)
        rows = page["embeddings"]
        likeness.update(zip(page["ids"], rows @ vector / np.linalg.norm(rows, axis=1), strict=True))
    return sorted(likeness, key=likeness.__getitem__, reverse=True)
