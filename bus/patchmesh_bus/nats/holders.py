"""Finding out whether a live process is working on something.

A process subscribes to a subject for as long as it holds a piece of work, and others send a request
there. NATS reports at once that a subject has no subscriber, so a dead holder is detected without
waiting for a timeout.
"""

from contextlib import AbstractAsyncContextManager, suppress

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from patchmesh_bus.connections import retry_during_outage, subscribed


def holding(client: Client, name: str) -> AbstractAsyncContextManager[None]:
    """Make `is_held` return True for this name while the block runs."""
    return subscribed(client, _address(name), _confirm)


async def _confirm(request: Msg) -> None:
    await request.respond(b"")


async def is_held(client: Client, name: str, seconds: float) -> bool:
    """Whether a holder answers within `seconds`. One that is paused or disconnected does not."""
    address = _address(name)
    with suppress(nats.errors.Error):
        # With no outages listed, nothing is retried, but a swallowed cancellation is restored.
        await retry_during_outage(lambda: client.request(address, timeout=seconds), outages=())
        return True
    return False


def _address(name: str) -> str:
    return f"patchmesh.holder.{name.removeprefix('patchmesh.')}"
