"""Milvus: Lite, a server, or Zilliz Cloud."""

from collections.abc import Sequence

from pymilvus import MilvusClient

from patchmesh_indexer.vectors.store import StoreAddress, Vectors

_CONNECT_SECONDS = 3


class Milvus:
    def __init__(self, address: StoreAddress) -> None:
        self._file = "" if address.url else f"{address.folder}.db"
        self._client = MilvusClient(
            address.url or self._file, token=address.token, timeout=_CONNECT_SECONDS
        )
        self._loaded: set[str] = set()

    def has(self, collection: str) -> bool:
        return bool(self._client.has_collection(collection))

    def create(self, collection: str, dimensions: int) -> None:
        self._client.create_collection(
            collection,
            dimensions,
            id_type="string",
            max_length=64,
            metric_type="COSINE",
            consistency_level="Strong",  # or a passage just stored would be paid for again
        )

    def held(self, collection: str, keys: Sequence[str]) -> list[str]:
        rows = self._client.get(self._load(collection), keys, output_fields=["id"])
        return [row["id"] for row in rows]

    def put(self, collection: str, keys: Sequence[str], vectors: Vectors) -> None:
        rows = [{"id": key, "vector": vector} for key, vector in zip(keys, vectors, strict=True)]
        self._client.upsert(collection, rows)

    def nearest(self, collection: str, vector: Sequence[float], limit: int) -> list[str]:
        [hits] = self._client.search(self._load(collection), [vector], limit=limit)
        return [hit["id"] for hit in hits]

    def close(self) -> None:
        self._client.close()
        if self._file:
            from milvus_lite.server_manager import server_manager_instance

            server_manager_instance.release_server(self._file)

    def _load(self, collection: str) -> str:
        if collection not in self._loaded:
            self._client.load_collection(collection)
            self._loaded.add(collection)
        return collection
