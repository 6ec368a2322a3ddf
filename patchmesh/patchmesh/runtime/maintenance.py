"""What a serving process clears away now and then."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from patchmesh_bus.bus import Bus
from patchmesh_bus.nats.journal import DAY_SECONDS

log = logging.getLogger("patchmesh.upkeep")

_FIRST_SECONDS = 20  # a short `run` should not pay for it
_LONGEST_PAUSE = 3600


async def now_and_then(days: float, chore: Callable[[float], Awaitable[object]]) -> None:
    """Have the chore delete what is older than that, until cancelled. It is given seconds."""
    pause = _pause(days * DAY_SECONDS)
    await asyncio.sleep(min(_FIRST_SECONDS, pause))
    while True:
        try:
            await chore(days * DAY_SECONDS)
        except Exception:
            log.exception("clearing away failed, and will be tried again")
        await asyncio.sleep(pause)


async def expire_tasks(bus: Bus, seconds: float) -> None:
    from patchmesh_bus.retention import expire

    # It only saves work: any number of orchestrators may do this at once.
    rest = round(_pause(seconds) * 900)
    if not await bus.store.do(lambda r: r.set("patchmesh:retention", 1, px=rest, nx=True)):
        return
    if count := await expire(bus, seconds, time.time()):
        log.info("deleted %d tasks that ended over %g days ago", count, seconds / DAY_SECONDS)


def _pause(seconds: float) -> float:
    return max(1, min(_LONGEST_PAUSE, seconds / 4))
