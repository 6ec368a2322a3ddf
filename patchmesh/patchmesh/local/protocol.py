"""The requests that a command sends to the supervisor, and its response, each one JSON line.

The tags stay the same across releases, so that `down` can stop a mesh that an older one started.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from patchmesh_domain.settings.flows import AGENT_ROLES, EXECUTOR, INDEXER

ORCHESTRATOR = "orchestrator"
METRICS_LISTEN = "PATCHMESH_METRICS_LISTEN"
PRELOAD = "PATCHMESH_PRELOAD"  # the providers whose SDKs a worker imports when it starts
# Two processes, so that a task is prepared while the model's SDK is still loading.
CONTROL = (ORCHESTRATOR, EXECUTOR, INDEXER)
EVERYTHING = (CONTROL, AGENT_ROLES)


class StartProcesses(Struct, tag="Need"):
    """Have these processes running, each given by its roles, while the connection lasts."""

    processes: tuple[tuple[str, ...], ...] = ()


class Scale(Struct, tag=True):
    """Run these processes, each given by its name and roles, in place of the shared ones."""

    processes: dict[str, tuple[str, ...]]
    detach: bool
    token: str = ""  # for the HTTP API; without one, it is made up


class SetCredentials(Struct, tag="Lend"):
    """Give a task its environment or, with no task, set the operator's. See `credentials`."""

    task: str
    variables: dict[str, str]
    replace: bool = True  # False: only if the task has none


class GetCredentials(Struct, tag="Borrow"):
    """Ask for a task's environment, and the operator's."""

    task: str


class KeepRunning(Struct, tag="Keep"):
    """Stay up until this task stops."""

    task: str


class Leave(Struct, tag=True):
    """Answered once the mesh has stopped, if it is going to."""

    stop: bool = False


SupervisorRequest = StartProcesses | Scale | SetCredentials | GetCredentials | KeepRunning | Leave


class LocalProcess(Struct):
    name: str
    roles: tuple[str, ...]
    pid: int


class SupervisorResponse(Struct):
    nats_url: str = ""
    redis_url: str = ""
    processes: tuple[LocalProcess, ...] = ()
    variables: dict[str, str] = {}
    operator_variables: dict[str, str] = {}
    error: str = ""
    http_url: str = ""
    http_token: str = ""
    trouble: str = ""  # why the mesh stands still


def sendable(env: Mapping[str, str]) -> dict[str, str]:
    """JSON cannot carry a variable that is not text."""
    return {k: v for k, v in env.items() if (k + v).encode(errors="ignore").decode() == k + v}


@contextmanager
def socket_address(home: Path) -> Iterator[str]:
    """A socket's path can have only about 100 bytes, and a home can lie deeper than that."""
    fd = os.open(home / "mesh", os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{fd}/socket" if sys.platform == "linux" else f"{home}/mesh/socket"
    finally:
        os.close(fd)
