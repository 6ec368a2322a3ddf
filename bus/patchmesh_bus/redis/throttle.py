"""Limits on a provider's concurrent calls and request rate, shared by all workers.

Calls are admitted in the order in which they arrive.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from patchmesh_bus.connections import RedisStore, ServerUnavailable
from patchmesh_domain.settings.schema import ProviderLimits

Action = Callable[[], Awaitable[None]]

_SETS = ("line", "alive", "running", "counted")
_LEAVING_SECONDS = 2

# Each call has a random ticket, which appears in four sorted sets:
#   line     waiting calls, by arrival time
#   alive    waiting and running calls, by the time at which their lease expires
#   running  admitted calls, which count against the concurrency limit
#   counted  the last minute's requests, which count against the rate limit
# The verbs are "ask" (join the line or poll it), "count" (renew the lease and restart the request's
# minute), "renew" (only the lease) and "leave". The script returns the position in the line, or 0
# once admitted. It uses Redis's clock, since the workers' clocks may differ.
_SCRIPT = """
local line, alive, running, counted = unpack(KEYS)
local verb, ticket = ARGV[1], ARGV[2]
local concurrency, rate, lease, minute = unpack(cjson.decode(ARGV[3]))
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local function drop(name)
  for _, set in ipairs({line, alive, running}) do redis.call('ZREM', set, name) end
end
local function available(set, limit)
  return limit == 0 and math.huge or limit - redis.call('ZCARD', set)
end
if verb == 'leave' then drop(ticket) return 0 end
redis.call('ZADD', alive, now + lease * 1e6, ticket)
for _, dead in ipairs(redis.call('ZRANGEBYSCORE', alive, 0, now)) do drop(dead) end
redis.call('ZREMRANGEBYSCORE', counted, 0, now - minute * 1e6)
if verb == 'ask' and not redis.call('ZSCORE', running, ticket) then
  redis.call('ZADD', line, 'NX', now, ticket)
  local free = math.min(available(running, concurrency), available(counted, rate))
  local place = redis.call('ZRANK', line, ticket) + 1
  if place > free then return place end
  redis.call('ZREM', line, ticket)
end
redis.call('ZADD', running, now, ticket)
if verb ~= 'renew' and rate > 0 then redis.call('ZADD', counted, now, ticket) end
return 0
"""


class ThrottleSlot:
    """One call's place in the queue for a provider, and then its permission to run."""

    def __init__(self, run: Callable[[str], Awaitable[int]], limits: ProviderLimits) -> None:
        self._run = run
        self._limits = limits
        self._sent = False

    async def send(self) -> None:
        """Record that the request is being sent now, which is when its rate window starts."""
        self._sent = True
        if self._limits.requests_per_minute:
            await self._run("count")

    async def wait(self, on_wait: Action, longest_pause: float) -> None:
        """Poll until the call is admitted. `on_wait` is called once if it has to wait."""
        if place := await self._run("ask"):
            await on_wait()
        while place:
            await asyncio.sleep(min(0.025 * place, longest_pause))
            place = await self._run("ask")

    async def keep(self, pause: float) -> None:
        """Renew the lease until cancelled. An unsent request also stays in the rate count."""
        while True:
            await asyncio.sleep(pause)
            with suppress(ServerUnavailable):
                await self._run("renew" if self._sent else "count")


class Throttle:
    """Admits model calls within each provider's limits."""

    def __init__(self, store: RedisStore, lease: float, minute: float = 60) -> None:
        self._store = store
        self._lease = lease
        self._minute = minute

    @asynccontextmanager
    async def turn(
        self, provider: str, limits: ProviderLimits, on_wait: Action
    ) -> AsyncIterator[ThrottleSlot]:
        """Wait for a slot, and hold it during the block. If not renewed, it expires."""
        keys = [f"patchmesh:throttle:{{{provider}}}:{name}" for name in _SETS]
        ticket = os.urandom(8).hex()
        concurrency, rate = limits.concurrency or 0, limits.requests_per_minute or 0
        settings = str([concurrency, rate, self._lease, self._minute])

        async def run(verb: str) -> int:
            arguments = (*keys, verb, ticket, settings)
            return int(await self._store.do(lambda r: r.eval(_SCRIPT, len(keys), *arguments)))

        slot = ThrottleSlot(run, limits)
        if limits == ProviderLimits():
            yield slot
            return
        renewal = None
        try:
            await slot.wait(on_wait, self._lease / 16)
            # Not in a TaskGroup, which would wrap the caller's errors.
            renewal = asyncio.create_task(slot.keep(self._lease / 5))
            yield slot
        finally:
            if renewal:
                renewal.cancel()
                await asyncio.wait([renewal])
            with suppress(ServerUnavailable, TimeoutError):
                async with asyncio.timeout(_LEAVING_SECONDS):
                    await run("leave")
