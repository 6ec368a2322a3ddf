"""The process that has a store open, and answers its parent over standard input and output.

The stores' libraries take settings from the environment and from any `.env` nearby, which may be
a repository's, and can wait for a server for ever. Here they find neither, and can be ended.

An embedded store allows one process at a time. Its keeper holds a lock, and between requests
closes the store if another keeper is waiting at the door.
"""

import fcntl
import os
import pkgutil
import select
import signal
from contextlib import ExitStack, closing, suppress
from typing import Any, BinaryIO

import msgspec

from patchmesh_indexer.vectors.store import STORES, Opener, StoreAddress, VectorStore

SERVER_SECONDS, EMBEDDED_SECONDS = 30, 300  # for one request
_LOOK_SECONDS = 0.05


def frame(value: object) -> bytes:
    data = msgspec.msgpack.encode(value)
    return len(data).to_bytes(4) + data


class StoreProcess:
    def __init__(self, address: StoreAddress, door: BinaryIO) -> None:
        self._address = address
        self._door = door
        self._store: VectorStore | None = None
        self._stack = ExitStack()

    def answer(self, method: str, collection: str, *arguments: Any) -> object:
        store = self._store = self._store or self._open()
        if not store.has(collection):
            if method != "put":
                return []
            store.create(collection, len(arguments[1][0]))
        return getattr(store, method)(collection, *arguments)

    def give_way(self) -> None:
        if self._store and not self._address.url:
            try:
                fcntl.flock(self._door, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.flock(self._door, fcntl.LOCK_UN)
            except BlockingIOError:
                self.close()

    def close(self) -> None:
        self._store = None
        self._stack.close()

    def _open(self) -> VectorStore:
        opener: Opener = pkgutil.resolve_name(STORES[self._address.kind].adapter)
        if not self._address.url:
            lock = self._stack.enter_context(open(f"{self._address.folder}.lock", "wb"))  # noqa: SIM115
            fcntl.flock(self._door, fcntl.LOCK_EX)
            fcntl.flock(lock, fcntl.LOCK_EX)
            fcntl.flock(self._door, fcntl.LOCK_UN)
        return self._stack.enter_context(closing(opener(self._address)))


def _receive(requests: BinaryIO) -> Any:
    size = int.from_bytes(requests.read(4))
    data = requests.read(size)
    return msgspec.msgpack.decode(data) if size and len(data) == size else None


def _serve(requests: BinaryIO, answers: BinaryIO) -> None:
    address = msgspec.convert(_receive(requests), StoreAddress)
    with (
        open(f"{address.folder}.door", "wb") as door,
        closing(StoreProcess(address, door)) as keeper,
    ):
        while request := _receive(requests):
            signal.alarm(SERVER_SECONDS if address.url else EMBEDDED_SECONDS)
            try:
                answer = ("", keeper.answer(*request))
            except Exception as error:
                answer = (str(error) or repr(error), None)
                with suppress(Exception):
                    keeper.close()
            signal.alarm(0)
            answers.write(frame(answer))
            answers.flush()
            # The parent sends nothing before it has an answer, so the buffer is empty here.
            keeper.give_way()
            while not select.select([requests], [], [], _LOOK_SECONDS)[0]:
                keeper.give_way()


if __name__ == "__main__":
    with open(0, "rb") as requests, open(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # whatever a library prints
        _serve(requests, answers)
