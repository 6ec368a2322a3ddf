"""One owner's many messages do not keep another's waiting."""

import asyncio

from patchmesh_bus.bus import open_bus
from patchmesh_bus.nats.queues import SHORT
from patchmesh_domain.events import Signal, Submitted
from patchmesh_domain.task.request import TaskRequest
from patchmesh_domain.task.steps import Prepare, Step
from tests.support import HAPPY, depth, stop, until

REQUEST = TaskRequest("x", "/")


def step(owner, number):
    job = Prepare(REQUEST, None, None)
    return Step(f"{owner}{number}", "s", "coder", 1, job, owner, "", 0, 0)


async def taken(bus, queue, kind, count, slots=1):
    """The first messages that a worker takes. It keeps the last ones that it has room for."""
    seen, enough = [], asyncio.Event()

    async def handle(message):
        seen.append(await bus.blobs.decode(message.data, kind))
        if len(seen) == count:
            enough.set()
        if len(seen) > count - slots:
            await asyncio.Event().wait()

    serving = asyncio.create_task(queue.serve(handle, slots))
    await enough.wait()
    await stop(serving)
    return seen


async def test_a_thousand_steps_do_not_starve_one_whoever_queued_them(bus, servers):
    async with open_bus(servers.nats_url, servers.redis_url) as other:
        both = (bus, other)
        await asyncio.gather(*(both[n % 2].enqueue(step("many", n)) for n in range(1000)))
        await other.enqueue(step("one.*", 0))
        for number in range(10):
            await bus.enqueue(step("some", number))
    await bus.store.client.flushall()
    assert await depth(bus.work("coder")) == (await bus.depths())["coder"] == 1011
    owners = [step.owner for step in await taken(bus, bus.work("coder"), Step, 30)]
    assert "one.*" in owners[: SHORT + 1 + 3]
    assert owners.count("some") == 10


async def test_nor_do_one_owners_submissions_in_the_inbox(bus):
    for number, owner in enumerate(["many"] * 100 + ["one"]):
        await bus.signal(f"t{number}", Submitted(REQUEST), owner)
    assert (await bus.depths())["orchestrator"] == 101
    assert "one" in [signal.owner for signal in await taken(bus, bus.inbox, Signal, SHORT + 2)]


async def test_one_owner_alone_fills_every_slot_with_each_step_once_and_in_order(bus):
    for number in [*range(40), *range(40)]:
        await bus.enqueue(step("only", number))
    steps = await taken(bus, bus.work("coder"), Step, 40, slots=40)
    assert [step.task for step in steps] == [f"only{number}" for number in range(40)]
    assert await depth(bus.work("coder")) == 40


async def test_the_sweep_reads_no_task_whose_steps_are_queued_or_held(team, monkeypatch):
    await stop(team.worker)
    for _ in range(SHORT + 2):
        await team.submit(HAPPY)

    async def all_queued():
        return await team.bus.depths() == {"executor": SHORT + 2}

    await until(all_queued)
    await team.orchestrator.sweep()
    monkeypatch.delattr(type(team.bus.log), "load")
    await team.orchestrator.sweep()
    assert await depth(team.bus.work("executor")) == SHORT + 2
