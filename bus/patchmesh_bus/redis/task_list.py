"""An index of all tasks in Redis, for listing them without reading their logs.

Every log entry carries its task's summary and digest, and the index keeps the latest of each. No
process maintains it in the background: each reader first copies the entries after a shared cursor.
"""

from collections.abc import Iterable
from contextlib import aclosing
from functools import partial
from itertools import chain
from typing import TypeVar

import msgspec
from nats.js import JetStreamContext
from nats.js.api import ConsumerConfig, DeliverPolicy

from patchmesh_bus.connections import RedisStore, retry_during_outage
from patchmesh_bus.nats.blobs import Blobs
from patchmesh_bus.nats.replay import replay, starting_after
from patchmesh_bus.nats.streams import LOG, last_sequence
from patchmesh_bus.nats.task_log import TOMBSTONE
from patchmesh_domain.events import ACTIVE, TaskSummary
from patchmesh_domain.spend.digest import Digest
from patchmesh_observability.reports.digests import TaskDigest

T = TypeVar("T")

UNDIGESTED = Digest(unsettled=(("", ""),))  # for a task whose last entry has no digest

# The number in the cursor's key is the layout's version. Changing it makes the next reader rebuild
# the index.
_CURSOR, _ROWS, _BY_AGE, _BY_ID, _ACTIVE, _DIGESTS = _KEYS = [
    f"patchmesh:{{tasks}}:{name}"
    for name in ("cursor-2", "rows", "by-age", "by-id", "active", "digests")
]
_PAGE = 2000

# ARGV is the expected cursor, the new cursor, and then five values for each task: its id, its
# summary ("" if deleted), its creation time, SADD or SREM for the active set, and its digest.
# Nothing is stored unless the cursor is still where the reader found it.
_STORE = """
if (redis.call('GET', KEYS[1]) or '0') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2])
for i = 3, #ARGV, 5 do
  local id = ARGV[i]
  if ARGV[i + 1] == '' then
    redis.call('HDEL', KEYS[2], id)
    redis.call('HDEL', KEYS[6], id)
    redis.call('ZREM', KEYS[3], id)
    redis.call('ZREM', KEYS[4], id)
  else
    redis.call('HSET', KEYS[2], id, ARGV[i + 1])
    redis.call('HSET', KEYS[6], id, ARGV[i + 4])
    redis.call('ZADD', KEYS[3], ARGV[i + 2], id)
    redis.call('ZADD', KEYS[4], 0, id)
  end
  redis.call(ARGV[i + 3], KEYS[5], id)
end
return 1
"""
_AMEND = """
for i = 1, #ARGV, 3 do
  if redis.call('HGET', KEYS[1], ARGV[i]) == ARGV[i + 1] then
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 2])
  end
end
"""


class _Head(msgspec.Struct):
    """The fields of a log entry that the index needs."""

    summary: TaskSummary
    cause: str
    digest: Digest | None = None


