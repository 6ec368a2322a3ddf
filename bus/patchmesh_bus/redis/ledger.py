"""One budget across all of a task's workers, and one across all of a day's tasks.

Redis holds an account for each task and each UTC day, with a row for each step: the position in
its journal, what it has spent in all, and what it has reserved. Rows are totals rather than
increments, so a write can be repeated; a write from an older position is ignored, so a worker that
was replaced cannot undo its successor.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.structs import astuple

from patchmesh_bus.connections import RedisStore
from patchmesh_bus.nats.append_log import WriteConflict
from patchmesh_bus.nats.journal import DAY_SECONDS, Journal
from patchmesh_domain.spend.amounts import Amount, BudgetReservation, Cap

if TYPE_CHECKING:
    from redis.commands.core import AsyncScript

_GRANTED, _BUSY, _SPENT, _MISSING, _STALE = range(5)
_TASK, _DAY = 1, 2
_WHOLE, _SUMS = "!whole", "!sums"

# An amount is two numbers: money, and unpriced tokens. A limit is three: its size, and the weights
# with which those two count against it. An account with no limit only records the row.
# Both accounts change in one step, so nobody holds a share of one while waiting for the other.
_SCRIPT = f"""
local step, position = ARGV[1], tonumber(ARGV[2])
local held, least, accounts = unpack(cjson.decode(ARGV[3]))
local function read(key, field)
  local packed = redis.call('HGET', key, field)
  return packed and cmsgpack.unpack(packed) or {{0, 0, 0, 0, -1}}
end
local answer, which = {_GRANTED}, 0
local function object(reason, i) if reason > answer then answer, which = reason, i end end
local function weigh(limit, amounts, at)
  return limit[2] * amounts[at] + limit[3] * amounts[at + 1]
end
local function each_limit(judge)
  for i, account in ipairs(accounts) do
    for _, limit in ipairs(account.limits) do
      local room = limit[1] - weigh(limit, account.spent, 1) - weigh(limit, account.others, 1)
      if weigh(limit, held, 1) > 0 then judge(i, limit, room, weigh(limit, account.others, 3)) end
    end
  end
end
for i, account in ipairs(accounts) do
  local own = read(KEYS[i], step)
  account.stale, account.others = own[5] > position, read(KEYS[i], '{_SUMS}')
  for k = 1, 4 do account.others[k] = account.others[k] - own[k] end
  if account.stale then object({_STALE}, i) end
  if account.limits[1] and redis.call('HEXISTS', KEYS[i], '{_WHOLE}') == 0 then
    object({_MISSING}, i)
  end
end
each_limit(function(i, limit, room)
  if room < math.max(1, weigh(limit, least, 1)) then return object({_SPENT}, i) end
  for k = 1, 2 do
    if limit[1 + k] > 0 then
      held[k] = math.min(held[k], math.floor(room / limit[1 + k]))
      room = room - held[k] * limit[1 + k]
    end
  end
end)
each_limit(function(i, limit, room, reserved)
  if room - reserved < weigh(limit, held, 1) then object({_BUSY}, i) end
end)
if answer ~= {_GRANTED} and accounts[1].limits[1] then held = {{0, 0}} end
for i, account in ipairs(accounts) do
  if not account.stale then
    local row, sums = {{account.spent[1], account.spent[2], held[1], held[2], position}}, {{}}
    for k = 1, 4 do sums[k] = account.others[k] + row[k] end
    redis.call('HSET', KEYS[i], step, cmsgpack.pack(row), '{_SUMS}', cmsgpack.pack(sums))
    redis.call('EXPIRE', KEYS[i], {DAY_SECONDS})
  end
