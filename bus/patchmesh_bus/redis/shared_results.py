"""Results that one process computes while others wait, and that are then reused for a time.

Each key holds a claim, a result, or a note that the last computation gave nothing to reuse. A claim
expires unless its holder renews it, so a waiter takes over from a process that has died. If Redis
loses a key, the result is only computed again.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from patchmesh_bus.connections import RedisStore, ServerUnavailable

_CLAIM, _RESULT, _NO_RESULT = b"claim:", b"result:", b"no result"
_POLL_SECONDS = 0.1
_NO_RESULT_SECONDS = 20 * _POLL_SECONDS  # long enough for every waiter to see it
_RELEASE_SECONDS = 1

# Sets the key if it is absent or has the value ARGV[1], and returns its value. An empty new value
# deletes the key.
_REPLACE = """
local value = redis.call('GET', KEYS[1])
if value and value ~= ARGV[1] then return value end
if ARGV[2] == '' then redis.call('DEL', KEYS[1])
else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return ARGV[2]
"""


@dataclass
class SharedResult:
    """A key's result. If `value` is None, the caller computes it, and sets it to share it."""

    value: bytes | None = None


class SharedResults:
    """The mesh's reusable results, by key."""

    def __init__(self, store: RedisStore, lease: float) -> None:
        self._store = store
        self._lease = lease

    @asynccontextmanager
    async def obtain(
        self, key: str, keep_seconds: float, waiting: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[SharedResult]:
        """Yield the key's result, or an empty one once it is the caller's turn to compute it.

        `waiting` is called repeatedly while another caller computes. If that caller is cancelled or
        dies, one waiter takes over. If it fails or shares nothing, all waiters compute at once:
        they are likely to fail too, and would otherwise do so one after another.
        """
        claim = _CLAIM + os.urandom(8).hex().encode()
        after_claim = b""
        found = claim
        try:
            while (found := await self._replace(key, claim, claim, self._lease)) != claim:
                if not found.startswith(_CLAIM):
                    break
                await waiting()
                await asyncio.sleep(_POLL_SECONDS)
            if found.startswith(_RESULT):
                yield SharedResult(found.removeprefix(_RESULT))
                return
            async with self._renewing(key, claim):
                yield (result := SharedResult())
            if result.value is None:
                after_claim = _NO_RESULT
            else:
                with suppress(ServerUnavailable):
                    await self.put(key, result.value, keep_seconds)
        except Exception:
            after_claim = _NO_RESULT if found == claim else b""
            raise
        finally:
            if not found.startswith(_RESULT):
                await self._release(key, claim, after_claim)

    @asynccontextmanager
    async def exclusively(
        self, key: str, waiting: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[None]:
        """Hold a claim on a key that never has a result, so that callers run one at a time."""
        claim = _CLAIM + os.urandom(8).hex().encode()
        try:
            while await self._replace(key, claim, claim, self._lease) != claim:
                await waiting()
                await asyncio.sleep(_POLL_SECONDS)
            async with self._renewing(key, claim):
                yield
        finally:
            await self._release(key, claim, b"")

    async def get(self, key: str) -> bytes | None:
        """Return the key's result, if it has one."""
        found = await self._store.do(lambda redis: redis.get(_name(key)))
        if isinstance(found, bytes) and found.startswith(_RESULT):
            return found.removeprefix(_RESULT)
        return None

    async def put(self, key: str, value: bytes, keep_seconds: float) -> None:
        """Store a result, in place of whatever the key holds."""
        expiry = round(keep_seconds * 1000)
        await self._store.do(lambda redis: redis.set(_name(key), _RESULT + value, px=expiry))

    async def forget(self, key: str, value: bytes | None = None) -> None:
        """Delete the key or, if `value` is given, only that result."""
        if value is None:
            await self._store.do(lambda redis: redis.delete(_name(key)))
        else:
            await self._replace(key, _RESULT + value, b"", 0)

    @asynccontextmanager
    async def _renewing(self, key: str, claim: bytes) -> AsyncIterator[None]:
        async def renew() -> None:
            while True:
                await asyncio.sleep(self._lease / 4)
                with suppress(ServerUnavailable):
                    await self._replace(key, claim, claim, self._lease)

        renewal = asyncio.create_task(renew())
        try:
            yield
        finally:
            renewal.cancel()
            await asyncio.gather(renewal, return_exceptions=True)

    async def _release(self, key: str, claim: bytes, afterwards: bytes) -> None:
        with suppress(TimeoutError, ServerUnavailable):  # the claim also expires
            async with asyncio.timeout(_RELEASE_SECONDS):
                await self._replace(key, claim, afterwards, _NO_RESULT_SECONDS)

    async def _replace(self, key: str, old: bytes, new: bytes, seconds: float) -> bytes:
        arguments = (_name(key), old, new, round(seconds * 1000))
        value: bytes = await self._store.do(lambda redis: redis.eval(_REPLACE, 1, *arguments))
        return value


def _name(key: str) -> str:
    return f"patchmesh:shared:{key}"
