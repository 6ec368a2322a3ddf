"""Work queues. Whether a message is acknowledged is decided here and nowhere else.

A message that is not renewed comes round again after half a lease. Whoever gets a step asks whether
another worker has it, and gives one that is connected the other half to answer.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import nats.errors
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import ConsumerConfig, ConsumerInfo
from nats.js.errors import APIError, NotFoundError

from patchmesh_bus.connections import NATS_OUTAGES, ServerUnavailable, retry_during_outage
from patchmesh_bus.nats.append_log import WriteConflict
from patchmesh_bus.nats.backlog import Backlog, bound_for
from patchmesh_bus.nats.blobs import UnreadableData
from patchmesh_bus.nats.durability import sync_to_disk
from patchmesh_bus.nats.holders import holding, is_held
from patchmesh_bus.nats.messages import count_by_subject, delete_message, next_message
from patchmesh_bus.nats.streams import INBOX, WORK

log = logging.getLogger("patchmesh.queue")

LEASE_SECONDS = 8.0
SHORT = 4  # how many messages can wait ahead of the first of another owner
_FETCH_SECONDS = 2
Handler = Callable[[Msg], Awaitable[None]]


class ShuttingDown(Exception):
    """This process is leaving, and another is to go on with the message."""


class Queue:
    def __init__(
        self,
        js: JetStreamContext,
        stream: str,
        name: str,
        subjects: str,
        lease: float,
        leaving: asyncio.Event,
    ) -> None:
        self._js = js
        self._stream = stream
        self._name = name
        self._subjects = subjects
        self._ack_wait = lease / 2
        self._leaving = leaving
        self._backlog = Backlog(js, name)
        self._putting = asyncio.Lock()  # or a burst would find the queue short all at once
        self._carried: set[int] = set()

    async def depth(self) -> int:
        """Messages that are waiting or being worked on."""
        held = await self._backlog.addresses()
        counts = await count_by_subject(self._js, self._stream, self._subjects)
        return sum(counts.values()) + len(set(map(bound_for, held)) - counts.keys())

    async def put(self, address: str, data: bytes, owner: str) -> None:
        async with self._putting:
            info = await self.info()
            if info.num_waiting or (info.num_pending or 0) < SHORT:
                await self._publish(address, data)
                return
        await self._backlog.hold(address, data, owner)

    async def revive(self) -> None:
        """Have the consumer deliver what it passed over, as it can after a server's crash."""
        await self._reset_if_ahead()
        info = await self.info()
        passed, after = info.ack_floor.stream_seq if info.ack_floor else 0, 0
        while found := await next_message(self._js, self._stream, self._subjects, after):
            if (after := found.seq) > passed:
                break
            log.warning("%s was left behind on its queue", found.subject)
            # By way of the backlog, where it is safe while it is on no queue.
            await self._backlog.hold(found.subject, found.data, "")
            await sync_to_disk(self._js._nc)
            await delete_message(self._js, self._stream, found.seq)

    async def info(self) -> ConsumerInfo:
        """The state of the queue's consumer, which is declared if it is missing."""
        return await retry_during_outage(self._info)

    async def damage(self) -> str:
        """Why new messages would never be delivered, or "" if they would.

        A stream that loses its last messages in a power cut uses their sequence numbers again.
        """
        info = await self.info()  # first, since the stream can only grow meanwhile
        delivered = info.delivered.stream_seq if info.delivered else 0
        last = (
            await retry_during_outage(lambda: self._js.stream_info(self._stream))
        ).state.last_seq
        if delivered <= last:
            return ""
        return (
            f"the stream {self._stream} ends at message {last}, but its consumer {self._name} is "
            f"at {delivered}, and skips new messages"
        )

    async def _reset_if_ahead(self) -> None:
        if damage := await self.damage():
            log.warning("%s; creating the consumer again", damage)
            with suppress(NotFoundError):
                await retry_during_outage(
                    lambda: self._js.delete_consumer(self._stream, self._name)
                )
            await retry_during_outage(self._declare)

    async def serve(self, handle: Handler, slots: int) -> None:
        """Handle up to `slots` messages at once. Once the process is leaving, take no more."""
        async with asyncio.TaskGroup() as handlers:
            taking = handlers.create_task(self._take(handle, slots, handlers))
            await self._leaving.wait()
            taking.cancel()

    async def _take(self, handle: Handler, slots: int, handlers: asyncio.TaskGroup) -> None:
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
            # This process was paused, and what was sent to it is with another by now.
            await subscription.unsubscribe()
            subscription = await self._js.pull_subscribe_bind(self._name, self._stream)
            return []

        try:
            while True:
                await free.acquire()
                messages = await _through_outages(fetch)
                empty = not (messages and messages[0].metadata.num_pending)
                # After an outage, what is being worked on here can come round again.
                if not messages or messages[0].metadata.sequence.stream in self._carried:
                    free.release()
                    continue
                self._carried.add(messages[0].metadata.sequence.stream)
                task = handlers.create_task(self._carry(handle, messages[0]))
                task.add_done_callback(partial(self._done, free, messages[0]))
        finally:
            # Before the handlers hand their messages back, or they would come here again.
            # The second call makes NATS 2.9 forget our last fetch, to which it would lose one.
            with suppress(nats.errors.Error):
                await subscription.unsubscribe()
                await self._js.consumer_info(self._stream, self._name, timeout=1)

    def _done(self, free: asyncio.Semaphore, message: Msg, _: object) -> None:
        self._carried.discard(message.metadata.sequence.stream)
        free.release()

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
        """Returns False for a step that is on its queue already.

        The server is not asked to refuse a second one. Each replica would judge that for itself,
        by the acknowledgements that it has seen so far, and their sequences would part.
        """
        if self._stream == WORK and await next_message(self._js, WORK, address):
            return False
        await retry_during_outage(lambda: self._js.publish(address, data))
        return True

    async def _release(self, address: str, data: bytes) -> bool:
        """Publish a message of the backlog. The sweep replaces a lost step, but no submission."""
        is_new = await self._publish(address, data)
        if self._stream == INBOX:
            await sync_to_disk(self._js._nc)
        return is_new

    async def _work_on(self, handle: Handler, message: Msg) -> None:
        client, about = self._js._nc, message.metadata
        first = await next_message(self._js, WORK, message.subject)
        if first and first.seq < about.sequence.stream:
            return  # two workers with a message each would take a step from one another for ever
        # Even a first delivery may not be one: a server that restarts can forget what it sent.
        patience = self._ack_wait if about.num_delivered > 1 else self._ack_wait / 8
        if await is_held(client, message.subject, patience):
            raise WriteConflict
        async with holding(client, message.subject):
            await handle(message)

    async def _carry(self, handle: Handler, message: Msg) -> None:
        lease = asyncio.create_task(self._keep_lease(message))
        try:
            with suppress(nats.errors.Error):  # an answer that is lost means one more delivery
                await self._answer(handle, message)
        finally:
            lease.cancel()

    async def _answer(self, handle: Handler, message: Msg) -> None:
        try:
            await (self._work_on(handle, message) if self._stream == WORK else handle(message))
        except WriteConflict:
            # An ack would delete the message from under the worker that has it now.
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

    async def _keep_lease(self, message: Msg) -> None:
        while True:
            await asyncio.sleep(self._ack_wait / 4)
            with suppress(nats.errors.Error):
                await message.in_progress()


async def _through_outages(fetch: Callable[[], Awaitable[list[Msg]]]) -> list[Msg]:
    """However long NATS stays away, a process waits for it."""
    try:
        return await retry_during_outage(fetch, (*NATS_OUTAGES, APIError))
    except ServerUnavailable as error:
        log.warning("%s", error)
        return []
