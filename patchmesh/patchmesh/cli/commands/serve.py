"""The commands for remote callers: `serve`, `github-event`, and `status` over HTTP."""

import asyncio
import os
from argparse import Namespace
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from msgspec.structs import asdict, replace

from patchmesh.cli.commands.tasks import see_through
from patchmesh.cli.output import note, say, say_json, table
from patchmesh.client.direct_transport import DirectTransport
from patchmesh.client.mesh import connect
from patchmesh.home import configured_servers, find_home
from patchmesh.server.forge_events import act
from patchmesh_domain.errors import UsageError
from patchmesh_domain.task.forge import OWNER
from patchmesh_workspace.system.user_files import operator_settings


async def status(args: Namespace) -> int:
    if not (url := os.environ.get("PATCHMESH_URL")):
        from patchmesh.cli.commands import mesh as serving

        return await serving.status(args)
    from patchmesh.client.http_transport import over_http

    async with over_http(url, os.environ.get("PATCHMESH_TOKEN", ""), {}) as server:
        mesh = await server.status()
    if args.json:
        hidden = {"nats_url": None, "redis_url": None, "http_token": None}
        say_json({**hidden, "http_url": url, "metrics_urls": [], **asdict(mesh)})
        return 0
    if mesh.processes:
        say(*table([("PROCESS", "PID"), *((p.name, str(p.pid)) for p in mesh.processes)]), "")
    unserved = dict.fromkeys(mesh.unserved_roles, "no worker serves it")
    depths = [(role, str(depth), unserved.get(role, "")) for role, depth in mesh.queues.items()]
    say(*table([("QUEUE", "DEPTH", ""), *depths]))
    return 0


async def serve(args: Namespace) -> int:
    from patchmesh.local import protocol
    from patchmesh.local.supervisor_client import SupervisorClient
    from patchmesh.server.gateway import ApiGateway
    from patchmesh.server.http.server import listen, serve_api
    from patchmesh.server.http.webhook_route import github_route
    from patchmesh.server.tokens import TokenStore
    from patchmesh_bus.bus import open_bus
    from patchmesh_observability.telemetry.logs import start_logging
    from patchmesh_workspace.system.user_files import operator_settings

    start_logging()
    operator_settings(home := find_home())
    if not (tokens := TokenStore(home)).all():
        note("There is no token yet, so every request is refused: patchmesh token create --help")
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(listen(args.host, args.port))
        link = None
        if (servers := configured_servers()) is None:
            link = await SupervisorClient.open(home)
            stack.push_async_callback(link.leave)
            await link.ask(
                protocol.SetCredentials("", protocol.sendable(os.environ), replace=False)
            )
            answer = await link.ask(protocol.StartProcesses(protocol.EVERYTHING))
            servers = answer.nats_url, answer.redis_url
        bus = await stack.enter_async_context(open_bus(*servers))
        await bus.store.require_reachable()
        gateway = ApiGateway(bus, home)
        more = [await stack.enter_async_context(github_route(gateway))]
        host, port = listener.getsockname()[:2]
        note(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}")
        serving = asyncio.create_task(serve_api(listener, gateway, tokens, more))
        if link:
            link.closed.add_done_callback(lambda _: serving.cancel())
        with suppress(asyncio.CancelledError):  # being told to stop is how a service ends
            await serving
    return 0


async def event(args: Namespace) -> int:
    names = ("GITHUB_EVENT_NAME", "GITHUB_EVENT_PATH", "GITHUB_REPOSITORY")
    if missing := [name for name in names if not os.environ.get(name)]:
        raise UsageError(f"this command is for GitHub Actions, which sets {missing[0]}")
    kind, path, repository = (os.environ[name] for name in names)
    async with connect() as mesh:
        if not isinstance(direct := mesh.transport, DirectTransport):
            raise UsageError("PATCHMESH_URL is set; send that mesh webhooks instead")
        direct.owner = OWNER
        settings = replace(operator_settings(mesh.home).github, repositories=(repository,))
        acted = await act(kind, Path(path).read_bytes(), settings, os.environ, lambda _: direct)
        if acted.task:
            return await see_through(await mesh.task(acted.task), args.json)
    say_json({"detail": acted.said}) if args.json else say(acted.said)
    return 0
