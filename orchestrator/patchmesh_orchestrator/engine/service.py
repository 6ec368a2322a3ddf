"""The orchestrator: take a signal, decide, append one entry, publish what is due, acknowledge."""

import asyncio
import logging
import time
from weakref import WeakValueDictionary

from msgspec.structs import replace
from nats.aio.msg import Msg

from patchmesh_bus.bus import Bus
from patchmesh_bus.nats.append_log import WriteConflict
from patchmesh_bus.nats.blobs import UnreadableData
from patchmesh_domain.events import ACTIVE, Command, Signal
from patchmesh_domain.memory.lessons import lesson_of
from patchmesh_domain.task.state import Task
from patchmesh_observability.reports.digests import digest_of
from patchmesh_observability.telemetry.decisions import TaskSnapshot, observe
from patchmesh_observability.telemetry.outputs import SILENT, Telemetry
from patchmesh_orchestrator.decide import DueSteps, decide, open_steps, to_step
from patchmesh_orchestrator.stages.executor_steps import branch_name

log = logging.getLogger("patchmesh.orchestrator")

SWEEP_SECONDS = 30
_REMEMBERED_TASKS = 1000
_LOCKING = ("planner", "engineer", "qa")  # a task with none of these has no lock to give up


class Orchestrator:
    def __init__(self, bus: Bus, telemetry: Telemetry = SILENT) -> None:
        self._bus = bus
        self._telemetry = telemetry
        # Both only save work. The log's expected sequence is what keeps decisions in order.
        self._remembered: dict[str, Task] = {}
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as group:
            sweeping = group.create_task(self._keep_sweeping())
            await self._bus.inbox.serve(self._receive, slots=64)
            sweeping.cancel()

    async def sweep(self) -> None:
        """Publish again any open step that is on no queue. The other tasks are not even read."""
        bus = self._bus
        locks_lost = await bus.store.do(lambda r: r.set("patchmesh:swept", 1, nx=True))
        await bus.revive()
        active, queued = await bus.tasks.active(), await bus.queued()
        for row in active:
            in_hand = (row.id, "") in queued or all((row.id, s) in queued for s in row.unsettled)
            if locks_lost or not in_hand:
                try:
                    await self._restate(row.id, queued)
                except UnreadableData as error:
                    log.error("task %s cannot go on: %s", row.id, error)

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            try:
                await self.sweep()
            except Exception:
                log.exception("the sweep failed, and will be tried again")

    async def _restate(self, task_id: str, queued: set[tuple[str, str]]) -> None:
        async with self._turns.setdefault(task_id, asyncio.Lock()):
            if task := await self._load(task_id):
                steps, locks = open_steps(task)
                lost = {name: due for name, due in steps.items() if (task_id, name) not in queued}
                await self._publish(task, DueSteps(lost, locks))

    async def _receive(self, message: Msg) -> None:
        signal = await self._bus.blobs.decode(message.data, Signal)
        await self._decide(signal)
        if isinstance(signal.event, Command):
            # The ack deletes it from the inbox, and that can reach the disk before the log does.
            await self._bus.sync()

    async def _decide(self, signal: Signal) -> None:
        async with self._turns.setdefault(signal.task, asyncio.Lock()):
            while True:
                task = await self._load(signal.task)
                before = TaskSnapshot.of(task)
                decision = decide(task, signal, time.time())
                if decision is None:
                    # Whoever logged it first may have died before publishing.
                    if task:
                        await self._learn_from(task)
                        await self._publish(task, open_steps(task))
                    return
                task = decision.task
                entry = replace(decision.entry, digest=digest_of(task))
                # First, so that whoever sees the task end finds its lesson too.
                await self._learn_from(task)
                try:
                    task.seq = await self._bus.log.append(entry, task.seq)
                except WriteConflict:
                    if await self._bus.log.is_deleted(signal.task):
                        return
                    continue
                observe(self._telemetry, before, task, entry)
                await self._publish(task, decision.new or open_steps(task))
                return

    async def _learn_from(self, task: Task) -> None:
        try:
            if lesson := lesson_of(task):
                await self._bus.memory.store(task.request.repo, lesson)
        except UnreadableData as error:
            log.warning("task %s is left out of long-term memory: %s", task.id, error)

    async def _load(self, task_id: str) -> Task | None:
        # Taken out while in use: a decision that is not logged must not be remembered.
        return await self._bus.log.load(task_id, self._remembered.pop(task_id, None))

    async def _publish(self, task: Task, wanted: DueSteps) -> None:
        held = {}
        if wanted.locks or any(step.role in _LOCKING for step in task.steps.values()):
            where = task.request.repo, branch_name(task)
            held = await self._bus.locks.hold(*where, task.id, task.seq, wanted.locks)
        for name, due in wanted.steps.items():
            early = due.delay and time.time() < task.steps[name].queued_at + due.delay
            if not early and (due.lock is None or due.lock in held):
                await self._bus.enqueue(to_step(task, name, due))
        if task.outcome.status in ACTIVE:
            self._remembered[task.id] = task
            if len(self._remembered) > _REMEMBERED_TASKS:
                del self._remembered[next(iter(self._remembered))]
