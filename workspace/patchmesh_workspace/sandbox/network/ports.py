"""Ports of the host's loopback that the user has granted to a sandbox."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from patchmesh_workspace.sandbox.network.listeners import listen_inside
from patchmesh_workspace.sandbox.network.streams import Stream, connect, serving, splice


@asynccontextmanager
async def forward_ports(pid: int, ports: Sequence[int]) -> AsyncIterator[None]:
    """While open, 127.0.0.1:PORT in the network of `pid` leads to the same port on the host."""
    async with serving(await listen_inside(pid, sorted(set(ports))), _forward):
        yield


async def _forward(inside: Stream) -> None:
    port = inside.writer.get_extra_info("sockname")[1]
    await splice(inside, await connect(["127.0.0.1", "::1"], port))
