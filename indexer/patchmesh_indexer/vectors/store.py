"""What a vector store has to do. It holds keys and vectors, and never code or paths."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

Vectors = Sequence[Sequence[float]]


class StoreAddress(Struct, frozen=True):
    kind: str
    folder: str  # where an embedded store keeps its data
    url: str = ""
    token: str = ""

    def __repr__(self) -> str:
        return f"{self.kind.title()} at {self.url or self.folder}"


class VectorStore(Protocol):
    """Only `has` and `create` are given a collection that does not exist."""

    def has(self, collection: str) -> bool: ...

    def create(self, collection: str, dimensions: int) -> None: ...

    def held(self, collection: str, keys: Sequence[str]) -> list[str]: ...

    def put(self, collection: str, keys: Sequence[str], vectors: Vectors) -> None: ...

    def nearest(self, collection: str, vector: Sequence[float], limit: int) -> list[str]:
        """By cosine, the nearest first."""

    def close(self) -> None: ...


class StoreKind(NamedTuple):
    adapter: str  # as pkgutil.resolve_name takes it
    client: str
    embedded: str  # the module that it needs to run with no server


Opener = Callable[[StoreAddress], VectorStore]

# Each name is also that of the extra that installs it.
STORES: Mapping[str, StoreKind] = {
    "chroma": StoreKind(f"{__package__}.chroma:Chroma", "chromadb", "chromadb_rust_bindings"),
    "milvus": StoreKind(f"{__package__}.milvus:Milvus", "pymilvus", "milvus_lite"),
}
