"""A provider's concurrency and rate, across all workers. Calls go in the order that they came."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from patchmesh_bus.connections import RedisStore, ServerUnavailable
from patchmesh_domain.settings.schema import ProviderLimits

Action = Callable[[], Awaitable[None]]

_SETS = ("line", "alive", "running", "counted")
_LEAVING_SECONDS = 2

# Times are Redis's, since the workers' clocks may differ. The answer is a place in line, or 0.
_SCRIPT = """
local line, alive, running, counted = unpack(KEYS)
local verb, ticket = ARGV[1], ARGV[2]
local concurrency, rate, lease, minute = unpack(cjson.decode(ARGV[3]))
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local function drop(name)
  for _, set in ipairs({line, alive, running}) do redis.call('ZREM', set, name) end
end
local function room(set, limit)
  return limit == 0 and math.huge or limit - redis.call('ZCARD', set)
end
if verb == 'leave' then drop(ticket) return 0 end
redis.call('ZADD', alive, now + lease * 1e6, ticket)
for _, dead in ipairs(redis.call('ZRANGEBYSCORE', alive, 0, now)) do drop(dead) end
redis.call('ZREMRANGEBYSCORE', counted, 0, now - minute * 1e6)
if verb == 'ask' and not redis.call('ZSCORE', running, ticket) then
  redis.call('ZADD', line, 'NX', now, ticket)
  local free = math.min(room(running, concurrency), room(counted, rate))
  local place = redis.call('ZRANK', line, ticket) + 1
  if place > free then return place end
  redis.call('ZREM', line, ticket)
end
redis.call('ZADD', running, now, ticket)
if verb ~= 'renew' and rate > 0 then redis.call('ZADD', counted, now, ticket) end
return 0
"""


class ThrottleSlot:
    """One call's place in the line, and then its slot."""

    def __init__(self, run: Callable[[str], Awaitable[int]], limits: ProviderLimits) -> None:
        self._run = run
        self._limits = limits
        self._sent = False

    async def send(self) -> None:
        """The request goes out now, so its minute starts now, however long it took to get ready."""
        self._sent = True
        if self._limits.requests_per_minute:
            await self._run("count")

    async def wait(self, on_wait: Action, longest_pause: float) -> None:
        if place := await self._run("ask"):
            await on_wait()
        while place:
            await asyncio.sleep(min(0.025 * place, longest_pause))
            place = await self._run("ask")

    async def keep(self, pause: float) -> None:
        while True:
            await asyncio.sleep(pause)
            with suppress(ServerUnavailable):
                await self._run("renew" if self._sent else "count")


class Throttle:
    def __init__(self, store: RedisStore, lease: float, minute: float = 60) -> None:
        self._store = store
        self._lease = lease
        self._minute = minute

    @asynccontextmanager
    async def turn(
        self, provider: str, limits: ProviderLimits, on_wait: Action
    ) -> AsyncIterator[ThrottleSlot]:
        """Hold a slot. One that is not renewed comes free after a lease."""
        keys = [f"patchmesh:throttle:{{{provider}}}:{name}" for name in _SETS]
        ticket = os.urandom(8).hex()
        terms = [
            limits.concurrency or 0,
            limits.requests_per_minute or 0,
            self._lease,
            self._minute,
        ]

        async def run(verb: str) -> int:
            arguments = (*keys, verb, ticket, str(terms))
            return int(await self._store.do(lambda r: r.eval(_SCRIPT, len(keys), *arguments)))

        turn = ThrottleSlot(run, limits)
        if limits == ProviderLimits():
            yield turn
            return
        keeper = None
        try:
            await turn.wait(on_wait, self._lease / 16)
            # Not in a TaskGroup, which would wrap the caller's errors.
            keeper = asyncio.create_task(turn.keep(self._lease / 5))
            yield turn
        finally:
            if keeper:
                keeper.cancel()
                await asyncio.wait([keeper])
            with suppress(ServerUnavailable, TimeoutError):
                async with asyncio.timeout(_LEAVING_SECONDS):
                    await run("leave")
