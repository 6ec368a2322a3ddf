import asyncio

from patchmesh_bus.nats.append_log import WriteConflict
from patchmesh_domain.task.request import TaskRequest
from patchmesh_domain.task.steps import Prepare, Step
from tests.support import depth, stop, until


def step(name="s", attempt=1):
    return Step(
        "t", name, "coder", attempt, Prepare(TaskRequest("x", "/"), None, None), "me", "", 0, 0
    )


async def subscribed(client):
    """The client's own `flush` can overtake what it has buffered."""
    await asyncio.sleep(0)
    await client.jetstream().account_info()


async def emptied(queue):
    async def empty():
        return await depth(queue) == 0

    await until(empty)


async def test_a_step_is_queued_once_while_open_and_again_straight_after(bus):
    queue, seen, release = bus.work("coder"), asyncio.Queue(), asyncio.Event()

    async def handle(message):
        seen.put_nowait(message)
        await release.wait()

    await bus.enqueue(step())
    await bus.enqueue(step())
    serving = asyncio.create_task(queue.serve(handle, 5))
    await seen.get()
    await bus.enqueue(step())
    assert await depth(queue) == 1
    release.set()
    await emptied(queue)
    await bus.enqueue(step())
    assert (await seen.get()).metadata.num_delivered == 1
    await stop(serving)


async def test_long_work_keeps_its_lease_while_abandoned_work_comes_back(bus):
    queue, seen = bus.work("coder"), asyncio.Queue()

    async def handle(message):
        name = message.subject.split(".")[4]
        seen.put_nowait(name)
        if name == "fenced":
            raise WriteConflict  # neither acknowledged nor kept: its returns are this test's clock
        await asyncio.Event().wait()

    await bus.enqueue(step("long"))
    await bus.enqueue(step("fenced"))
    serving = asyncio.create_task(queue.serve(handle, 5))
    assert sorted([await seen.get() for _ in range(4)]) == ["fenced", "fenced", "fenced", "long"]
    await stop(serving)
    assert await depth(queue) == 2


async def test_handing_a_step_back_many_times_never_strands_it(bus):
    queue, seen = bus.work("coder"), asyncio.Queue()

    async def handle(message):
        seen.put_nowait(message.metadata.num_delivered)
        await asyncio.Event().wait()

    await bus.enqueue(step())
    for number in range(1, 13):
        serving = asyncio.create_task(queue.serve(handle, 1))
        assert await seen.get() >= number
        await stop(serving)


async def test_a_worker_takes_no_more_than_its_slots(bus):
    queue, seen, release = bus.work("coder"), asyncio.Queue(), asyncio.Event()

    async def handle(message):
        seen.put_nowait(message)
        await release.wait()

    for name in "abc":
        await bus.enqueue(step(name))
    serving = asyncio.create_task(queue.serve(handle, 2))
    await seen.get()
    await seen.get()
    assert (await bus._js.consumer_info("PATCHMESH_WORK", "coder")).num_pending == 1
    release.set()
    await emptied(queue)
    await stop(serving)


async def test_of_two_messages_for_one_step_only_the_first_is_worked_on(bus):
    queue, seen = bus.work("coder"), asyncio.Queue()

    async def handle(message):
        seen.put_nowait(message.data)
        await asyncio.Event().wait()

    for name, data in (("s", b"first"), ("s", b"second"), ("other", b"other")):
        await bus._js.publish(f"patchmesh.work.coder.t.{name}.1", data)
    serving = asyncio.create_task(queue.serve(handle, 2))
    assert {await seen.get(), await seen.get()} == {b"first", b"other"}
    await stop(serving)


async def test_a_message_that_the_consumer_has_passed_over_is_revived(bus):
    queue, seen = bus.work("coder"), asyncio.Queue()
    # As after a kill: the consumer knows of the acknowledgement, and the stream does not.
    config = (await bus._js.stream_info("PATCHMESH_WORK")).config
    await bus._js.delete_stream("PATCHMESH_WORK")
    await bus._js.add_stream(config, retention="limits")
    await bus.enqueue(step())
    serving = asyncio.create_task(queue.serve(seen.put, 1))
    await seen.get()

    async def passed():
        return (await bus._js.consumer_info("PATCHMESH_WORK", "coder")).ack_floor.stream_seq

    await until(passed)
    await bus.revive()
    assert (await seen.get()).metadata.sequence.stream == 2
    await stop(serving)
