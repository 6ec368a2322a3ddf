"""The executor's way to GitHub."""

from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TYPE_CHECKING

from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.settings.schema import ProviderLimits
from patchmesh_domain.task.state import Task
from patchmesh_forges.github.hosts import GitHubHost

if TYPE_CHECKING:
    from patchmesh_forges.github.api import GitHub

# Across all executors. GitHub wants no two writes at once, and about one a second.
_WRITES = ProviderLimits(concurrency=1, requests_per_minute=60)


def open_github(
    context: StepContext, longest_wait: float = 3600
) -> AbstractAsyncContextManager["GitHub"]:
    on_wait = partial(context.tell, "waiting for its turn at GitHub")
    pace = partial(context.bus.throttle.turn, "github", _WRITES, on_wait)
    return GitHubHost.of(context.secrets).open(longest_wait, pace)


async def task_of(context: StepContext) -> Task:
    task = await context.bus.log.load(context.step.task)
    assert task
    return task
