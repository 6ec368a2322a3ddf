"""A process of a local mesh, as the supervisor starts it."""

import gc
import sys
from contextlib import aclosing, suppress

from patchmesh.home import find_home
from patchmesh.local.credentials import with_same_endpoints
from patchmesh.local.protocol import GetCredentials, SupervisorResponse
from patchmesh.local.supervisor_client import MeshStopped, SupervisorClient
from patchmesh.runtime.signals import run_until_signal
from patchmesh_bus.bus import Bus
from patchmesh_bus.connections import ServerUnavailable
from patchmesh_domain.errors import MissingCredentials
from patchmesh_domain.events import Submitted
from patchmesh_models.access import ProviderCredentials


async def _environment_of(bus: Bus, task_id: str) -> dict[str, str]:
    """Return the task's keys and settings, by the rules in `credentials`."""
    answer = await _ask_supervisor(task_id)
    if ProviderCredentials.from_env(own := answer.variables).providers:
        return own
    endpoints = await _endpoints_of(bus, task_id)
    operator = with_same_endpoints(answer.operator_variables, endpoints)
    access = ProviderCredentials.from_env(operator)
    if own:
        return own | access.variables
    if not operator or (endpoints and not access.providers):
        raise MissingCredentials(
            "The mesh does not have this task's credentials: it keeps them only while it runs, and "
            "never uses another command's. Run `patchmesh resume` in a shell that has them."
        )
    return operator


async def _endpoints_of(bus: Bus, task_id: str) -> dict[str, str]:
    async with aclosing(bus.log.follow(task_id)) as entries:
        _, first = await anext(entries)
    return next((e.request.endpoints for e in first.events if isinstance(e, Submitted)), {})


async def _ask_supervisor(task_id: str) -> SupervisorResponse:
    with suppress(MeshStopped):
        if link := await SupervisorClient.find(find_home()):
            try:
                return await link.ask(GetCredentials(task_id))
            finally:
                await link.leave()
    raise ServerUnavailable("the mesh is stopping")


if __name__ == "__main__":
    gc.disable()  # until `host` has loaded everything
    from patchmesh.runtime.service_process import host

    run_until_signal(
        host(sys.argv[1:], environment_of=_environment_of, allow_unsandboxed=True, private=True)
    )
