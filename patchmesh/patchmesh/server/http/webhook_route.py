"""The route for GitHub's webhooks, whose signature stands in for a token."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from patchmesh.server.gateway import ApiGateway
from patchmesh.server.http.app import MB, as_json, read_body
from patchmesh.server.webhooks import Webhooks


@asynccontextmanager
async def github_route(gateway: ApiGateway) -> AsyncIterator[Route]:
    async with Webhooks(gateway) as hooks:

        async def receive(request: Request) -> Response:
            status, said = await hooks.receive(request.headers, await read_body(request, 25 * MB))
            return as_json({"detail" if status < 400 else "error": said}, status)

        yield Route("/webhooks/github", receive, methods=["POST"])
