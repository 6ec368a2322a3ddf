"""Deleting tasks whose retention period has passed, and blobs that nothing refers to.

A task is deleted in two stages, so that an interrupted deletion is finished by the next one. First
a tombstone ends its log, which hides the task. Then its earlier entries and its journals are
removed.
"""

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

UPLOAD_SECONDS = 10 * FRESH_SECONDS  # how long a blob may be stored before the task that uses it
_HASH = re.compile(rb"[0-9a-f]{64}")


async def expire(bus: Bus, seconds: float, now: float) -> int:
    """Delete the tasks that ended more than `seconds` ago, and return how many there were."""
    before = now - seconds

    def expired(last: LogEntry) -> bool:
        task = last.summary
        cost = task.spend.charged != Amount() or task.unsettled
        # Keep a task that has spent money today: the daily budget is summed from its records.
        counts_today = cost and last.at >= now - now % DAY_SECONDS
        return last.at < before and task.status not in (*ACTIVE, "waiting") and not counts_today

    busy = {task for task, _ in await bus.queued()}
    count, created = 0, before
    while rows := await bus.tasks.newest(1000, created):
        for row in rows:
            if row.id not in busy and row.updated < before:
                count += await bus.log.append_tombstone(row.id, expired)
        created = rows[-1].created
    # A step refers to its blobs only when its turn ends, so keep every blob that was stored since
    # the oldest active task began.
    starts = [row.created for row in await bus.tasks.active()]
    keep_since = min([now, *starts]) - UPLOAD_SECONDS
    await bus.blobs.collect(await _delete_tombstoned(bus), min(before, keep_since))
    return count


async def _delete_tombstoned(bus: Bus) -> set[bytes]:
    """Delete the entries and journals of tombstoned tasks. Returns the hashes that the rest use.

    Messages are deleted one at a time: on NATS 2.9, a purge makes the stream's other readers skip
    ahead.
    """
    js, used = bus.client.jetstream(), set[bytes]()
    entries, hashes_by_task = defaultdict[str, list[int]](list), defaultdict[str, set[bytes]](set)
    deleted = set[str]()
    for stream in await stored_streams(js):
        if stream == BLOBS:
            continue
        async for message in whole_stream(js, stream):
            task = message.subject.split(".")[2] if stream in (LOG, JOURNAL) else ""
            if stream == LOG and is_tombstone(message.data):
                deleted.add(task)
                hashes_by_task.pop(task, None)
                # Last first, so that a reader never finds a log without its beginning.
                for seq in reversed(entries.pop(task, [])):
                    await delete_message(js, LOG, seq)
            elif task in deleted:
                await delete_message(js, stream, message.seq)
            elif stream == LOG:
                entries[task].append(message.seq)
                hashes_by_task[task] |= await _hashes(bus, message.data)
            else:
                used |= await _hashes(bus, message.data)
    return used.union(*hashes_by_task.values())


async def _hashes(bus: Bus, data: bytes) -> set[bytes]:
    """Return every SHA-256 hash in a message, since any of them may name a blob."""
    texts = {data}
    with suppress(UnreadableData):
        texts.add(await bus.blobs.expand(data))
    return {bytes.fromhex(digest.decode()) for text in texts for digest in _HASH.findall(text)}
