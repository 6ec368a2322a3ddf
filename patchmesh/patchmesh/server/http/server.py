"""Serving the API until cancelled."""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import nullcontext

import uvicorn
from starlette.routing import BaseRoute

from patchmesh.server.gateway import ApiGateway
from patchmesh.server.http.app import make_app
from patchmesh.server.http.connections import KEEP_ALIVE_SECONDS, TimedConnection, timed
from patchmesh.server.tokens import TokenStore
from patchmesh_domain.errors import UsageError

_GRACE_SECONDS = 5


class _Server(uvicorn.Server):
    capture_signals = nullcontext  # type: ignore[assignment]  # the process has its own handlers


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        raise UsageError(f"cannot listen on {host}, port {port}: {error}") from None


async def serve_api(
    listener: socket.socket, gateway: ApiGateway, tokens: TokenStore, more: Sequence[BaseRoute] = ()
) -> None:
    stopping = asyncio.Event()
    config = uvicorn.Config(
        timed(make_app(gateway, tokens, stopping, more)),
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
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        stopping.set()
        server.should_exit = True
        await serving
