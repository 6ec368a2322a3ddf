"""Taking GitHub's webhooks. The signature is their only login."""

import asyncio
import hashlib
import hmac
import logging
import os
from collections.abc import Mapping
from typing import NamedTuple, Self

from patchmesh.server.forge_events import act
from patchmesh.server.gateway import ApiGateway, AuthorizedTransport
from patchmesh_domain.errors import PatchmeshError, UsageError
from patchmesh_domain.redaction import redact
from patchmesh_domain.settings.callers import Caller, TryLater
from patchmesh_domain.task.forge import OWNER

log = logging.getLogger("patchmesh.webhooks")

SECRET = "PATCHMESH_WEBHOOK_SECRET"
ANSWER_SECONDS = 8.0  # GitHub waits for 10
_WORK_SECONDS = 300


class WebhookResponse(NamedTuple):
    status: int
    said: str


class Webhooks:
    def __init__(self, gateway: ApiGateway) -> None:
        self._gateway = gateway
        self._secret = os.fsencode(os.environ.get(SECRET, "").strip())
        self._working: set[asyncio.Task[WebhookResponse]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for work in self._working:
            work.cancel()
        await asyncio.gather(*self._working, return_exceptions=True)

    async def receive(self, headers: Mapping[str, str], body: bytes) -> WebhookResponse:
        if not self._secret:
            return WebhookResponse(404, f"webhooks are off until {SECRET} is set")
        wanted = "sha256=" + hmac.new(self._secret, body, hashlib.sha256).hexdigest()
        given = headers.get("x-hub-signature-256", "")
        if not hmac.compare_digest(wanted.encode(), given.encode()):
            return WebhookResponse(401, "the signature is wrong")
        if not headers.get("content-type", "").startswith("application/json"):
            return WebhookResponse(415, "set the webhook's content type to application/json")
        work = asyncio.create_task(self._act(headers.get("x-github-event", ""), body))
        self._working.add(work)
        work.add_done_callback(self._working.discard)
        await asyncio.wait([work], timeout=ANSWER_SECONDS)
        return work.result() if work.done() else WebhookResponse(202, "in progress")

    async def _act(self, kind: str, body: bytes) -> WebhookResponse:
        """A failure shows in GitHub's list of deliveries, from where it can be sent again."""
        try:
            async with asyncio.timeout(_WORK_SECONDS):
                settings = self._gateway.settings().github
                acted = await act(kind, body, settings, os.environ, self._guest)
        except PatchmeshError as error:
            log.warning("a %s event came to nothing: %s", kind[:100], error)
            later = 429 if isinstance(error, TryLater) else 503
            return WebhookResponse(
                400 if isinstance(error, UsageError) else later, redact(str(error))
            )
        except Exception:
            log.exception("a %s event came to nothing", kind[:100])
            return WebhookResponse(500, "the server failed; its log says how")
        return WebhookResponse(
            200, f"{acted.said}: task {acted.task}" if acted.task else acted.said
        )

    def _guest(self, url: str) -> AuthorizedTransport:
        return self._gateway.guest(Caller(OWNER, (url,), grants=True))
