"""The task log: the truth about each task."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress

import nats.errors
from msgspec.structs import replace
from nats.aio.client import Client
from nats.aio.msg import Msg

from patchmesh_bus.nats.append_log import AppendLog, WriteConflict
from patchmesh_bus.nats.blobs import Blobs
from patchmesh_bus.nats.streams import LOG, subject
from patchmesh_domain.events import LogEntry, Submitted
from patchmesh_domain.task.state import Task, fold

TOMBSTONE = "tombstone"  # the cause of the one entry that is left of a deleted task
_RECHECK_SECONDS = 3


class TaskLog:
    def __init__(self, client: Client, blobs: Blobs) -> None:
        self._client = client
        self._js = client.jetstream()
        self._blobs = blobs

    def _chain(self, task_id: str) -> AppendLog[LogEntry]:
        return AppendLog(self._js, self._blobs, LOG, subject("log", task_id), LogEntry)

    async def load(self, task_id: str, known: Task | None = None) -> Task | None:
        """The task now. `known`, an earlier state of it, is brought up to date in place."""
        task = known
        async for seq, entry in self._chain(task_id).read(known.seq if known else 0):
            begins = entry.events and isinstance(entry.events[0], Submitted)
            if entry.cause == TOMBSTONE or not (task or begins):
                return None
            task = fold(task, entry, seq)
        return task

    async def is_deleted(self, task_id: str) -> bool:
        last = await self._chain(task_id).last()
        return last is not None and last[1].cause == TOMBSTONE

    async def bury(self, task_id: str, expired: Callable[[LogEntry], bool]) -> bool:
        """End its log with a tombstone, if its last entry has expired. No write can follow."""
        if (last := await self._chain(task_id).last()) is None:
            return False
        seq, entry = last
        if entry.cause == TOMBSTONE or not expired(entry):
            return False
        summary = replace(entry.summary, title="", owner="", repo="", branch=None, unsettled=())
        why = f"task {task_id} was deleted after its retention period; a new one needs a new key"
        with suppress(WriteConflict):
            await self.append(LogEntry(time.time(), TOMBSTONE, "", "", (), summary, why), seq)
            return True
        return False

    async def append(self, entry: LogEntry, after: int) -> int:
        return await self._chain(entry.summary.id).append(entry, after)

    async def follow(self, task_id: str, after: int = 0) -> AsyncGenerator[tuple[int, LogEntry]]:
        """Each entry after `after`, stored or yet to come."""
        news = asyncio.Event()

        async def wake(_: Msg) -> None:
            news.set()

        subscription = await self._client.subscribe(subject("events", task_id), cb=wake)
        try:
            while True:
                news.clear()
                async for seq, entry in self._chain(task_id).read(after):
                    after = seq
                    yield seq, entry
                # A notice sent during a reconnection is lost, so look again without one too.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RECHECK_SECONDS):
                        await news.wait()
        finally:
            with suppress(nats.errors.Error):
                await subscription.unsubscribe()


def is_tombstone(data: bytes) -> bool:
    """In any text of an entry, the quotes would be escaped."""
    return f'"cause":"{TOMBSTONE}"'.encode() in data
