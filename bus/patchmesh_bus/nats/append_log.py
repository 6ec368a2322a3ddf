"""An append-only sequence on one JetStream subject, where each write names the one before."""

from collections.abc import AsyncIterator
from typing import Generic, TypeVar

from nats.js import JetStreamContext

from patchmesh_bus.nats.blobs import Blobs
from patchmesh_bus.nats.messages import append_after, last_message, next_message

T = TypeVar("T")


class WriteConflict(Exception):
    """Another process wrote first."""


class AppendLog(Generic[T]):
    def __init__(
        self, js: JetStreamContext, blobs: Blobs, stream: str, subject: str, kind: type[T]
    ) -> None:
        self._place = js, stream, subject
        self._blobs = blobs
        self._kind = kind

    async def read(self, after: int = 0) -> AsyncIterator[tuple[int, T]]:
        while found := await next_message(*self._place, after):
            after = found.seq
            yield after, await self._blobs.decode(found.data, self._kind)

    async def last(self) -> tuple[int, T] | None:
        if found := await last_message(*self._place):
            return found.seq, await self._blobs.decode(found.data, self._kind)
        return None

    async def append(self, message: T, after: int) -> int:
        if seq := await append_after(*self._place, await self._blobs.encode(message), after):
            return seq
        raise WriteConflict
