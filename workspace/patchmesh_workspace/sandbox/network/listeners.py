"""Sockets that listen inside a sandbox while the worker accepts on them from outside."""

import socket
import sys
from collections.abc import Sequence
from importlib.resources import files

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_workspace.system.processes import call

_ENTER = files(__package__).joinpath("enter.py").read_text()


async def listen_inside(pid: int, ports: Sequence[int]) -> list[socket.socket]:
    """Listen on 127.0.0.1 in the network of the process `pid`. Port 0 is any free port."""
    if not ports:
        return []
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
        listener.setblocking(False)
    return listeners
