"""Work queues with leases. Only this module decides whether a message is acknowledged.

Each queue is one durable JetStream consumer, which all processes that serve it share. A message
stays in its stream until it is acknowledged, so delivery is at least once.

A lease is how long a silent worker keeps its step. It has two halves:

1. While a handler runs, its worker tells NATS so, four times per half lease. If half a lease passes
   without that, NATS delivers the message to another worker.
2. That worker first asks whether anyone still holds the step (see holders.py). If the first worker
   has died, NATS says so at once, and the step is taken over. If it is still connected, it gets the
   other half of the lease to answer. If it answers, the message is left with it.

So a crashed worker is replaced after half a lease, and a frozen one after a whole lease. If the
frozen one wakes up, its next journal write fails (see journal.py), and it drops the step.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import ConsumerConfig, ConsumerInfo
from nats.js.errors import APIError, NotFoundError

from patchmesh_bus.connections import NATS_OUTAGES, ServerUnavailable, retry_during_outage
from patchmesh_bus.nats.append_log import WriteConflict
from patchmesh_bus.nats.backlog import Backlog
from patchmesh_bus.nats.blobs import UnreadableData
from patchmesh_bus.nats.durability import sync_to_disk
from patchmesh_bus.nats.holders import holding, is_held
from patchmesh_bus.nats.messages import delete_message, next_message
from patchmesh_bus.nats.streams import INBOX, WORK, last_sequence, subject

log = logging.getLogger("patchmesh.queue")

LEASE_SECONDS = 8.0
SHORT = 4  # the most messages that can be ahead of another owner's first one
_FETCH_SECONDS = 2
Handler = Callable[[Msg], Awaitable[None]]


class ShuttingDown(Exception):
    """Raised by a handler to return its message to the queue, because the process is stopping."""


class Queue:
    """The orchestrator's inbox, or the queue of one role's steps."""

    def __init__(
        self, client: Client, stream: str, name: str, lease: float, shutting_down: asyncio.Event
    ) -> None:
        self._client = client
        self._js = client.jetstream()
        self._stream = stream
        self._name = name
        self._subjects = "patchmesh.inbox.*" if stream == INBOX else f"{subject('work', name)}.>"
        self._ack_wait = lease / 2
        self._shutting_down = shutting_down
        self._backlog = Backlog(self._js, name)
        self._putting = asyncio.Lock()  # or every put of a burst would see a short queue
        self._in_progress: set[int] = set()

    async def put(self, address: str, data: bytes, owner: str) -> None:
        """Publish a message or, if the queue is long, hold it in its owner's backlog."""
        async with self._putting:
            info = await self.info()
            if info.num_waiting or (info.num_pending or 0) < SHORT:
                await self._publish(address, data)
                return
        await self._backlog.hold(address, data, owner)

    async def revive(self) -> None:
        """Requeue messages that the consumer has skipped, as it can after a server's crash.

        A message that is still in the stream, but below the consumer's acknowledgement floor, would
        never be delivered.
        """
        await self._reset_if_ahead()
        info = await self.info()
        ack_floor, after = info.ack_floor.stream_seq if info.ack_floor else 0, 0
        while message := await next_message(self._js, self._stream, self._subjects, after):
            if (after := message.seq) > ack_floor:
                break
            log.warning("%s was left behind on its queue", message.subject)
            # Move it through the backlog, so that a crash between the steps cannot lose it.
            await self._backlog.hold(message.subject, message.data, "")
            await sync_to_disk(self._client)
            await delete_message(self._js, self._stream, message.seq)

    async def info(self) -> ConsumerInfo:
        """Return the state of the queue's consumer, creating the consumer if it is missing."""
        return await retry_during_outage(self._info)

    async def damage(self) -> str:
        """Return why new messages would never be delivered, or "" if they would.

        A stream that loses its last messages in a power cut reuses their sequence numbers, and a
        consumer that has already passed those numbers skips the new messages.
        """
        info = await self.info()  # first, since the stream can only grow meanwhile
        delivered = info.delivered.stream_seq if info.delivered else 0
        if delivered <= (last := await last_sequence(self._js, self._stream)):
            return ""
        return (
            f"the stream {self._stream} ends at message {last}, but its consumer {self._name} is "
            f"at {delivered}, and skips new messages"
        )

    async def _reset_if_ahead(self) -> None:
        if damage := await self.damage():
            log.warning("%s; creating the consumer again", damage)
            delete = partial(self._js.delete_consumer, self._stream, self._name)
            with suppress(NotFoundError):
                await retry_during_outage(delete)
            await retry_during_outage(self._declare)

    async def serve(self, handle: Handler, slots: int) -> None:
        """Handle up to `slots` messages at once. At shutdown, take no more and wait for those."""
        async with asyncio.TaskGroup() as handlers:
            fetching = handlers.create_task(self._fetch_loop(handle, slots, handlers))
            await self._shutting_down.wait()
            fetching.cancel()

    async def _fetch_loop(self, handle: Handler, slots: int, handlers: asyncio.TaskGroup) -> None:
        await retry_during_outage(self._declare)
        await self._reset_if_ahead()
        subscription = await self._js.pull_subscribe_bind(self._name, self._stream)
        free, empty = asyncio.Semaphore(slots), True

        async def fetch() -> list[Msg]:
            nonlocal subscription
            await self._backlog.release_one(self._release, queue_is_empty=empty)
            began, messages = time.monotonic(), []
            with suppress(TimeoutError):
                messages = await subscription.fetch(1, timeout=_FETCH_SECONDS)
            if time.monotonic() - began < max(self._ack_wait, _FETCH_SECONDS + 1):
                return messages
            # This process was paused, so anything sent to it has gone to another worker by now. A
            # new subscription discards those stale deliveries.
            await subscription.unsubscribe()
            subscription = await self._js.pull_subscribe_bind(self._name, self._stream)
            return []

        try:
            while True:
                await free.acquire()
                messages = await _fetch_or_nothing(fetch)
                empty = not (messages and messages[0].metadata.num_pending)
                # After an outage, a message that is being handled here can be delivered again.
                if not messages or messages[0].metadata.sequence.stream in self._in_progress:
                    free.release()
                    continue
                self._in_progress.add(messages[0].metadata.sequence.stream)
                task = handlers.create_task(self._handle_with_lease(handle, messages[0]))
                task.add_done_callback(lambda _: free.release())
        finally:
            # Unsubscribe before the handlers return their messages, or those would be delivered
            # here again. The second call makes NATS 2.9 drop our last pull request, to which it
            # would otherwise deliver a message.
            with suppress(nats.errors.Error):
                await subscription.unsubscribe()
                await self._js.consumer_info(self._stream, self._name, timeout=1)

    async def _declare(self) -> ConsumerInfo:
        config = ConsumerConfig(
            durable_name=self._name,
            filter_subject=self._subjects,
            ack_wait=self._ack_wait,
            max_ack_pending=-1,
            max_waiting=4096,
        )
        return await self._js.add_consumer(self._stream, config)

    async def _info(self) -> ConsumerInfo:
        try:
            info: ConsumerInfo = await self._js.consumer_info(self._stream, self._name)
        except NotFoundError:
            info = await self._declare()
        return info

    async def _publish(self, address: str, data: bytes) -> bool:
        """Publish a message. Returns False, and does nothing, for a step that is already queued.

        The server is not asked to reject duplicates. Each replica would decide that from the
        acknowledgements that it has seen so far, and their sequence numbers would diverge.
        """
        if self._stream == WORK and await next_message(self._js, WORK, address):
            return False
        await retry_during_outage(lambda: self._js.publish(address, data))
        return True

    async def _release(self, address: str, data: bytes) -> bool:
        """Publish a message from the backlog.

        An inbox message is flushed to disk before its held copy is deleted. The orchestrator's
        sweep can recreate a lost step, but not a lost submission.
        """
        is_new = await self._publish(address, data)
        if self._stream == INBOX:
            await sync_to_disk(self._client)
        return is_new

    async def _handle_step(self, handle: Handler, message: Msg) -> None:
        """Run the handler, unless the message is a duplicate or a live worker has the step."""
        metadata = message.metadata
        first = await next_message(self._js, WORK, message.subject)
        if first and first.seq < metadata.sequence.stream:
            # Acknowledge and drop this duplicate. With a message each, two workers would take the
            # step from each other forever.
            return
        # Ask even on a first delivery, briefly: a restarted server can forget what it has sent.
        answer_seconds = self._ack_wait if metadata.num_delivered > 1 else self._ack_wait / 8
        if await is_held(self._client, message.subject, answer_seconds):
            raise WriteConflict
        async with holding(self._client, message.subject):
            await handle(message)

    async def _handle_with_lease(self, handle: Handler, message: Msg) -> None:
        lease = asyncio.create_task(self._renew_lease(message))
        try:
            with suppress(nats.errors.Error):  # a lost acknowledgement only causes a redelivery
                await self._handle_and_acknowledge(handle, message)
        finally:
            lease.cancel()
            self._in_progress.discard(message.metadata.sequence.stream)

    async def _handle_and_acknowledge(self, handle: Handler, message: Msg) -> None:
        """Run the handler, and then acknowledge, return or leave the message."""
        try:
            await (self._handle_step(handle, message) if self._stream == WORK else handle(message))
        except WriteConflict:
            # Do not acknowledge: that would delete the message that the other worker depends on.
            log.info("%s is with another worker", message.subject)
        except UnreadableData as error:
            log.error("dropped %s: %s", message.subject, error)
            await message.ack()
        except ShuttingDown:
            await message.nak()
        except asyncio.CancelledError:
            with suppress(nats.errors.Error):
                await message.nak()
            raise
        except Exception:
            log.exception("%s will be tried again", message.subject)
            await message.nak(delay=min(message.metadata.num_delivered, 30))
        else:
            await message.ack()

    async def _renew_lease(self, message: Msg) -> None:
        while True:
            await asyncio.sleep(self._ack_wait / 4)
            with suppress(nats.errors.Error):
                await message.in_progress()


async def _fetch_or_nothing(fetch: Callable[[], Awaitable[list[Msg]]]) -> list[Msg]:
    """Fetch, or return no messages after a long outage, so that the process keeps waiting."""
    try:
        return await retry_during_outage(fetch, (*NATS_OUTAGES, APIError))
    except ServerUnavailable as error:
        log.warning("%s", error)
        return []
