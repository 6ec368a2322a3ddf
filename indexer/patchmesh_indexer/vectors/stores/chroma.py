"""The adapter for Chroma, embedded or as a server."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from patchmesh_indexer.vectors.store import StoreAddress, Vectors

CLIENT_LIBRARY, EMBEDDED_LIBRARY = "chromadb", "chromadb_rust_bindings"
_PAGE = 5000


class Store:
    """A `VectorStore` on Chroma."""

    def __init__(self, address: StoreAddress) -> None:
        import chromadb

        settings = chromadb.Settings(anonymized_telemetry=False)
        if address.url:
            token = address.token
            headers = {"Authorization": f"Bearer {token}", "X-Chroma-Token": token} if token else {}
            self._client = chromadb.HttpClient(address.url, headers=headers, settings=settings)
        else:
            self._client = chromadb.PersistentClient(address.folder, settings)

    def has(self, collection: str) -> bool:
        from chromadb.errors import NotFoundError

        try:
            self._open(collection)
        except NotFoundError:
            return False
        return True

    def create(self, collection: str, dimensions: int) -> None:
        self._client.get_or_create_collection(
            collection, configuration={"hnsw": {"space": "cosine"}}, embedding_function=None
        )

    def existing_keys(self, collection: str, keys: Sequence[str]) -> list[str]:
        return list(self._open(collection).get(keys, include=[])["ids"])

    def put(self, collection: str, keys: Sequence[str], vectors: Vectors) -> None:
        self._open(collection).upsert(keys, vectors)

    def nearest(self, collection: str, vector: Sequence[float], limit: int) -> list[str]:
        opened = self._open(collection)
        [keys] = opened.query([vector], n_results=limit, include=[])["ids"]
        # Nearly identical vectors link only to each other in Chroma's HNSW graph, so a search that
        # reaches them returns too few results.
        is_incomplete = len(keys) < limit and len(keys) < opened.count()
        return _exhaustive_search(opened, vector)[:limit] if is_incomplete else list(keys)

    def close(self) -> None:
        self._client.close()

    def _open(self, collection: str) -> Any:
        return self._client.get_collection(collection, embedding_function=None)


def _exhaustive_search(opened: Any, vector: Sequence[float]) -> list[str]:
    cosines: dict[str, float] = {}
    for offset in range(0, opened.count(), _PAGE):
        page = opened.get(include=["embeddings"], limit=_PAGE, offset=offset)
        rows = page["embeddings"]
        cosines.update(zip(page["ids"], rows @ vector / np.linalg.norm(rows, axis=1), strict=True))
    return sorted(cosines, key=cosines.__getitem__, reverse=True)
