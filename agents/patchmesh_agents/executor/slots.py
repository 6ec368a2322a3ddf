"""Limits how many check steps a worker runs at once, and makes a step's wait visible."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.task.steps import CheckChange

# Progress is not stored, so it is repeated for a user who starts to watch during a wait.
REPEAT_PROGRESS_SECONDS = 15


class CheckSlots:
    """A fixed number of slots, given in turn to checks of changes and to checks of bases.

    A user who waits for a verdict is therefore not behind every base that was submitted earlier,
    and a steady stream of changes cannot hold up a base.
    """

    def __init__(self, count: int) -> None:
        self._count = self._free = count
        self._changes, self._bases = deque[asyncio.Future[None]](), deque[asyncio.Future[None]]()
        self._next_served = self._changes

    @asynccontextmanager
    async def hold(self, context: StepContext) -> AsyncIterator[None]:
        """Hold a slot for the step while the block runs."""
        queue = self._changes if isinstance(context.step.job, CheckChange) else self._bases
        queue.append(granted := asyncio.get_running_loop().create_future())
        self._grant()
        try:
            if not granted.done():
                await self._wait(context, granted)
            context.meter.end_queue_wait()
            yield
        finally:
            if granted.done():
                self._free += 1
                self._grant()
            else:
                queue.remove(granted)

    async def _wait(self, context: StepContext, granted: asyncio.Future[None]) -> None:
        began = time.time()
        try:
            while not granted.done():
                await context.report_progress(
                    f"waiting for a free slot: this worker runs {self._count} checks at a time"
                )
                await asyncio.wait([granted], timeout=REPEAT_PROGRESS_SECONDS)
        finally:
            context.meter.record_slot_wait(began)

    def _grant(self) -> None:
        while self._free and (queue := self._next_served or self._changes or self._bases):
            self._free -= 1
            queue.popleft().set_result(None)
            self._next_served = self._bases if queue is self._changes else self._changes
