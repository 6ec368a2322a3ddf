"""One process's connection to the mesh."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from urllib.parse import unquote

import msgspec
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from patchmesh_bus.connections import RedisStore, connect_nats, retry_during_outage
from patchmesh_bus.nats.backlog import bound_for
from patchmesh_bus.nats.blobs import Blobs
from patchmesh_bus.nats.durability import sync_to_disk
from patchmesh_bus.nats.journal import Journal, steps_since
from patchmesh_bus.nats.memory import Memories
from patchmesh_bus.nats.messages import count_by_subject
from patchmesh_bus.nats.queues import LEASE_SECONDS, Queue
from patchmesh_bus.nats.search import Searches
from patchmesh_bus.nats.streams import HELD, INBOX, WORK, create_streams, subject
from patchmesh_bus.nats.task_log import TaskLog
from patchmesh_bus.redis.ledger import Ledger
from patchmesh_bus.redis.locks import Locks
from patchmesh_bus.redis.presence import Presence
from patchmesh_bus.redis.task_list import TaskList
from patchmesh_bus.redis.throttle import Throttle
from patchmesh_domain.events import Command, Progress, Signal, StepEnded, StepStarted, Submitted
from patchmesh_domain.task.steps import Step


class Bus:
    def __init__(self, client: Client, store: RedisStore, lease: float) -> None:
        self.client = client
        self.leaving = asyncio.Event()  # the process takes no more work, and hands its steps over
        self._js = client.jetstream()
        self._lease = lease
        self.store = store
        self.blobs = Blobs(self._js)
        self.log = TaskLog(client, self.blobs)
        self.tasks = TaskList(self._js, self.blobs, store)
        self.ledger = Ledger(store, self._journals_of_task, self.journals_since)
        self.throttle = Throttle(store, lease)
        self.memory = Memories(self._js, self.blobs)
        self.searches = Searches(client, self.blobs)
        self.locks = Locks(store)
        self.presence = Presence(store)
        self.inbox = Queue(
            self._js, INBOX, "orchestrator", "patchmesh.inbox.*", lease, self.leaving
        )
        self._queues: dict[str, Queue] = {}

    def work(self, role: str) -> Queue:
        if role not in self._queues:
            subjects = f"{subject('work', role)}.>"
            self._queues[role] = Queue(self._js, WORK, role, subjects, self._lease, self.leaving)
        return self._queues[role]

    async def depths(self) -> Counter[str]:
        """By queue, the messages that are waiting or being worked on."""
        return Counter(
            tokens[2] if tokens[1] == "work" else "orchestrator" for tokens in await self._waiting()
        )

    async def queued(self) -> set[tuple[str, str]]:
        """The task and step of each message on a queue. A signal is for the step ""."""
        return {
            (unquote(tokens[3]), unquote(tokens[4])) if tokens[1] == "work" else (tokens[2], "")
            for tokens in await self._waiting()
            if tokens[1] == "inbox" or len(tokens) > 4
        }

    async def _waiting(self) -> list[list[str]]:
        """Listed in the direction in which they move, so that none is missed on its way."""
        held = map(bound_for, await count_by_subject(self._js, HELD, ">"))
        work = await count_by_subject(self._js, WORK, ">")
        signals = Counter(await count_by_subject(self._js, INBOX, ">"))
        return [name.split(".") for name in (*{*held, *work}, *signals.elements())]

    async def revive(self) -> None:
        for name in await self.depths():
            await (self.inbox if name == "orchestrator" else self.work(unquote(name))).revive()

    def journal(self, task: str, step: str) -> Journal:
        return Journal(self._js, self.blobs, task, step)

    async def signal(
        self,
        task: str,
        event: Command | StepStarted | StepEnded,
        owner: str = "",
        trace: str = "",
        id: str | None = None,
    ) -> str:
        """Put an event in the inbox, and return the signal's id. An id counts once.

        A user's order is on the disk when this returns.
        """
        signal = Signal(id or os.urandom(8).hex(), task, owner, trace, event)
        data = await self.blobs.encode(signal)
        if isinstance(event, Submitted):  # the workers' slots limit how many there are of the rest
            await self.inbox.put(subject("inbox", task), data, owner)
        else:
            await retry_during_outage(lambda: self._js.publish(subject("inbox", task), data))
        if isinstance(event, Command):
            await self.sync()
        return signal.id

    async def sync(self) -> None:
        """Return once everything that is stored would survive a power cut."""
        await sync_to_disk(self.client)

    async def enqueue(self, step: Step) -> None:
        """Put a step on its role's queue, unless it is there or being worked on already."""
        data = await self.blobs.encode(step)
        role = step.queue or step.role
        address = subject("work", role, step.task, step.name, str(step.attempt))
        await self.work(role).put(address, data, step.owner)

    async def tell(self, task: str, progress: Progress) -> None:
        with suppress(nats.errors.Error):
            await self.client.publish(subject("progress", task), msgspec.json.encode(progress))

    @asynccontextmanager
    async def listening(self, task: str, hear: Callable[[Progress], None]) -> AsyncIterator[None]:
        async def receive(message: Msg) -> None:
            hear(msgspec.json.decode(message.data, type=Progress))

        subscription = await self.client.subscribe(subject("progress", task), cb=receive)
        try:
            yield
        finally:
            with suppress(nats.errors.Error):
                await subscription.unsubscribe()

    async def journals_since(self, day: int) -> list[Journal]:
        return await self._ends(await retry_during_outage(lambda: steps_since(self._js, day)))

    async def _journals_of_task(self, task_id: str) -> list[Journal]:
        task = await self.log.load(task_id)
        return await self._ends((task_id, name) for name in (task.steps if task else ()))

    async def _ends(self, steps: Iterable[tuple[str, str]]) -> list[Journal]:
        journals = [self.journal(*step) for step in steps]
        for journal in journals:
            await journal.skip_to_end()
        return journals


def addressed_step(message: Msg) -> tuple[str, str, int] | None:
    """The task, step and attempt that a work message is for, read from its subject alone."""
    match message.subject.split(".")[3:]:
        case [task, step, attempt] if attempt.isdecimal():
            return unquote(task), unquote(step), int(attempt)
    return None


@asynccontextmanager
async def open_bus(
    nats_url: str, redis_url: str, lease: float = LEASE_SECONDS, replicas: int | None = None
) -> AsyncIterator[Bus]:
    client = await connect_nats(nats_url)
    store = RedisStore(redis_url)
    try:
        await retry_during_outage(lambda: create_streams(client.jetstream(), replicas))
        yield Bus(client, store, lease)
    finally:
        await store.close()
        with suppress(nats.errors.Error, OSError, RuntimeError):
            await client.close()
