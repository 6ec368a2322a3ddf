"""Room in the queue, and in a caller's budget, for a task that is about to run.

A task that runs holds its whole budget, and one that has stopped counts at what it spent. Redis
keeps the ids of each owner's tasks that may count, and the claims of the orders that are on their
way to the log.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import msgspec
from redis.asyncio import Redis
from redis.exceptions import LockError

from patchmesh_bus.bus import Bus
from patchmesh_bus.nats.journal import DAY_SECONDS
from patchmesh_domain.events import ACTIVE, TaskSummary
from patchmesh_domain.settings.callers import Caller, Forbidden, OrchestratorTimeout, TryLater
from patchmesh_domain.settings.resolution import resolve
from patchmesh_domain.settings.schema import OperatorSettings, ProjectSettings
from patchmesh_domain.spend.amounts import NANO, Amount, Quota

_WHOLE = "!whole"
_LOCK_SECONDS = 60
_LEAST = NANO // 100


class QuotaRequest(NamedTuple):
    """What an order asks for."""

    task: str
    budget: float | None  # None: `own_budget`, or less if no more is left
    token_cap: int | None = None
    own_budget: float | None = None  # None: the operator's default


class _Claim(msgspec.Struct):
    task: str
    nano_usd: int
    at: float


class _Usage(NamedTuple):
    rows: dict[str, TaskSummary]
    claims: list[_Claim]


class Quotas:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._do = bus.store.do
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def claim(
        self, caller: Caller, wish: QuotaRequest, operator: OperatorSettings
    ) -> AsyncIterator[Quota]:
        """Hold the room while the order is sent."""
        tasks, claims, name = *_keys(caller), os.urandom(8).hex()
        async with self._turn(caller):
            quota = await self._weigh(caller, wish, operator)
            nano_usd = round((quota.limit_usd or 0) * NANO)
            claim = msgspec.json.encode(_Claim(wish.task, nano_usd, time.time()))
            await self._together(("SADD", tasks, wish.task), ("HSET", claims, name, claim))
        try:
            yield quota
        except (OrchestratorTimeout, asyncio.CancelledError):
            raise  # it may yet be logged, so the claim stays
        except Exception:
            await self._do(lambda r: r.hdel(claims, name))
            raise
        await self._do(lambda r: r.hdel(claims, name))

    async def spent(self, caller: Caller, operator: OperatorSettings) -> float:
        """Dollars that count against today's budget."""
        async with self._turn(caller):
            rows = (await self._books(caller)).rows.values()
        usual = _DefaultCaps.of(operator)
        return sum([await self._used(row, usual) for row in rows]) / NANO

    @asynccontextmanager
    async def _turn(self, caller: Caller) -> AsyncIterator[None]:
        lock = self._bus.store.client.lock(f"lock:{_keys(caller)[0]}", _LOCK_SECONDS, sleep=0.005)
        async with self._turns.setdefault(caller.name, asyncio.Lock()):
            if not await self._do(lambda _: lock.acquire(blocking_timeout=5)):
                raise TryLater("another request of yours is being handled; try later")
            try:
                yield
            finally:
                with suppress(LockError):  # Redis was emptied
                    await lock.release()

    async def _weigh(self, caller: Caller, wish: QuotaRequest, operator: OperatorSettings) -> Quota:
        limits, (tasks, _) = operator.api, _keys(caller)
        known, whole = await self._together(("SCARD", tasks), ("SISMEMBER", tasks, _WHOLE))
        has_room = await self._bus.tasks.count_active() < limits.max_active
        if caller.budget is None and whole and known <= limits.max_active_per_owner and has_room:
            return Quota()
        books = await self._books(caller)
        books.rows.update({row.id: row for row in await self._bus.tasks.rows([wish.task])})
        active = {row.id for row in books.rows.values() if row.status in ACTIVE}
        active |= {claim.task for claim in books.claims}
        if wish.task not in active:
            if not has_room:
                raise TryLater("the queue is full; try later")
            if len(active) >= limits.max_active_per_owner:
                raise TryLater(f"you have {len(active):,} tasks queued or running; try later")
        if caller.budget is None:
            return Quota()
        return await self._afford(caller.budget, wish, books, _DefaultCaps.of(operator))

    async def _afford(
        self, budget: float, wish: QuotaRequest, books: _Usage, usual: "_DefaultCaps"
    ) -> Quota:
        own = books.rows.pop(wish.task, None)
        used = {row.id: await self._used(row, usual) for row in books.rows.values()}
        held = {row.id: usual.cap(row) for row in books.rows.values() if row.status in ACTIVE}
        for claim in books.claims:
            if claim.task != wish.task:
                held[claim.task] = max(held.get(claim.task, 0), claim.nano_usd)
            elif own and claim.at > time.time() - _LOCK_SECONDS:
                raise TryLater(f"another order for task {wish.task} is on its way; try later")
        left = round(budget * NANO) - sum(used.values())
        wanted = round(wish.own_budget * NANO) if wish.own_budget else usual.nano_usd
        cap = round(wish.budget * NANO) if wish.budget else min(wanted, left)
        if own and own.status in ACTIVE:
            had = usual.cap(own)
            if wish.budget and cap < had:  # a call in flight may have reserved up to the old one
                raise Forbidden("a running task's budget cannot be lowered; cancel it first")
            cap = cap if wish.budget else had
        if cap > left or (not wish.budget and cap < min(wanted, _LEAST)):
            raise Forbidden(
                f"your budget of ${budget:g} a day has ${max(left, 0) / NANO:.2f} left for this "
                "task; it starts anew at 00:00 UTC"
            )
        if cap > left - sum(max(0, hold - used.get(task, 0)) for task, hold in held.items()):
            raise TryLater(
                f"your running tasks hold the rest of your budget of ${budget:g} a day; try "
                "later, or give tasks smaller budgets"
            )
        tokens = max(1, cap * usual.tokens // usual.nano_usd)
        if wish.token_cap and wish.token_cap > tokens:
            raise Forbidden(f"a budget of ${cap / NANO:g} allows a token cap of {tokens:,} at most")
        return Quota(cap / NANO, usual.nano_usd / usual.tokens)

    async def _used(self, row: TaskSummary, usual: "_DefaultCaps") -> int:
        amount = row.spend.charged
        for step in () if row.status in ACTIVE else row.unsettled:
            journal = self._bus.journal(row.id, step)
            await journal.skip_to_end()
            amount += journal.spend.charged + journal.in_flight
        return usual.worth(amount)

    async def _books(self, caller: Caller) -> _Usage:
        """Claims are read first: one that is gone by then is in the task list."""
        (tasks, claims), now = _keys(caller), time.time()
        stored, members = await self._together(("HGETALL", claims), ("SMEMBERS", tasks))
        found = {name: msgspec.json.decode(claim, type=_Claim) for name, claim in stored.items()}
        ids = {member.decode() for member in members}
        if _WHOLE in ids:
            rows = await self._bus.tasks.rows(ids)
        else:
            rows = [row for row in await self._bus.tasks.newest(10**9) if row.owner == caller.name]
        today = now - now % DAY_SECONDS if caller.budget else now
        counted = {row.id: row for row in rows if row.status in ACTIVE or row.updated >= today}
        live = {name: claim for name, claim in found.items() if claim.at > now - DAY_SECONDS}
        keep = {_WHOLE, *counted, *(claim.task for claim in live.values())}
        changes = [
            ("SADD", tasks, *(keep - ids)),
            ("SREM", tasks, *(ids - keep)),
            ("HDEL", claims, *(found.keys() - live.keys())),
        ]
        await self._together(*(change for change in changes if change[2:]))
        return _Usage(counted, list(live.values()))

    async def _together(self, *commands: tuple[str | bytes, ...]) -> list[Any]:
        async def run(redis: Redis) -> list[Any]:
            batch = redis.pipeline()
            for command in commands:
                batch.execute_command(*command)
            return await batch.execute()

        return await self._do(run)


class _DefaultCaps(NamedTuple):
    """A task's default caps. Their ratio says what the tokens of a model with no price count as."""

    nano_usd: int
    tokens: int

    @classmethod
    def of(cls, operator: OperatorSettings) -> "_DefaultCaps":
        cap = resolve(ProjectSettings(), ProjectSettings(), operator).cap()
        return cls(max(1, cap.nano_usd), cap.unpriced_tokens)

    def cap(self, row: TaskSummary | None) -> int:
        return round(row.budget * NANO) if row and row.budget else self.nano_usd

    def worth(self, amount: Amount) -> int:
        return amount.nano_usd + amount.unpriced_tokens * self.nano_usd // self.tokens


def _keys(caller: Caller) -> tuple[str, str]:
    prefix = "patchmesh:{callers}"
    return f"{prefix}:tasks:{caller.name}", f"{prefix}:claims:{caller.name}"
