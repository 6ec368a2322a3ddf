"""Serves /healthz, /readyz and /metrics for a worker or an orchestrator."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import nats.errors
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, Router

from patchmesh.local.protocol import ALL_ROLES
from patchmesh.server.http.server import listen, serving
from patchmesh_bus.bus import Bus
from patchmesh_bus.connections import ServerUnavailable
from patchmesh_domain.errors import UsageError
from patchmesh_observability.telemetry.metrics import CONTENT_TYPE, Metrics

_ANSWER_SECONDS = 3


class HealthEndpoints:
    """The liveness, readiness and Prometheus endpoints of one process."""

    def __init__(self, bus: Bus, metrics: Metrics) -> None:
        self._bus = bus
        self._metrics = metrics

    @asynccontextmanager
    async def listening(self, address: str) -> AsyncIterator[str]:
        """Serve on `address`, which is [HOST:]PORT, and yield the URL of the metrics."""
        host, _, port = address.strip().rpartition(":")
        host = host.strip("[]") or "127.0.0.1"
        if not (port.isdecimal() and len(port) < 6 and int(port) < 65_536):
            raise UsageError(f"cannot listen on {address!r}: it is not [HOST:]PORT")
        handlers = {"/healthz": self._healthz, "/readyz": self._readyz, "/metrics": self._scrape}
        app = Router([Route(path, handler) for path, handler in handlers.items()])
        with listen(host, int(port)) as listener:
            name = socket.gethostname() if host in ("0.0.0.0", "::") else host
            name = f"[{name}]" if ":" in name else name
            async with serving(listener, app):
                yield f"http://{name}:{listener.getsockname()[1]}/metrics"

    async def _scrape(self, _: Request) -> Response:
        self._metrics.set_queue_depths(await self._depths())
        return Response(self._metrics.exposition(), media_type=CONTENT_TYPE)

    async def _healthz(self, _: Request) -> Response:
        # The process stays healthy while NATS or Redis is down: it waits for them to return,
        # and a restart would not help.
        if self._bus.client.is_closed:
            return PlainTextResponse("the connection to NATS is closed\n", 503)
        return PlainTextResponse("ok\n")

    async def _depths(self) -> dict[str, int]:
        """Return the depth of each queue, or nothing if NATS does not answer in time."""
        with suppress(TimeoutError, ServerUnavailable, nats.errors.Error):
            async with asyncio.timeout(_ANSWER_SECONDS):
                depths = await self._bus.depths()
                return {role: depths[role] for role in ALL_ROLES}
        return {}

    async def _readyz(self, _: Request) -> Response:
        if self._bus.shutting_down.is_set():
            return PlainTextResponse("handing its steps over\n", 503)
        if not (self._bus.client.is_connected and await self._depths()):
            return PlainTextResponse("NATS does not answer\n", 503)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self._bus.store.require_reachable()
        except (TimeoutError, UsageError):
            return PlainTextResponse("Redis does not answer\n", 503)
        return PlainTextResponse("ok\n")
