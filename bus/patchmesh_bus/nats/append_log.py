"""An append-only log on one JetStream subject, with optimistic concurrency control.

Task logs, step journals and memory are all built on it. A writer passes the sequence number of the
last entry that it has seen, and the append succeeds only if that is still the last one. So of two
processes that continue from the same entry, exactly one succeeds, and no lock is needed.
"""

from collections.abc import AsyncIterator
from typing import Generic, TypeVar

from nats.js import JetStreamContext

from patchmesh_bus.nats.blobs import Blobs
from patchmesh_bus.nats.messages import append_after, each_message, last_message

T = TypeVar("T")


class WriteConflict(Exception):
    """Another process wrote first, so this one's view is out of date or its step was taken over."""


class AppendLog(Generic[T]):
    """A log of values of type `kind`. Values that are too large for a message go to `blobs`.

    Sequence numbers belong to the whole stream, so those of one log increase but have gaps. The
    number 0 means "before the first entry".
    """

    def __init__(
        self, js: JetStreamContext, blobs: Blobs, stream: str, subject: str, kind: type[T]
    ) -> None:
        self._location = js, stream, subject
        self._blobs = blobs
        self._kind = kind

    async def read(self, after: int = 0) -> AsyncIterator[tuple[int, T]]:
        """Yield the sequence number and value of each entry after `after`."""
        async for stored in each_message(*self._location, after):
            yield stored.seq, await self._blobs.decode(stored.data, self._kind)

    async def last(self) -> tuple[int, T] | None:
        if stored := await last_message(*self._location):
            return stored.seq, await self._blobs.decode(stored.data, self._kind)
        return None

    async def append(self, message: T, after: int) -> int:
        """Append an entry and return its number. Raises WriteConflict if `after` is not last."""
        if seq := await append_after(*self._location, await self._blobs.encode(message), after):
            return seq
        raise WriteConflict
