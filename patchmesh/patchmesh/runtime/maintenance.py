"""The periodic cleanup of a long-lived process: old caches and expired tasks."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from patchmesh_bus.bus import Bus
from patchmesh_bus.nats.journal import DAY_SECONDS

log = logging.getLogger("patchmesh.upkeep")

_FIRST_DELAY_SECONDS = 20  # so that a short `run` ends before the first cleanup
_MAX_INTERVAL_SECONDS = 3600


async def run_periodically(days: float, cleanup: Callable[[float], Awaitable[object]]) -> None:
    """Call `cleanup` periodically until cancelled, with the maximum age in seconds."""
    interval = _interval(days * DAY_SECONDS)
    await asyncio.sleep(min(_FIRST_DELAY_SECONDS, interval))
    while True:
        try:
            await cleanup(days * DAY_SECONDS)
        except Exception:
            log.exception("the cleanup failed, and will be tried again")
        await asyncio.sleep(interval)


async def expire_tasks(bus: Bus, seconds: float) -> None:
    """Delete the tasks that ended more than `seconds` ago, unless another process just did."""
    from patchmesh_bus.retention import expire

    # This Redis key only avoids repeated work: it is safe for several orchestrators to expire tasks
    # at once. It lasts for 90% of the interval, in milliseconds.
    lock_ms = round(_interval(seconds) * 900)
    if not await bus.store.do(lambda r: r.set("patchmesh:retention", 1, px=lock_ms, nx=True)):
        return
    if count := await expire(bus, seconds, time.time()):
        log.info("deleted %d tasks that ended over %g days ago", count, seconds / DAY_SECONDS)


def _interval(seconds: float) -> float:
    return max(1, min(_MAX_INTERVAL_SECONDS, seconds / 4))
