"""Fairness among owners.

A queue is first in, first out, so it is kept short: once a few messages wait in it, further ones
are held aside under their owner's name. Whoever is about to take a message first moves one in,
from each owner in turn. All of it is in JetStream, and no process needs to know of another.
"""

import hashlib
import time
from collections.abc import Awaitable, Callable

from nats.js import JetStreamContext

from patchmesh_bus.connections import retry_during_outage
from patchmesh_bus.nats.messages import count_by_subject, delete_message, next_message
from patchmesh_bus.nats.streams import HELD, subject

_LISTED_SECONDS = 0.5


class Backlog:
    def __init__(self, js: JetStreamContext, queue: str) -> None:
        self._js = js
        self._root = subject("held", queue)  # then the owner, and the subject that it is bound for
        self._owners: set[str] = set()
        self._listed = 0.0
        self._last = ""

    async def hold(self, address: str, data: bytes, owner: str) -> None:
        name = hashlib.sha256(owner.encode(errors="replace")).hexdigest()[:16]
        await retry_during_outage(lambda: self._js.publish(f"{self._root}.{name}.{address}", data))

    async def addresses(self) -> list[str]:
        return [*await count_by_subject(self._js, HELD, f"{self._root}.>")]

    async def release_one(
        self, publish: Callable[[str, bytes], Awaitable[bool]], *, queue_is_empty: bool
    ) -> None:
        """`publish` says whether the message was new to the queue."""
        listed = False
        while True:
            stale = time.monotonic() - self._listed > _LISTED_SECONDS
            if not listed and (stale or (queue_is_empty and not self._owners)):
                self._owners = {held.split(".")[3] for held in await self.addresses()}
                self._listed, listed = time.monotonic(), True
            if not self._owners:
                return
            owner = self._last = min(self._owners, key=lambda name: (name <= self._last, name))
            if not (found := await next_message(self._js, HELD, f"{self._root}.{owner}.>")):
                self._owners.discard(owner)
                continue
            moved = await publish(bound_for(found.subject), found.data)
            await delete_message(self._js, HELD, found.seq)
            if moved:
                return


def bound_for(held: str) -> str:
    return held.split(".", 4)[-1]
