"""Sharing a queue fairly among the owners of tasks.

A JetStream queue is first in, first out, so one owner's thousand tasks would delay everyone else's.
The queue is therefore kept short: once a few messages wait in it, further ones are held in a
separate stream, under their owner's name. Before a worker fetches a message, it moves one held
message to the queue, taking the owners in round-robin order. All state is in JetStream, so the
processes need no coordination.
"""

import hashlib
import time
from collections.abc import Awaitable, Callable

from nats.js import JetStreamContext

from patchmesh_bus.connections import retry_during_outage
from patchmesh_bus.nats.messages import count_by_subject, delete_message, next_message
from patchmesh_bus.nats.streams import HELD, subject

_OWNER_CACHE_SECONDS = 0.5


class Backlog:
    """The held messages of one queue, on subjects patchmesh.held.QUEUE.OWNER.DESTINATION."""

    def __init__(self, js: JetStreamContext, queue: str) -> None:
        self._js = js
        self._root = subject("held", queue)
        self._owners: set[str] = set()
        self._listed_at = 0.0
        self._last_owner = ""

    async def hold(self, address: str, data: bytes, owner: str) -> None:
        """Store a message that is to be published to the subject `address` later."""
        name = hashlib.sha256(owner.encode(errors="replace")).hexdigest()[:16]
        await retry_during_outage(lambda: self._js.publish(f"{self._root}.{name}.{address}", data))

    async def release_one(
        self, publish: Callable[[str, bytes], Awaitable[bool]], *, queue_is_empty: bool
    ) -> None:
        """Move one message of the next owner to the queue, if any is held.

        `publish` returns False if the queue already has the message, and then another one is moved.
        A message is published before it is deleted here, so a crash can duplicate it but not lose
        it.
        """
        listed = False
        while True:
            stale = time.monotonic() - self._listed_at > _OWNER_CACHE_SECONDS
            if not listed and (stale or (queue_is_empty and not self._owners)):
                held = await count_by_subject(self._js, HELD, f"{self._root}.>")
                self._owners = {address.split(".")[3] for address in held}
                self._listed_at, listed = time.monotonic(), True
            if not self._owners:
                return
            later = (name for name in self._owners if name > self._last_owner)
            owner = self._last_owner = min(later, default=min(self._owners))
            if not (message := await next_message(self._js, HELD, f"{self._root}.{owner}.>")):
                self._owners.discard(owner)
                continue
            moved = await publish(destination_of(message.subject), message.data)
            await delete_message(self._js, HELD, message.seq)
            if moved:
                return


def destination_of(held: str) -> str:
    """Return the subject that a held message is to be published to."""
    return held.split(".", 4)[-1]
