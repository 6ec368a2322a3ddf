"""The command that serves the HTTP API and the web page, and `status` through that API."""

import asyncio
import os
from argparse import Namespace
from contextlib import AsyncExitStack, suppress

from msgspec.structs import asdict

from patchmesh.cli.output import note, say, say_json, table
from patchmesh.home import configured_servers, find_home


async def status(args: Namespace) -> int:
    if not (url := os.environ.get("PATCHMESH_URL")):
        from patchmesh.cli import serving

        return await serving.status(args)
    from patchmesh.web.client import over_http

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
    from patchmesh.local.link import Link
    from patchmesh.reception import Reception
    from patchmesh.tokens import Tokens
    from patchmesh.web.github import github_route
    from patchmesh.web.server import listen, serve_api
    from patchmesh_bus.bus import open_bus
    from patchmesh_observability.logs import start_logging
    from patchmesh_workspace.userfiles import operator_settings

    start_logging()
    operator_settings(home := find_home())
    if not (tokens := Tokens(home)).all():
        note("There is no token yet, so every request is refused: patchmesh token create --help")
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(listen(args.host, args.port))
        link = None
        if (servers := configured_servers()) is None:
            link = await Link.open(home)
            stack.push_async_callback(link.leave)
            await link.ask(protocol.Lend("", protocol.sendable(os.environ), replace=False))
            answer = await link.ask(protocol.Need(protocol.EVERYTHING))
            servers = answer.nats_url, answer.redis_url
        bus = await stack.enter_async_context(open_bus(*servers))
        await bus.store.require_reachable()
        reception = Reception(bus, home)
        more = [await stack.enter_async_context(github_route(reception))]
        host, port = listener.getsockname()[:2]
        note(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}")
        serving = asyncio.create_task(serve_api(listener, reception, tokens, more))
        if link:
            link.closed.add_done_callback(lambda _: serving.cancel())
        with suppress(asyncio.CancelledError):  # being told to stop is how a service ends
            await serving
    return 0
