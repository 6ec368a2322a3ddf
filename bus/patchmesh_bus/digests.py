"""Completing tasks' digests with what only their journals say."""

import asyncio
import time
from collections.abc import Sequence

from msgspec.structs import replace

from patchmesh_bus.bus import Bus
from patchmesh_bus.redis.task_list import UNDIGESTED
from patchmesh_domain.events import ACTIVE
from patchmesh_observability.reports.digests import TaskDigest, add, digest_of, spending

QUIET_SECONDS = 60  # by then, the worker of a cancelled step has long let go of it
_AT_ONCE = 100


async def complete(bus: Bus, tasks: Sequence[TaskDigest]) -> list[TaskDigest]:
    """What can no longer change is kept, so that those journals are read only once."""
    whole = [task for task in tasks if not task.digest.unsettled]
    partial = [task for task in tasks if task.digest.unsettled]
    quiet = time.time() - QUIET_SECONDS
    for start in range(0, len(partial), _AT_ONCE):
        batch = partial[start : start + _AT_ONCE]
        done = await asyncio.gather(*(_complete(bus, task) for task in batch))
        await bus.tasks.amend(
            (old, new)
            for old, new in zip(batch, done, strict=True)
            if old.summary.status not in ACTIVE and old.summary.updated < quiet
        )
        whole += done
    return whole


async def _complete(bus: Bus, task: TaskDigest) -> TaskDigest:
    digest, task_id = task.digest, task.summary.id
    if digest == UNDIGESTED:
        if (state := await bus.log.load(task_id)) is None:
            return task
        digest = digest_of(state)
    for step, role in digest.unsettled:
        journal = bus.journal(task_id, step)
        await journal.skip_to_end()
        digest = add(digest, spending(role, journal.spend, journal.charges))
    return TaskDigest(task.summary, replace(digest, unsettled=()))
