"""The adapter for Milvus: embedded (Milvus Lite), as a server, or on Zilliz Cloud."""

from collections.abc import Sequence

from patchmesh_indexer.vectors.store import StoreAddress, Vectors

CLIENT_LIBRARY, EMBEDDED_LIBRARY = "pymilvus", "milvus_lite"
_CONNECT_SECONDS = 3


class Store:
    """A `VectorStore` on Milvus."""

    def __init__(self, address: StoreAddress) -> None:
        from pymilvus import MilvusClient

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
            # Otherwise a passage that was just stored could be embedded, and paid for, again.
            consistency_level="Strong",
        )

    def existing_keys(self, collection: str, keys: Sequence[str]) -> list[str]:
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
