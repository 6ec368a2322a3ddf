"""A person's own connection to a mesh, which it starts if the mesh is a local one."""

from __future__ import annotations

import asyncio
import getpass
import os
from collections.abc import AsyncGenerator, Awaitable, Mapping
from contextlib import AsyncExitStack, aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from patchmesh.client.bus_transport import BusTransport
from patchmesh.local import protocol
from patchmesh.local.supervisor_client import MeshStopped, SupervisorClient
from patchmesh_domain import events as ev
from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.flows import EXECUTOR
from patchmesh_domain.settings.submission import Submission
from patchmesh_workspace.git.urls import is_url, parse_url

if TYPE_CHECKING:
    from patchmesh.submission.repo_location import RepoLocation
    from patchmesh_bus.bus import Bus
    from patchmesh_domain.task.request import TaskRequest
    from patchmesh_domain.task.state import Task

T = TypeVar("T")


class DirectTransport(BusTransport):
    """Nothing is started or connected until it is needed, so bad input costs nothing."""

    def __init__(
        self,
        stack: AsyncExitStack,
        home: Path,
        servers: tuple[str, str] | None,
        secrets: Mapping[str, str],
    ) -> None:
        super().__init__(home, _user(), secrets)
        self.link: SupervisorClient | None = None
        self._stack = stack
        self._servers = servers
        self._bus: Bus | None = None
        self._connecting = asyncio.Lock()

    async def submit(self, submission: Submission) -> str:
        from patchmesh.submission.forge_options import repository_for, require_github_access
        from patchmesh.submission.requests import local_settings, prepare_request, require_models
        from patchmesh_models.access import ProviderCredentials

        place = await self.locate(await repository_for(submission, self.environment))
        request = await prepare_request(submission, place, self.home)
        settings = local_settings(request, self.home)
        if self._servers is None:
            endpoints = ProviderCredentials.from_env(self.environment).endpoints
            request = replace(request, endpoints=endpoints)
            keys = self.environment if request.endpoints else await self._operator_environment()
            require_models(settings, keys, bool(request.review))
            await require_github_access(request, place)
        task_id = self.id_for(submission.key)
        self._keep_login(task_id, place.secrets)
        # With a key, the task may exist already, and may have been submitted with other keys.
        known = None if submission.key is None else await (await self.bus()).log.load(task_id)
        if known:
            await self._offer_credentials(task_id, known.request)
        else:
            await self._lend(task_id, await self.secrets(task_id))
        await self._need(protocol.EVERYTHING)
        await self._start(task_id, request)
        return task_id

    async def order(self, task: Task, order: ev.ContinueCommand | ev.Cancelled) -> None:
        from patchmesh.submission.requests import this_terminal

        if task.is_repeat(order):
            return
        task.require_possible(order)
        # Another mesh's workers have logins of their own.
        if isinstance(order, ev.Replied | ev.Resumed) and self.link and not task.request.is_local:
            await self.log_in(task, task.request.repo)
        if isinstance(order, ev.Resumed) and task.request.terminal:
            order = replace(order, terminal=this_terminal())
        if isinstance(order, ev.Cancelled):
            await self._need((protocol.CONTROL,))
        else:
            await self.activate(task)
        await self.send_order(task, order)

    async def relocate(self, task: Task, path: str) -> None:
        from patchmesh_workspace.git.repository import Repository

        repository = await Repository.containing(Path(path).expanduser())
        if str(repository.root) == task.request.repo:
            return
        if not await repository.find(base := task.base or task.request.base):
            raise UsageError(f"{repository.root} lacks the task's base commit, {base[:10]}")
        # Active tasks get their steps again at once, and those need the task's keys.
        await self._offer_credentials(task.id, task.request)
        await self._need((protocol.CONTROL,))
        await self.send_order(task, ev.Relocated(str(repository.root)))

    async def served_roles(self) -> set[str]:
        """With those of a local process that is still starting."""
        starting = (await self.link.working()).processes if self.link else ()
        present = await super().served_roles()
        return present | {role for process in starting for role in process.roles}

    async def follow(self, task_id: str, after: int = 0) -> AsyncGenerator[tuple[int, ev.LogEntry]]:
        """A local mesh is waited for as long as it runs, since it ends when its followers leave."""
        from patchmesh_bus.connections import ServerUnavailable

        while True:
            try:
                async with aclosing(super().follow(task_id, after)) as entries:
                    async for seq, entry in entries:
                        after = seq
                        yield seq, entry
            except ServerUnavailable:
                if self.link is None or self.link.closed.done():
                    raise

    async def secrets(self, task_id: str) -> dict[str, str]:
        from patchmesh_workspace.git.remote import LOGIN

        if self.link and task_id not in self._logins and LOGIN not in self.environment:
            stored = await self.link.ask(protocol.GetCredentials(task_id))
            self._keep_login(task_id, stored.variables)
        return await super().secrets(task_id)

    async def attend(self, task: Task, waiting: Awaitable[T]) -> T:
        await self._offer_credentials(task.id, task.request)
        await self._need(protocol.EVERYTHING)
        return await self._while_mesh_runs(waiting)

    async def detach(self, task_id: str) -> None:
        if self.link:
            await self.link.ask(protocol.KeepRunning(task_id))

    async def bus(self) -> Bus:
        link = await self._local()
        async with self._connecting:
            if self._bus is None:
                from patchmesh_bus.bus import open_bus

                answer = await link.working() if link else None
                urls = (answer.nats_url, answer.redis_url) if answer else self._servers
                assert urls
                bus = await self._stack.enter_async_context(open_bus(*urls))
                if not link:
                    await bus.store.require_reachable()
                self._bus = bus
        return self._bus

    async def locate(self, repo: str) -> RepoLocation:
        from patchmesh.submission.repo_location import locate

        elsewhere = False
        if self._servers:
            elsewhere = await (await self.bus()).presence.serves_elsewhere(EXECUTOR)
        return await locate(repo, self.environment, elsewhere)

    async def _name_of(self, repo: str) -> str:
        """A URL need not answer, since its memory outlasts it."""
        return parse_url(repo).address if is_url(repo) else (await self.locate(repo)).repo

    async def activate(self, task: Task) -> None:
        """On a local mesh, give the task this process's keys, and have workers running."""
        from patchmesh.local.credentials import for_continuing

        if await self._local():
            variables = for_continuing(await self.secrets(task.id), task.request.endpoints)
            await self._lend(task.id, variables)
            await self._need(protocol.EVERYTHING)

    async def _offer_credentials(self, task_id: str, request: TaskRequest) -> None:
        """Give a task this process's keys if it has none, and they are for its own servers."""
        from patchmesh.local.credentials import with_same_endpoints
        from patchmesh_models.access import ProviderCredentials

        if request.endpoints and await self._local():
            matching = with_same_endpoints(await self.secrets(task_id), request.endpoints)
            if ProviderCredentials.from_env(matching).providers:
                await self._lend(task_id, matching, replace=False)

    async def _lend(self, task_id: str, env: Mapping[str, str], *, replace: bool = True) -> None:
        if link := await self._local():
            await link.ask(protocol.SetCredentials(task_id, protocol.sendable(env), replace))

    async def _need(self, processes: tuple[tuple[str, ...], ...]) -> None:
        if link := await self._local():
            await link.ask(protocol.StartProcesses(processes))

    async def _local(self) -> SupervisorClient | None:
        async with self._connecting:
            if self._servers is None and self.link is None:
                self.link = await SupervisorClient.open(self.home)
                self._stack.push_async_callback(self.link.leave)
        return self.link

    async def _operator_environment(self) -> dict[str, str]:
        if (link := await SupervisorClient.find(self.home)) is None:
            return {}
        try:
            return (await link.ask(protocol.GetCredentials(""))).operator_variables
        finally:
            await link.leave()

    async def _while_mesh_runs(self, work: Awaitable[T]) -> T:
        if self.link is None:
            return await work
        working = asyncio.ensure_future(work)
        try:
            await asyncio.wait([working, self.link.closed], return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                raise MeshStopped
            return working.result()
        finally:
            working.cancel()
            await asyncio.gather(working, return_exceptions=True)


def _user() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return f"uid-{os.getuid()}"
