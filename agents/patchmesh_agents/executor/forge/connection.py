"""What the executor's forge jobs share: a throttled client, and creating things exactly once."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TypeVar

from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.settings.schema import ProviderLimits
from patchmesh_domain.task.forge_hosts import ForgeHost
from patchmesh_domain.task.state import Task
from patchmesh_forges.forge import Forge, ForgeError, open_forge

T = TypeVar("T")

FIRST_PAUSE = 1.0
_TRIES = 4
# For each forge, across all executors. GitHub asks for one write at a time, about one a second.
_WRITE_LIMITS = ProviderLimits(concurrency=1, requests_per_minute=60)


def connect(
    context: StepContext, forge: str, longest_wait: float = 3600
) -> AbstractAsyncContextManager[Forge]:
    """Open a client with the step's token, whose writes are throttled across the mesh."""
    host = ForgeHost(forge, context.secrets)
    on_wait = partial(
        context.report_progress, f"waiting for its turn to write to {host.spec.title}"
    )
    throttle = partial(context.bus.throttle.turn, forge, _WRITE_LIMITS, on_wait)
    return open_forge(host, longest_wait, throttle)


async def load_task(context: StepContext) -> Task:
    task = await context.bus.log.load(context.step.task)
    assert task
    return task


async def find_or_create(
    find: Callable[[], Awaitable[T | None]], create: Callable[[], Awaitable[T]]
) -> T:
    """Create something on a forge unless it is there, retrying after transient errors.

    A request whose response was lost may have worked, and so may an earlier attempt at this step.
    Every try therefore starts with a search.
    """
    tries = 0
    while (existing := await find()) is None:
        try:
            return await create()
        except ForgeError as error:
            tries += 1
            if tries == _TRIES or error.kind not in ("transient", "exists"):
                raise
            await asyncio.sleep(FIRST_PAUSE * tries**2)
    return existing
