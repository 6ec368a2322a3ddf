"""Completing task digests with the spend that is recorded only in step journals.

A step that never reported its result, such as a cancelled one, has spent money that the task log
does not show. A digest lists such steps as `unsettled`.
"""

import asyncio
import time
from collections.abc import Sequence

from msgspec.structs import replace

from patchmesh_bus.bus import Bus
from patchmesh_bus.redis.task_list import UNDIGESTED
from patchmesh_domain.events import ACTIVE
from patchmesh_observability.reports.digests import TaskDigest, add_counts, digest_of, spending

QUIET_SECONDS = 60  # by then, a cancelled step's worker has stopped writing to its journal
_BATCH_SIZE = 100


async def complete(bus: Bus, tasks: Sequence[TaskDigest]) -> list[TaskDigest]:
    """Return the digests with the spend of their unsettled steps added.

    The results for tasks that can no longer change are saved, so their journals are read only once.
    """
    completed = [task for task in tasks if not task.digest.unsettled]
    unsettled = [task for task in tasks if task.digest.unsettled]
    quiet = time.time() - QUIET_SECONDS
    for start in range(0, len(unsettled), _BATCH_SIZE):
        batch = unsettled[start : start + _BATCH_SIZE]
        done = await asyncio.gather(*(_complete(bus, task) for task in batch))
        await bus.tasks.amend(
            (old, new)
            for old, new in zip(batch, done, strict=True)
            if old.summary.status not in ACTIVE and old.summary.updated < quiet
        )
        completed += done
    return completed


async def _complete(bus: Bus, task: TaskDigest) -> TaskDigest:
    digest, task_id = task.digest, task.summary.id
    if digest == UNDIGESTED:
        if (state := await bus.log.load(task_id)) is None:
            return task
        digest = digest_of(state)
    for step, role in digest.unsettled:
        journal = bus.journal(task_id, step)
        await journal.skip_to_end()
        digest = add_counts(digest, spending(role, journal.spend, journal.charges))
    return TaskDigest(task.summary, replace(digest, unsettled=()))
