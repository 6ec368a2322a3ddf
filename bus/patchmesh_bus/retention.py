"""Deleting tasks that ended long ago, and the blobs that nothing uses any more."""

import re
from collections import defaultdict
from contextlib import suppress

from patchmesh_bus.bus import Bus
from patchmesh_bus.nats.blobs import FRESH_SECONDS, UnreadableData
from patchmesh_bus.nats.journal import DAY_SECONDS
from patchmesh_bus.nats.messages import delete_message
from patchmesh_bus.nats.replay import whole_stream
from patchmesh_bus.nats.streams import BLOBS, JOURNAL, LOG, stored_streams
from patchmesh_bus.nats.task_log import is_tombstone
from patchmesh_domain.events import ACTIVE, LogEntry
from patchmesh_domain.spend.amounts import Amount

UPLOAD_SECONDS = 10 * FRESH_SECONDS  # how long before its task is stored a blob may be
_HASH = re.compile(rb"[0-9a-f]{64}")


async def expire(bus: Bus, seconds: float, now: float) -> int:
    """Delete the tasks that ended that long ago, and return how many."""
    before = now - seconds

    def expired(last: LogEntry) -> bool:
        task = last.summary
        cost = task.spend.charged != Amount() or task.unsettled
        # The day's budgets are summed from what its tasks have spent.
        counts = cost and last.at >= now - now % DAY_SECONDS
        return last.at < before and task.status not in (*ACTIVE, "waiting") and not counts

    busy = {task for task, _ in await bus.queued()}
    count, created = 0, before
    while rows := await bus.tasks.newest(1000, created):
        for row in rows:
            if row.id not in busy and row.updated < before:
                count += await bus.log.bury(row.id, expired)
        created = rows[-1].created
    # A step names its blobs only when its turn ends, so those of active tasks' time are spared.
    starts = [row.created for row in await bus.tasks.active()]
    spared = min([now, *starts]) - UPLOAD_SECONDS
    await bus.blobs.collect(await _clear_away(bus), min(before, spared))
    return count


async def _clear_away(bus: Bus) -> set[bytes]:
    """Delete what lies behind any tombstone. Returns every hash that the rest mentions.

    One message at a time: on NATS 2.9 a purge makes the stream's other readers skip ahead.
    """
    js, used = bus.client.jetstream(), set[bytes]()
    entries, named = defaultdict[str, list[int]](list), defaultdict[str, set[bytes]](set)
    buried = set[str]()
    for stream in await stored_streams(js):
        if stream == BLOBS:
            continue
        async for message in whole_stream(js, stream):
            task = message.subject.split(".")[2] if stream in (LOG, JOURNAL) else ""
            if stream == LOG and is_tombstone(message.data):
                buried.add(task)
                named.pop(task, None)
                # Last first, so that a reader never finds a log without its beginning.
                for seq in reversed(entries.pop(task, [])):
                    await delete_message(js, LOG, seq)
            elif task in buried:
                await delete_message(js, stream, message.seq)
            elif stream == LOG:
                entries[task].append(message.seq)
                named[task] |= await _hashes(bus, message.data)
            else:
                used |= await _hashes(bus, message.data)
    return used.union(*named.values())


async def _hashes(bus: Bus, data: bytes) -> set[bytes]:
    texts = {data}
    with suppress(UnreadableData):
        texts.add(await bus.blobs.expand(data))
    return {bytes.fromhex(found.decode()) for text in texts for found in _HASH.findall(text)}
