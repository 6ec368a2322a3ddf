"""Listening on ports inside a sandbox from the worker, and forwarding granted ports to the host."""

import socket
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.resources import files

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_workspace.sandbox.network.streams import Stream, connect, serving, splice
from patchmesh_workspace.system.processes import call

_ENTER = files(__package__).joinpath("enter.py").read_text()


async def listen_inside(pid: int, ports: Sequence[int]) -> list[socket.socket]:
    """Return sockets on 127.0.0.1 in the network namespace of `pid`. Port 0 is any free port."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        arguments = map(str, (theirs.fileno(), pid, *ports))
        done = await call(
            sys.executable, "-I", "-S", "-c", _ENTER, *arguments, keep_fds=[theirs.fileno()]
        )
        if done.code:
            raise EnvironmentProblem(f"cannot listen inside the sandbox: {done.errors[-600:]}")
        listeners = [socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0]) for _ in ports]
    for listener in listeners:
        listener.set_inheritable(False)
    return listeners


@asynccontextmanager
async def forward_ports(pid: int, ports: Sequence[int]) -> AsyncIterator[None]:
    """Forward 127.0.0.1:PORT in the network namespace of `pid` to the same port on the host."""
    async with serving(await listen_inside(pid, sorted(set(ports))), _forward):
        yield


async def _forward(inside: Stream) -> None:
    port = inside.writer.get_extra_info("sockname")[1]
    await splice(inside, await connect(["127.0.0.1", "::1"], port))
