"""Running roles in this process."""

import asyncio
import gc
import logging
import os
import resource
import signal
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from patchmesh.home import configured_servers, find_home
from patchmesh.local.protocol import METRICS_LISTEN, ORCHESTRATOR, PRELOAD
from patchmesh.runtime.maintenance import expire_tasks, now_and_then
from patchmesh.server.nats_intake import serve_submissions
from patchmesh_agents.executor.executor import Executor
from patchmesh_agents.worker.service import DEFAULT_SLOTS, Performer, Worker
from patchmesh_bus.bus import Bus, open_bus
from patchmesh_bus.redis.presence import Process
from patchmesh_domain.settings.flows import AGENT_ROLES, EXECUTOR, INDEXER
from patchmesh_domain.settings.mesh import MeshSettings
from patchmesh_domain.settings.parsing import convert
from patchmesh_observability.telemetry.logs import start_logging
from patchmesh_observability.telemetry.outputs import open_telemetry
from patchmesh_orchestrator.engine.service import Orchestrator
from patchmesh_workspace.system.user_files import operator_settings
from patchmesh_workspace.workspace import Workspace

log = logging.getLogger("patchmesh.host")

Service = Callable[[], Coroutine[None, None, None]]


async def _own_environment(bus: Bus, task: str) -> Mapping[str, str]:
    return os.environ


async def host(
    roles: Sequence[str],
    *,
    servers: tuple[str, str] | None = None,
    environment_of: Callable[[Bus, str], Awaitable[Mapping[str, str]]] = _own_environment,
    allow_unsandboxed: bool = False,
    slots: int = DEFAULT_SLOTS,
    listen: str | None = None,
    private: bool = False,
) -> int:
    """Serve until cancelled, or until the steps are handed over after a SIGTERM."""
    start_logging()
    _allow_more_open_files()
    home = find_home()
    settings = _mesh_settings(home)
    servers = servers or configured_servers()
    assert servers
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        bus = await enter(open_bus(*servers, settings.lease_seconds, settings.replicas))
        await bus.store.require_reachable()
        secrets = partial(environment_of, bus)
        address = listen or os.environ.get(METRICS_LISTEN, "")
        telemetry = stack.enter_context(open_telemetry(roles, scraped=bool(address)))
        workspace = await enter(Workspace(home, allow_unsandboxed=allow_unsandboxed))
        performers: dict[str, Performer] = {}
        draining: list[Service] = []  # each ends of itself once the process is leaving
        beside: list[Service] = []
        caches = partial(now_and_then, settings.keep_caches_days)
        if EXECUTOR in roles:
            performers[EXECUTOR] = Executor(lambda: operator_settings(home)).perform
        if INDEXER in roles:
            from patchmesh_indexer.service import Indexer

            indexer = Indexer(bus, workspace, secrets)
            performers[INDEXER] = indexer.perform
            beside += [indexer.serve, partial(caches, indexer.prune)]
        if agents := [role for role in roles if role in AGENT_ROLES]:
            performers |= await _agents(agents, stack)
        if performers:
            worker = Worker(bus, workspace, performers, secrets, telemetry)
            draining.append(partial(worker.serve, slots))
            beside.append(partial(caches, workspace.prune))
        if ORCHESTRATOR in roles:
            draining.append(Orchestrator(bus, telemetry).serve)
            beside.append(partial(serve_submissions, bus, private=private))
            if days := settings.keep_tasks_days:
                beside.append(partial(now_and_then, days, partial(expire_tasks, bus)))
        metrics_url = ""
        if telemetry.metrics:
            from patchmesh.runtime.health_endpoints import HealthEndpoints

            metrics_url = await enter(HealthEndpoints(bus, telemetry.metrics).listening(address))
        beside.append(partial(bus.presence.announce, Process.this(roles, metrics_url)))
        gc.freeze()  # the SDKs' many classes would otherwise be scanned again and again
        gc.enable()
        log.info("serving %s", ", ".join(roles))
        await _serve(bus, draining, beside, settings.grace_seconds)
    return 0


async def _serve(bus: Bus, draining: list[Service], beside: list[Service], grace: float) -> None:
    loop = asyncio.get_running_loop()
    async with asyncio.TaskGroup() as group:
        work = [group.create_task(service()) for service in draining]
        tasks = [*work, *(group.create_task(service()) for service in beside)]

        def stop() -> None:
            for task in tasks:
                if not task.cancelling():  # a second one would cut its cleaning up short
                    task.cancel()

        def leave() -> None:
            log.info("handing over, within %g s; a second signal stops at once", grace)
            loop.call_later(0 if bus.leaving.is_set() else grace, stop)
            bus.leaving.set()

        loop.add_signal_handler(signal.SIGTERM, leave)
        await asyncio.wait(work)
        stop()


def _mesh_settings(home: Path) -> MeshSettings:
    """The operator's file, and over it the variables, which suit a container better."""
    settings = operator_settings(home).mesh
    for key in MeshSettings.__struct_fields__:
        if value := os.environ.get(name := f"PATCHMESH_{key.upper()}", "").strip():
            chosen = getattr(convert({key: value}, MeshSettings, name), key)
            settings = replace(settings, **{key: chosen})
    return settings


async def _agents(roles: Sequence[str], stack: AsyncExitStack) -> dict[str, Performer]:
    gc.disable()  # loading an SDK makes no garbage, and takes a third less time without it
    from patchmesh_agents.loop.agent import Agent
    from patchmesh_agents.roles.builtin import built_in_role
    from patchmesh_models.access import ProviderCredentials
    from patchmesh_models.client import Models

    models = await stack.enter_async_context(Models())
    await models.warm(ProviderCredentials.from_env(os.environ), os.environ.get(PRELOAD, "").split())
    return {role: Agent(built_in_role(role), models).perform for role in roles}


def _allow_more_open_files() -> None:
    """Each step holds about ten, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))
