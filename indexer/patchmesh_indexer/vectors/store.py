"""The interface of a vector store. A store holds keys and vectors, and never code or paths.

To add a store, write `stores/NAME.py` with the members of `StoreModule`, and add NAME to the
choices of `SearchSettings.store`. NAME is also the pip extra that installs the store's library.
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Protocol, cast

from msgspec import Struct

Vectors = Sequence[Sequence[float]]


class StoreAddress(Struct, frozen=True):
    """The location of a store: a server if `url` is set, and otherwise an embedded one."""

    kind: str
    folder: str  # where an embedded store keeps its data
    url: str = ""
    token: str = ""

    def __repr__(self) -> str:
        return f"{self.kind.title()} at {self.url or self.folder}"


class VectorStore(Protocol):
    """An open store. Only `has` and `create` are called for a collection that does not exist."""

    def has(self, collection: str) -> bool: ...

    def create(self, collection: str, dimensions: int) -> None: ...

    def existing_keys(self, collection: str, keys: Sequence[str]) -> list[str]: ...

    def put(self, collection: str, keys: Sequence[str], vectors: Vectors) -> None: ...

    def nearest(self, collection: str, vector: Sequence[float], limit: int) -> list[str]:
        """Return the keys of the nearest vectors by cosine distance, the nearest first."""

    def close(self) -> None: ...


class StoreModule(Protocol):
    """The members of an adapter's module.

    The indexer imports the module to check that the libraries are installed. Only the store's
    own process may load them (see `store_process`), so the module imports them inside functions.
    """

    CLIENT_LIBRARY: str
    EMBEDDED_LIBRARY: str  # needed as well if there is no server
    Store: Callable[[StoreAddress], VectorStore]


def load_adapter(kind: str) -> StoreModule:
    """Import the adapter for a value of `SearchSettings.store`."""
    return cast(StoreModule, import_module(f"{__package__}.stores.{kind}"))
