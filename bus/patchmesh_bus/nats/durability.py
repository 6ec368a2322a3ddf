"""Waiting until the messages that NATS has acknowledged are on disk.

NATS writes a message to its file before it acknowledges it, but calls fsync only every few minutes,
and 2.9 has no setting for that. So the supervisor of a local server calls fsync on request. Any
other server is assumed to have `sync_interval: always`, and no request is sent.
"""

import asyncio
from collections.abc import Awaitable, Callable

from nats.aio.client import Client
from nats.aio.msg import Msg

from patchmesh_bus.connections import retry_during_outage
from patchmesh_bus.nats.client_internals import server_info
from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_domain.settings.mesh import LOCAL_SERVER_NAME

_SUBJECT = "patchmesh.sync"
_ANSWER_SECONDS = 10


async def sync_to_disk(client: Client) -> None:
    """Return once everything that the server has acknowledged so far would survive a power cut."""
    if server_info(client).get("server_name") == LOCAL_SERVER_NAME:
        answer = await retry_during_outage(
            lambda: client.request(_SUBJECT, timeout=_ANSWER_SECONDS)
        )
        if answer.data:
            reason = answer.data.decode()
            raise EnvironmentProblem(f"cannot write the mesh's store to disk: {reason}")


async def answer_sync_requests(
    client: Client, sync: Callable[[], Awaitable[None]], group: asyncio.TaskGroup
) -> None:
    """Subscribe to sync requests, and answer each one, in a task of `group`, after `sync`.

    The answer is empty on success, and otherwise the error's text.
    """

    async def answer(request: Msg) -> None:
        try:
            await sync()
        except OSError as error:
            await request.respond(str(error).encode(errors="replace"))
        else:
            await request.respond(b"")

    async def receive(request: Msg) -> None:
        group.create_task(answer(request))  # concurrently, so that a burst shares one fsync

    await client.subscribe(_SUBJECT, cb=receive)