class TaskList:
    """Looks up task summaries and digests by age, id or status."""

    def __init__(self, js: JetStreamContext, blobs: Blobs, store: RedisStore) -> None:
        self._js = js
        self._blobs = blobs
        self._store = store

    async def newest(self, limit: int, before: float | None = None) -> list[TaskSummary]:
        """Return up to `limit` tasks that were created before the time `before`, newest first."""
        await self._catch_up()
        top = "+inf" if before is None else f"({before!r}"
        ids = await self._store.do(lambda r: r.zrevrangebyscore(_BY_AGE, top, "-inf", 0, limit))
        return await self._rows(ids)

    async def rows(self, ids: Iterable[str]) -> list[TaskSummary]:
        """Return the summaries of these tasks. Unknown ids are omitted."""
        await self._catch_up()
        return await self._rows(task_id.encode() for task_id in ids)

    async def count_active(self) -> int:
        await self._catch_up()
        return await self._store.do(lambda r: r.scard(_ACTIVE))

    async def active(self) -> list[TaskSummary]:
        await self._catch_up()
        return await self._rows(await self._store.do(lambda r: r.smembers(_ACTIVE)))

    async def starting_with(self, prefix: str, limit: int) -> list[TaskSummary]:
        await self._catch_up()
        low = b"[" + prefix.encode(errors="replace")
        ids = await self._store.do(lambda r: r.zrangebylex(_BY_ID, low, low + b"\xff", 0, limit))
        return await self._rows(ids)

    async def digests(self, since: float) -> list[TaskDigest]:
        """Return the digests of the tasks that were submitted at or after the time `since`."""
        await self._catch_up()
        ids = await self._store.do(lambda r: r.zrangebyscore(_BY_AGE, since, "+inf"))
        digests: list[TaskDigest] = []
        for start in range(0, len(ids), _PAGE):
            digests += await self._read(_DIGESTS, ids[start : start + _PAGE], TaskDigest)
        return digests

    async def amend(self, changes: Iterable[tuple[TaskDigest, TaskDigest]]) -> None:
        """Replace each old digest with its new one, unless the stored one has changed."""
        encode = msgspec.json.encode
        rows = [(old.summary.id.encode(), encode(old), encode(new)) for old, new in changes]
        if rows:
            await self._store.do(lambda r: r.eval(_AMEND, 1, _DIGESTS, *chain(*rows)))

    async def forget(self) -> None:
        """Delete the index, so that the next reader rebuilds it. For a log that was replaced."""
        await self._store.do(lambda r: r.delete(*_KEYS))

    async def _rows(self, ids: Iterable[object]) -> list[TaskSummary]:
        return await self._read(_ROWS, ids, TaskSummary)

    async def _read(self, table: str, ids: Iterable[object], kind: type[T]) -> list[T]:
        keys = [key for key in ids if isinstance(key, bytes)]
        rows = await self._store.do(lambda r: r.hmget(table, keys)) if keys else []
        return [msgspec.json.decode(row, type=kind) for row in rows if row]

    async def _catch_up(self) -> None:
        cursor = await self._cursor()  # first, since the log can only grow meanwhile
        end = await last_sequence(self._js, LOG)
        if cursor > end:  # NATS has lost entries that Redis remembers
            await self.forget()
            cursor = 0
        while cursor < end:
            await retry_during_outage(partial(self._copy, cursor, end))
            cursor = await self._cursor()

    async def _cursor(self) -> int:
        return int(await self._store.do(lambda r: r.get(_CURSOR)) or 0)

    async def _copy(self, cursor: int, end: int) -> None:
        # A new index needs only the last entry of each task.
        policy = DeliverPolicy.LAST_PER_SUBJECT
        latest = ConsumerConfig(deliver_policy=policy, filter_subject="patchmesh.log.*")
        config = starting_after(cursor) if cursor else latest
        start = cursor
        async with aclosing(replay(self._js, LOG, config)) as batches:
            async for messages in batches:
                heads = [await self._blobs.decode(message.data, _Head) for message in messages]
                reached = messages[-1].metadata.sequence.stream
                if not await self._save(cursor, reached, heads):
                    return
                cursor = reached
        if cursor == start:
            await self._save(cursor, end, [])

    async def _save(self, cursor: int, reached: int, heads: list[_Head]) -> bool:
        """Store a batch and advance the cursor. Returns False if another reader has moved it."""
        arguments: list[str | bytes | float] = [cursor, reached]
        for head in {head.summary.id: head for head in heads}.values():
            row = head.summary
            packed = b"" if head.cause == TOMBSTONE else msgspec.json.encode(row)
            verb = "SADD" if row.status in ACTIVE else "SREM"
            digested = msgspec.json.encode(TaskDigest(row, head.digest or UNDIGESTED))
            arguments += (row.id, packed, row.created, verb, digested)
        return bool(await self._store.do(lambda r: r.eval(_STORE, len(_KEYS), *_KEYS, *arguments)))
