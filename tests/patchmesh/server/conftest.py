import asyncio
from contextlib import AsyncExitStack

import httpx2
import pytest

from patchmesh import connect
from patchmesh.server.gateway import ApiGateway
from patchmesh.server.http.app import serve_api
from patchmesh.server.http.server import listen
from patchmesh.server.tokens import TokenStore
from patchmesh_domain.settings.callers import Caller
from tests.support import QUICK_CHECK, TASK


class Api:
    """`serve` in the test's own process, in front of the team."""

    def __init__(self, team, stack):
        self.team = team
        self.tokens = TokenStore(team.home, {})
        self.secrets = {}
        self.port = 0
        self._stack = stack
        self.start()

    def start(self):
        listener = listen("127.0.0.1", self.port)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.gateway = ApiGateway(self.team.bus, self.team.home, lambda: self.team.operator)
        self.serving = self.team.start(serve_api(listener, self.gateway, self.tokens))

    async def user(self, name="ann", repos=None, **more):
        caller = Caller(name, tuple(map(str, repos or [self.team.repo.path])), **more)
        self.secrets[name] = await self.tokens.create(caller)
        headers = {"authorization": f"Bearer {self.secrets[name]}"}
        client = User(base_url=f"{self.url}/api/", headers=headers, timeout=60, verify=False)
        client.repo = str(self.team.repo.path)
        return await self._stack.enter_async_context(client)

    async def mesh(self, name="ann"):
        return await self._stack.enter_async_context(
            connect(url=self.url, token=self.secrets[name])
        )

    async def ended(self, task_id):
        return await (await self.team.mesh.task(task_id)).result()


class User(httpx2.AsyncClient):
    async def submit(self, **options):
        body = {"text": TASK, "repo": self.repo, "check": QUICK_CHECK} | options
        return await self.post("tasks", json=body)

    async def start(self, **options):
        answer = await self.submit(**options)
        assert answer.status_code == 201, answer.text
        return answer.json()["id"]


@pytest.fixture
async def api(team):
    async with AsyncExitStack() as stack:
        yield Api(team, stack)


@pytest.fixture
async def idle(api):
    """With no worker, so that tasks stay queued."""
    api.team.worker.cancel()
    await asyncio.gather(api.team.worker, return_exceptions=True)
    return api
