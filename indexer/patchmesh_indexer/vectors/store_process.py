"""The subprocess that opens a vector store and serves its parent over standard input and output.

The stores' libraries read settings from the environment and from any nearby `.env` file, which
could be a repository's. They can also wait for a server forever. In this process they see neither
source of settings, and an alarm signal ends a request that takes too long.

An embedded store can be open in only one process, which holds the `.lock` file. A process that
wants the store holds the `.door` file while it waits for that lock. The current holder checks
`.door` between requests, and closes the store if it is locked. It then has to queue at `.door`
itself, so it cannot take the store back before the waiting process has had it.
"""

import fcntl
import os
import select
import signal
from contextlib import ExitStack, closing, suppress
from importlib import import_module
from typing import Any, BinaryIO

import msgspec

from patchmesh_indexer.vectors.store import StoreAddress, VectorStore, load_adapter

SERVER_SECONDS, EMBEDDED_SECONDS = 30, 300  # for one request
_POLL_SECONDS = 0.05


def frame(value: object) -> bytes:
    """Encode a message as its length in four bytes, followed by MessagePack."""
    data = msgspec.msgpack.encode(value)
    return len(data).to_bytes(4) + data


class StoreProcess:
    """The store that this process serves. It is opened on demand."""

    def __init__(self, address: StoreAddress, waiting_lock: BinaryIO) -> None:
        self._address = address
        self._waiting_lock = waiting_lock
        self._store: VectorStore | None = None
        self._stack = ExitStack()

    def answer(self, method: str, collection: str, *arguments: Any) -> object:
        """Call a store method. A missing collection reads as empty, and `put` creates it."""
        store = self._store = self._store or self._open()
        if not store.has(collection):
            if method != "put":
                return []
            store.create(collection, len(arguments[1][0]))
        return getattr(store, method)(collection, *arguments)

    def release_if_wanted(self) -> None:
        """Close an embedded store if another process is waiting for it."""
        if self._store and not self._address.url:
            try:
                fcntl.flock(self._waiting_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.flock(self._waiting_lock, fcntl.LOCK_UN)
            except BlockingIOError:
                self.close()

    def close(self) -> None:
        self._store = None
        self._stack.close()

    def _open(self) -> VectorStore:
        adapter = load_adapter(self._address.kind)
        import_module(adapter.CLIENT_LIBRARY)  # slow, so do it before taking the lock
        if not self._address.url:
            lock = self._stack.enter_context(open(f"{self._address.folder}.lock", "wb"))  # noqa: SIM115
            fcntl.flock(self._waiting_lock, fcntl.LOCK_EX)
            fcntl.flock(lock, fcntl.LOCK_EX)
            fcntl.flock(self._waiting_lock, fcntl.LOCK_UN)
        return self._stack.enter_context(closing(adapter.Store(self._address)))


def _receive(requests: BinaryIO) -> Any:
    size = int.from_bytes(requests.read(4))
    data = requests.read(size)
    return msgspec.msgpack.decode(data) if size and len(data) == size else None


def _serve(requests: BinaryIO, responses: BinaryIO) -> None:
    address = msgspec.convert(_receive(requests), StoreAddress)
    with (
        open(f"{address.folder}.door", "wb") as waiting_lock,
        closing(StoreProcess(address, waiting_lock)) as process,
    ):
        while request := _receive(requests):
            signal.alarm(SERVER_SECONDS if address.url else EMBEDDED_SECONDS)
            try:
                answer = ("", process.answer(*request))
            except Exception as error:
                answer = (str(error) or repr(error), None)
                with suppress(Exception):
                    process.close()
            signal.alarm(0)
            responses.write(frame(answer))
            responses.flush()
            # The parent sends nothing until it has the response, so the read buffer is empty here,
            # and `select` cannot miss a request.
            process.release_if_wanted()
            while not select.select([requests], [], [], _POLL_SECONDS)[0]:
                process.release_if_wanted()


if __name__ == "__main__":
    with open(0, "rb") as requests, open(os.dup(1), "wb") as responses:
        os.dup2(2, 1)  # so that a library's prints cannot corrupt the responses
        _serve(requests, responses)
