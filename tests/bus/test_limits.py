import asyncio
import random
import time
from contextlib import suppress

import pytest

from patchmesh_bus.nats.journal import DAY_SECONDS
from patchmesh_bus.redis.ledger import DailyBudgetExceeded, Ledger
from patchmesh_bus.redis.throttle import Throttle
from patchmesh_domain.settings.schema import ProviderLimits
from patchmesh_domain.spend.amounts import Amount, Cap, Spend
from tests.support import stop

DAILY = 1000
ONE = ProviderLimits(concurrency=1)


class Books:
    """A ledger whose day the test chooses, and tasks of one step each."""

    def __init__(self, bus):
        self.bus = bus
        self.now = time.time()
        self.ledger = Ledger(bus.store, self.of_task, bus.journals_since, lambda: self.now)

    async def of_task(self, task):
        journal = self.bus.journal(task, "step.1")
        await journal.skip_to_end()
        return [journal]

    async def claim(self, task):
        (journal,) = await self.of_task(task)
        await journal.claim(1, "w")
        return journal

    async def begin(self, journal, most, least=1, cap=10**6, daily=DAILY):
        granted = await self.ledger.reserve(journal, Amount(most), Amount(least), Cap(cap), daily)
        return granted and granted.nano_usd

    async def end(self, journal, cost):
        await journal.write(spent=Spend(billed=Amount(cost)))
        await self.ledger.settle(journal)


@pytest.fixture
def books(bus):
    return Books(bus)


async def test_tasks_share_the_day_and_the_next_day_starts_afresh(books):
    a, b = await books.claim("a"), await books.claim("b")
    await books.begin(a, 700, daily=None)
    await books.end(a, 700)
    assert await books.begin(b, 800) == 300
    await books.end(b, 300)
    with pytest.raises(DailyBudgetExceeded):
        await books.begin(a, 1)
    assert await books.begin(a, 1, cap=700) is None
    books.now += DAY_SECONDS
    assert await books.begin(await books.claim("a"), 2000) == DAILY


async def test_a_grant_that_an_emptied_redis_lost_before_it_was_journalled_is_not_used(bus, books):
    a, b = await books.claim("a"), await books.claim("b")
    write = a.write

    async def late_write(**fields):
        a.write = write
        await bus.store.client.flushall()
        await books.end(b, await books.begin(b, 600))
        await write(**fields)

    a.write = late_write
    assert await books.begin(a, 900) == 400


async def test_a_grant_that_its_worker_never_journalled_is_freed_by_the_successor(books):
    async def die(**_):
        raise SystemError

    dead = await books.claim("a")
    dead.write = die
    with pytest.raises(SystemError):
        await books.begin(dead, DAILY)
    await books.ledger.settle(await books.claim("a"))
    async with asyncio.timeout(30):
        assert await books.begin(await books.claim("b"), DAILY) == DAILY


@pytest.mark.parametrize("seed", range(5))
async def test_tasks_that_race_die_and_lose_redis_never_pass_the_days_budget(bus, books, seed):
    chance, billed = random.Random(seed), []

    async def work(task):
        journal = await books.claim(task)
        with suppress(DailyBudgetExceeded):
            while True:
                granted = await books.begin(journal, chance.randint(10, 200), least=10)
                billed.append(cost := chance.randint(0, granted))
                if chance.random() < 0.2:
                    await bus.store.client.flushall()
                if chance.random() < 0.2:
                    journal = await books.claim(task)
                else:
                    await books.end(journal, cost)
        return journal.spend.charged.nano_usd

    charged = sum(await asyncio.gather(*map(work, "abcdef")))
    assert sum(billed) <= charged <= DAILY
    assert charged > DAILY - 10


async def queue_up(throttle, limits, action):
    """Returns once the call has been told to wait."""
    told = asyncio.Event()

    async def tell():
        told.set()

    async def call():
        async with throttle.turn("anthropic", limits, tell):
            action()

    task = asyncio.create_task(call())
    await told.wait()
    return task


async def test_calls_go_in_order_past_one_that_gave_up_and_other_providers_go_on(bus):
    throttle, order = Throttle(bus.store, lease=600), []
    async with throttle.turn("anthropic", ONE, pytest.fail):
        calls = [await queue_up(throttle, ONE, lambda n=n: order.append(n)) for n in range(5)]
        await stop(calls.pop(1))
        async with throttle.turn("openai", ONE, pytest.fail):
            assert order == []
    await asyncio.gather(*calls)
    assert order == [0, 2, 3, 4]


async def test_a_slot_that_is_not_renewed_comes_free(bus):
    async def ignore():
        pass

    before = asyncio.all_tasks()
    async with Throttle(bus.store, lease=0.3).turn("anthropic", ONE, pytest.fail):
        (keeper,) = [t for t in asyncio.all_tasks() - before if "keep" in t.get_coro().__name__]
        await stop(keeper)
        async with asyncio.timeout(30), bus.throttle.turn("anthropic", ONE, ignore):
            pass


async def test_no_minute_has_more_requests_than_the_rate(bus):
    throttle, limits = Throttle(bus.store, 600, minute=0.3), ProviderLimits(requests_per_minute=2)
    started, times = time.time(), []

    async def ignore():
        pass

    async def call():
        async with throttle.turn("anthropic", limits, ignore) as turn:
            await turn.send()
            times.append(time.time() - started)

    await asyncio.gather(*(call() for _ in range(5)))
    assert all(at >= 0.3 * (number // 2) for number, at in enumerate(times))
