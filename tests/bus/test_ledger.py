import asyncio
import random

import pytest

from patchmesh_bus.nats.append_log import WriteConflict
from patchmesh_bus.redis.ledger import Ledger
from patchmesh_domain.spend.amounts import Amount, Cap, Spend

CAP = Cap(1000, 1000)


@pytest.fixture
def ledger(bus):
    async def journals(task):
        found = [bus.journal(task, name) for name in "abcdef"]
        for journal in found:
            await journal.skip_to_end()
        return found

    return Ledger(bus.store, journals, bus.journals_since)


async def claimed(bus, name):
    journal = bus.journal("t", name)
    await journal.read()
    await journal.claim(1, "w")
    return journal


async def begin(ledger, journal, most, least=1):
    if granted := await ledger.reserve(journal, Amount(most), Amount(least), CAP):
        await journal.write(in_flight=granted)
    return granted and granted.nano_usd


async def end(ledger, journal, cost):
    await journal.write(spent=Spend(billed=Amount(cost)))
    await ledger.settle(journal)


async def test_near_the_cap_less_is_granted_and_then_nothing(bus, ledger):
    a = await claimed(bus, "a")
    assert await begin(ledger, a, 800) == 800
    await end(ledger, a, 700)
    await ledger.settle(a)  # a repeat counts nothing twice
    assert await begin(ledger, a, 800, least=301) is None
    assert await begin(ledger, a, 800, least=300) == 300


async def test_a_reservation_in_the_way_is_waited_for(bus, ledger):
    a, b = await claimed(bus, "a"), await claimed(bus, "b")
    await begin(ledger, a, 800)
    waiting = asyncio.create_task(begin(ledger, b, 800, least=500))
    await end(ledger, a, 400)
    assert await waiting == 600


async def test_an_empty_redis_frees_neither_spending_nor_a_call_in_flight(bus, ledger):
    a, b, c = [await claimed(bus, name) for name in "abc"]
    await begin(ledger, a, 300)
    await end(ledger, a, 300)
    await begin(ledger, b, 600)
    await bus.store.client.flushall()
    assert await begin(ledger, c, 100) == 100
    await end(ledger, c, 0)
    waiting = asyncio.create_task(begin(ledger, c, 700))
    await end(ledger, b, 550)
    assert await waiting == 150


async def test_a_dead_workers_call_counts_in_full_and_it_cannot_undo_that(bus, ledger):
    dead = await claimed(bus, "a")
    await begin(ledger, dead, 600)
    successor = await claimed(bus, "a")
    assert await begin(ledger, successor, 1000) == 400
    await end(ledger, successor, 100)
    await ledger.settle(dead)
    with pytest.raises(WriteConflict):
        await begin(ledger, dead, 1)
    assert await begin(ledger, await claimed(bus, "b"), 1000) == 300


async def test_money_and_unpriced_tokens_are_capped_apart(bus, ledger):
    a = await claimed(bus, "a")
    await a.write(spent=Spend(billed=Amount(0, 1000)))
    assert await ledger.reserve(a, Amount(0, 10), Amount(0, 1), CAP) is None
    assert await ledger.reserve(a, Amount(10), Amount(1), CAP) == Amount(10)


async def test_under_a_quota_tokens_count_against_the_money_too(bus, ledger):
    a, cap = await claimed(bus, "a"), Cap(1000, 1000, nano_per_token=2.5)
    await a.write(spent=Spend(billed=Amount(500, 100)))
    assert await ledger.reserve(a, Amount(0, 900), Amount(0, 101), cap) is None
    assert await ledger.reserve(a, Amount(0, 900), Amount(0, 1), cap) == Amount(0, 100)
    assert await ledger.reserve(a, Amount(900), Amount(1), cap) == Amount(250)
    assert await ledger.reserve(a, Amount(200, 900), Amount(), cap) == Amount(200, 20)


@pytest.mark.parametrize("seed", range(5))
async def test_workers_that_race_and_die_never_pass_the_cap(bus, ledger, seed):
    chance, billed = random.Random(seed), []

    async def work(name):
        journal = await claimed(bus, name)
        while granted := await begin(ledger, journal, chance.randint(10, 200), least=10):
            billed.append(cost := chance.randint(0, granted))
            if chance.random() < 0.2:
                journal = await claimed(bus, name)
            else:
                await end(ledger, journal, cost)
        return journal.spend.charged.nano_usd

    charged = sum(await asyncio.gather(*map(work, "abcdef")))
    assert sum(billed) <= charged <= CAP.nano_usd
    assert charged > CAP.nano_usd - 10
