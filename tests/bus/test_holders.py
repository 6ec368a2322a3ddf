"""Work moves when its process is dead or silent, and only then."""

import asyncio

import nats

from patchmesh_bus.bus import open_bus
from patchmesh_domain.agent.search import SearchQuery, SearchResult
from patchmesh_domain.spend.amounts import Amount, BudgetReservation
from tests.bus.test_queues import step, subscribed
from tests.support import depth, stop, until


async def test_a_step_that_is_delivered_again_stays_with_its_live_worker(servers, caplog):
    caplog.set_level("INFO", "patchmesh.queue")
    urls, seen = (servers.nats_url, servers.redis_url), asyncio.Queue()

    async def handle(message):
        seen.put_nowait(message)
        await asyncio.Event().wait()

    async with open_bus(*urls, lease=600) as one, open_bus(*urls, lease=600) as other:
        await one.enqueue(step())
        first = asyncio.create_task(one.work("coder").serve(handle, 1))
        message = await seen.get()
        await subscribed(one.client)
        second = asyncio.create_task(other.work("coder").serve(handle, 1))
        await one.client.publish(message.reply, b"-NAK")  # as a restarted server has it
        await until(lambda: "is with another worker" in caplog.text or not seen.empty())
        assert seen.empty()
        assert await depth(one.work("coder")) == 1

        # The test would end long before the lease, so nothing waits for a worker that is gone.
        await one.client.close()
        await other.client.publish(message.reply, b"-NAK")
        await seen.get()
        await asyncio.gather(stop(first), stop(second))


async def test_a_worker_that_is_connected_but_silent_loses_its_step(bus, servers):
    paused, seen = await nats.connect(servers.nats_url), asyncio.Queue()
    questions = await paused.subscribe("patchmesh.holder.work.coder.t.s.1")
    await subscribed(paused)
    await bus.enqueue(step())
    serving = asyncio.create_task(bus.work("coder").serve(seen.put, 1))
    await seen.get()
    await questions.next_msg(60)
    await stop(serving)
    await paused.close()


async def test_a_search_outlives_its_indexer_and_is_not_paid_twice(bus, servers, monkeypatch):
    monkeypatch.setattr("patchmesh_bus.nats.search._ANSWER_SECONDS", 600)
    asked = asyncio.Queue()

    async def die(query):
        asked.put_nowait(query.allowance)
        await asyncio.Event().wait()

    async def answer(query):
        asked.put_nowait(query.allowance)
        return SearchResult((), BudgetReservation(), "from the second")

    async with open_bus(servers.nats_url, servers.redis_url) as doomed:
        first = asyncio.create_task(doomed.searches.serve(die))
        await subscribed(doomed.client)
        query = SearchQuery("t", "/", "base", None, (), "text", 1, Amount(70))
        asking = asyncio.create_task(bus.searches.ask(query, 600))
        assert await asked.get() == Amount(70)
        second = asyncio.create_task(bus.searches.serve(answer))
        await subscribed(bus.client)
        await stop(first)
    assert await asking == SearchResult(
        (), BudgetReservation(unconfirmed=Amount(70)), "from the second"
    )
    assert await asked.get() == Amount()
    await stop(second)
