"""The executor's way to GitHub."""

from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TYPE_CHECKING

from patchmesh_agents.worker.step_context import Lease
from patchmesh_domain.settings.schema import ProviderLimits
from patchmesh_domain.task.state import Task
from patchmesh_forges.github.hosts import Host

if TYPE_CHECKING:
    from patchmesh_forges.github.api import GitHub

# Across all executors. GitHub wants no two writes at once, and about one a second.
_WRITES = ProviderLimits(concurrency=1, requests_per_minute=60)


def open_github(lease: Lease, longest_wait: float = 3600) -> AbstractAsyncContextManager["GitHub"]:
    on_wait = partial(lease.tell, "waiting for its turn at GitHub")
    pace = partial(lease.bus.throttle.turn, "github", _WRITES, on_wait)
    return Host.of(lease.secrets).open(longest_wait, pace)


async def task_of(lease: Lease) -> Task:
    task = await lease.bus.log.load(lease.step.task)
    assert task
    return task