end
return {{answer, which, held[1], held[2]}}
"""
_SEAL = f"""
if redis.call('EXISTS', KEYS[2]) == 1 then redis.call('HSET', KEYS[1], '{_WHOLE}', 1) end
"""

Journals = Awaitable[list[Journal]]
_Limit = tuple[int, int, float]


class DailyBudgetExceeded(Exception):
    """The task's own budget has room for the call, and the day's has not."""


class _Reservation(NamedTuple):
    most: Amount
    least: Amount
    cap: Cap
    daily: int | None

    @property
    def limits(self) -> tuple[list[_Limit], list[_Limit]]:
        """Those of the task's account, and those of the day's."""
        cap = self.cap
        of_task = [(cap.nano_usd, 1, cap.nano_per_token), (cap.unpriced_tokens, 0, 1.0)]
        return of_task, [(self.daily, 1, 0)] if self.daily else []


class Ledger:
    def __init__(
        self,
        store: RedisStore,
        of_task: Callable[[str], Journals],
        of_day: Callable[[int], Journals] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._store = store
        self._of_task = of_task
        self._of_day = of_day
        self._clock = clock
        self._rebuilding_day = asyncio.Lock()

    async def reserve(
        self, journal: Journal, most: Amount, least: Amount, cap: Cap, daily: int | None = None
    ) -> Amount | None:
        """Journal as much of `most` as there is room for; None if that is less than `least`.

        `daily` is the day's budget, in nanodollars.
        """
        while granted := await self._wait_for(journal, _Reservation(most, least, cap, daily)):
            await journal.write(in_flight=granted)
            if daily is None:
                break
            # Had Redis been emptied before that write, a rebuild could have missed the grant.
            if (await self._ask(journal, _Reservation(granted, granted, cap, daily)))[
                0
            ] == _GRANTED:
                break
            await journal.write()
        return granted

    async def settle(self, journal: Journal) -> None:
        """Make the step's rows say what its journal says. No call may be in flight."""
        # A dead worker may have reserved today without living to write that down.
        journal.enter_day(self._today())
        await self._run(journal)

    def _today(self) -> int:
        return int(self._clock() // DAY_SECONDS)

    async def _wait_for(self, journal: Journal, wish: _Reservation) -> Amount | None:
        while True:
            journal.enter_day(self._today())
            answer, account, granted = await self._ask(journal, wish)
            if answer == _GRANTED:
                return granted
            if answer == _SPENT and account == _DAY:
                raise DailyBudgetExceeded
            if answer == _SPENT:
                return None
            await journal.flush()
            await asyncio.sleep(0.05)

    async def _ask(self, journal: Journal, wish: _Reservation) -> tuple[int, int, Amount]:
        while True:
            answer, account, granted = await self._run(journal, wish)
            if answer == _STALE:
                raise WriteConflict
            if answer != _MISSING:
                return answer, account, granted
            if account == _TASK:
                await self._rebuild(
                    _key("task", journal.task), partial(self._of_task, journal.task)
                )
            else:
                await self._rebuild_day(journal.day)

    async def _rebuild_day(self, day: int) -> None:
        assert self._of_day
        key = _key("day", day)
        # All of a process's steps find it missing at once, and it can take many reads.
        async with self._rebuilding_day:
            if not await self._store.do(lambda redis: redis.hexists(key, _WHOLE)):
                await self._rebuild(key, partial(self._of_day, day))

    async def _rebuild(self, key: str, journals: Callable[[], Journals]) -> None:
        # The mark proves that Redis was not emptied again half way through.
        mark = f"{key}:building:{os.urandom(8).hex()}"
        await self._store.do(lambda redis: redis.set(mark, 1, ex=600))
        for journal in await journals():
            await self._run(journal, secondhand=True)
        await self._store.do(lambda redis: redis.eval(_SEAL, 2, key, mark))

    async def _run(
        self, journal: Journal, wish: _Reservation | None = None, *, secondhand: bool = False
    ) -> tuple[int, int, Amount]:
        limits = wish.limits if wish else ([], [])
        spent = {_key("task", journal.task): journal.spend.charged}
        if journal.day:
            spent[_key("day", journal.day)] = Amount(journal.charged_on_day)
        accounts = [
            {"spent": astuple(amount), "limits": own}
            for amount, own in zip(spent.values(), limits, strict=False)
        ]
        most, least = (wish.most, wish.least) if wish else (journal.in_flight, Amount())
        # Half a position back, a copy read from the journal loses to the row of the step's own
        # worker, which may hold a reservation that is not in the journal yet.
        position = journal.seq - 0.5 if secondhand else journal.seq
        amounts = msgspec.json.encode([astuple(most), astuple(least), accounts])
        answer, account, nano_usd, tokens = await self._store.do(
            lambda _: self._script(
                list(spent), [f"{journal.task}/{journal.step}", position, amounts]
            )
        )
        return answer, account, Amount(nano_usd, tokens)

    @cached_property
    def _script(self) -> "AsyncScript":
        return self._store.client.register_script(_SCRIPT)


def _key(kind: str, name: str | int) -> str:
    return f"patchmesh:{{ledger}}:{kind}:{name}"


async def spend_within_budget(
    ledger: Ledger,
    journal: Journal,
    most: Amount,
    cap: Cap,
    daily: int | None,
    spend: Callable[[Amount], Awaitable[BudgetReservation]],
) -> BudgetReservation:
    """Reserve up to `most`, have it spent, and settle. With no room, the allowance is zero."""
    allowance = None
    with suppress(DailyBudgetExceeded):
        allowance = await ledger.reserve(journal, most, Amount(), cap, daily)
    tab = await spend(allowance or Amount())
    if allowance:
        await journal.write(*tab.charges, spent=tab.spend)
        await ledger.settle(journal)
    return tab
