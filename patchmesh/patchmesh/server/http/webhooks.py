"""The routes `/webhooks/FORGE`. They take no API token: a shared secret authenticates them."""

import asyncio
import logging
import os
from contextlib import AbstractAsyncContextManager
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from patchmesh.server.forge_events import handle_event
from patchmesh.server.gateway import ApiGateway, AuthorizedTransport
from patchmesh.server.http.app import MB, as_json, read_body
from patchmesh_domain.errors import PatchmeshError, UsageError
from patchmesh_domain.redaction import redact
from patchmesh_domain.settings.callers import Caller, TryLater
from patchmesh_domain.settings.forges import FORGES
from patchmesh_domain.task.forge import forge_settings
from patchmesh_domain.task.forge_hosts import ForgeHost
from patchmesh_forges.forge import load_forge

log = logging.getLogger("patchmesh.webhooks")

SECRET_VARIABLE = "PATCHMESH_WEBHOOK_SECRET"
ANSWER_SECONDS = 8.0  # a forge gives up on a delivery after 10
_WORK_SECONDS = 300


class Webhooks(AbstractAsyncContextManager["Webhooks"]):
    """Provides a route for each forge. Leaving the context cancels the events still in progress."""

    def __init__(self, gateway: ApiGateway) -> None:
        self._gateway = gateway
        self._secret = os.fsencode(os.environ.get(SECRET_VARIABLE, "").strip())
        self._in_progress: set[asyncio.Task[Response]] = set()
        self.routes = [
            Route(f"/webhooks/{forge}", partial(self._receive, forge), methods=["POST"])
            for forge in FORGES
        ]

    async def __aexit__(self, *_: object) -> None:
        for work in self._in_progress:
            work.cancel()
        await asyncio.gather(*self._in_progress, return_exceptions=True)

    async def _receive(self, forge: str, request: Request) -> Response:
        """Authenticate a delivery. If handling it is slow, answer 202 and let that continue."""
        body, host = await read_body(request, 25 * MB), ForgeHost(forge, os.environ)
        if not self._secret:
            return _respond(404, f"webhooks are off until {SECRET_VARIABLE} is set")
        if not (await load_forge(host)).is_authentic(request.headers, body, self._secret):
            return _respond(401, f"the delivery does not match {SECRET_VARIABLE}")
        if not request.headers.get("content-type", "").startswith("application/json"):
            return _respond(415, "set the webhook's content type to application/json")
        work = asyncio.create_task(self._handle(host, request, body))
        self._in_progress.add(work)
        work.add_done_callback(self._in_progress.discard)
        await asyncio.wait([work], timeout=ANSWER_SECONDS)
        return work.result() if work.done() else _respond(202, "in progress")

    async def _handle(self, host: ForgeHost, request: Request, body: bytes) -> Response:
        """Handle an event. An error shows in the forge's list of deliveries, to be sent again."""

        def mesh_for(url: str) -> AuthorizedTransport:
            return self._gateway.transport_for(Caller(host.forge, (url,), grants=True))

        try:
            async with asyncio.timeout(_WORK_SECONDS):
                settings = forge_settings(self._gateway.settings(), host.forge)
                event = (await load_forge(host)).parse_event(request.headers, body)
                detail, task = await handle_event(event, host, settings, mesh_for)
        except PatchmeshError as error:
            log.warning("could not handle a %s event: %s", host.spec.title, error)
            status = 429 if isinstance(error, TryLater) else 503
            return _respond(400 if isinstance(error, UsageError) else status, redact(str(error)))
        except Exception:
            log.exception("could not handle a %s event", host.spec.title)
            return _respond(500, "internal error; see the server's log")
        return _respond(200, f"{detail}: task {task}" if task else detail)


def _respond(status: int, message: str) -> Response:
    return as_json({"detail" if status < 400 else "error": message}, status)
