"""/healthz, /readyz and /metrics of a worker or an orchestrator."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from http import HTTPStatus

import nats.errors

from patchmesh.local.protocol import ORCHESTRATOR
from patchmesh_bus.bus import Bus
from patchmesh_bus.connections import ServerUnavailable
from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.flows import ROLES
from patchmesh_observability.telemetry.metrics import CONTENT_TYPE, Metrics

_ANSWER_SECONDS = 3
_REQUEST_SECONDS = 10


class HealthEndpoints:
    def __init__(self, bus: Bus, metrics: Metrics) -> None:
        self._bus = bus
        self._metrics = metrics

    @asynccontextmanager
    async def listening(self, address: str) -> AsyncIterator[str]:
        """Yields the URL of the metrics."""
        host, _, port = address.strip().rpartition(":")
        host = host.strip("[]") or "127.0.0.1"
        if not (port.isdecimal() and len(port) < 6 and int(port) < 65_536):
            raise UsageError(f"cannot listen on {address!r}: it is not [HOST:]PORT")
        try:
            server = await asyncio.start_server(self._talk, host, int(port))
        except (OSError, UnicodeError) as error:
            raise UsageError(f"cannot listen on {address}: {error}") from None
        with closing(server):
            name = socket.gethostname() if host in ("0.0.0.0", "::") else host
            name = f"[{name}]" if ":" in name else name
            yield f"http://{name}:{server.sockets[0].getsockname()[1]}/metrics"

    async def _talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            async with asyncio.timeout(_REQUEST_SECONDS):
                method, target, _ = (await reader.readuntil(b"\r\n\r\n")).split(b" ", 2)
                status, body = await self._answer(target.partition(b"?")[0])
                head = (
                    f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {CONTENT_TYPE}\r\n"
                    f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
                )
                writer.write(head.encode() + (b"" if method == b"HEAD" else body))
                await writer.drain()

    async def _answer(self, path: bytes) -> tuple[HTTPStatus, bytes]:
        if path == b"/metrics":
            self._metrics.set_queue_depths(await self._depths())
            return HTTPStatus.OK, self._metrics.exposition()
        if path == b"/healthz":
            # A server's outage is no reason to restart its clients, which wait for it.
            problem = "the connection to NATS is closed" if self._bus.client.is_closed else ""
        elif path == b"/readyz":
            problem = await self._why_not_ready()
        else:
            return HTTPStatus.NOT_FOUND, b"there are /healthz, /readyz and /metrics\n"
        status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
        return status, f"{problem or 'ok'}\n".encode()

    async def _depths(self) -> dict[str, int]:
        with suppress(TimeoutError, ServerUnavailable, nats.errors.Error):
            async with asyncio.timeout(_ANSWER_SECONDS):
                depths = await self._bus.depths()
                return {role: depths[role] for role in (*ROLES, ORCHESTRATOR)}
        return {}

    async def _why_not_ready(self) -> str:
        if self._bus.leaving.is_set():
            return "handing its steps over"
        if not (self._bus.client.is_connected and await self._depths()):
            return "NATS does not answer"
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self._bus.store.require_reachable()
        except (TimeoutError, UsageError):
            return "Redis does not answer"
        return ""
