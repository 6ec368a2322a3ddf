"""Asking whether a live process has a piece of work in hand.

NATS knows at once that nobody listens on a subject, so a dead process need not be waited for.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from patchmesh_bus.connections import retry_during_outage


@asynccontextmanager
async def holding(client: Client, name: str) -> AsyncIterator[None]:
    async def answer(question: Msg) -> None:
        await question.respond(b"")

    subscription = await client.subscribe(_address(name), cb=answer)
    try:
        yield
    finally:
        with suppress(nats.errors.Error):
            await subscription.unsubscribe()


async def is_held(client: Client, name: str, seconds: float) -> bool:
    """A holder that is silent for that long, being paused or cut off, does not count."""
    with suppress(nats.errors.Error):
        await retry_during_outage(
            lambda: client.request(_address(name), timeout=seconds), outages=()
        )
        return True
    return False


def _address(name: str) -> str:
    return f"patchmesh.holder.{name.removeprefix('patchmesh.')}"
