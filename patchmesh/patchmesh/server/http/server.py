"""Runs uvicorn inside this process's event loop, for the API and for the health endpoints."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

import uvicorn
from starlette.types import ASGIApp

from patchmesh.server.http.connections import KEEP_ALIVE_SECONDS, TimedConnection, timed
from patchmesh_domain.errors import UsageError

_GRACE_SECONDS = 5


class _Server(uvicorn.Server):
    capture_signals = nullcontext  # type: ignore[assignment]  # the process has its own handlers


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket, or raise `UsageError` with the reason."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        raise UsageError(f"cannot listen on {host}, port {port}: {error}") from None


@asynccontextmanager
async def serving(listener: socket.socket, app: ASGIApp) -> AsyncIterator[asyncio.Task[None]]:
    """Serve `app` in the background until the block ends, and yield the task that does so."""
    config = uvicorn.Config(
        timed(app),
        http=TimedConnection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield task
    finally:
        server.should_exit = True
        await task
