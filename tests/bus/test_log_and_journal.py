import asyncio
import json
import os

import nats
import pytest

from patchmesh_bus.nats.append_log import WriteConflict
from patchmesh_bus.nats.blobs import UnreadableData
from patchmesh_bus.nats.streams import INBOX, JOURNAL, LOG, subject
from patchmesh_domain.events import Replied, Signal, Submitted
from patchmesh_domain.spend.amounts import Amount
from patchmesh_domain.task.journal import Claimed, Released
from patchmesh_domain.task.request import TaskRequest
from patchmesh_orchestrator.decide import decide
from tests.bus.test_queues import subscribed
from tests.support import until


async def logged(bus, task_id, event, at=1.0):
    decision = decide(await bus.log.load(task_id), Signal(f"s{at}", task_id, "me", "", event), at)
    await bus.log.append(decision.entry, decision.task.seq)
    return decision


def submitted(text="Do it"):
    return Submitted(TaskRequest(text, "/repo"))


async def test_of_two_writers_one_wins_and_subscribers_see_only_that_one(bus, servers):
    outsider = await nats.connect(servers.nats_url)
    events = await outsider.subscribe("patchmesh.events.t")
    await subscribed(outsider)
    entries = [decide(None, Signal(n, "t", "me", "", submitted(n)), 1.0).entry for n in "ab"]
    outcomes = await asyncio.gather(
        *(bus.log.append(e, 0) for e in entries), return_exceptions=True
    )
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["WriteConflict", "int"]
    await logged(bus, "t", Replied("more"), 2.0)

    first, second = [json.loads((await events.next_msg(30)).data) for _ in range(2)]
    await outsider.close()
    assert first["events"][0]["request"]["text"] == (await bus.log.load("t")).request.text
    assert [event["type"] for event in first["events"]] == ["submitted", "step_queued"]
    assert (first["format"], second["events"][0]["text"]) == (1, "more")


async def test_a_write_whose_ack_was_lost_is_known_as_ones_own(bus):
    entry = decide(None, Signal("s", "t", "me", "", submitted()), 1.0).entry
    assert await bus.log.append(entry, 0) == await bus.log.append(entry, 0)


async def test_a_claim_fences_off_the_worker_before_and_holds_its_call_in_full(bus):
    paused, successor = bus.journal("t", "coder-1"), bus.journal("t", "coder-1")
    await paused.claim(1, "paused")
    await paused.write(in_flight=Amount(70))
    await successor.read()
    await successor.claim(1, "successor")
    with pytest.raises(WriteConflict):
        await paused.write(Released())
    assert successor.spend.unconfirmed == Amount(70)
    assert await bus.journal("t", "coder-1").read() == [
        Claimed(1, "paused"),
        Claimed(1, "successor"),
    ]


async def test_what_is_over_the_message_limit_goes_through_the_object_store(bus):
    text = os.urandom(1_500_000).hex()
    await logged(bus, "t", submitted(text))
    assert (await bus.log.load("t")).request.text == text
    assert [row.id for row in await bus.tasks.newest(5)] == ["t"]


async def test_a_name_cannot_reach_into_another_subject(bus):
    for name in ("a.b", "a b", "*", ">", "a%2Eb", "é\r\n"):
        await bus.journal("t", name).claim(1, name)
    assert await bus.journal("t", "*").read() == [Claimed(1, "*")]
    assert subject("journal", "t", "a.b").count(".") == 3


async def test_data_from_a_later_release_is_named_as_such(bus):
    await bus._js.publish(subject("log", "t"), b'{"format": 2, "unheard-of": true}')
    with pytest.raises(UnreadableData, match="format 2; upgrade"):
        await bus.log.load("t")


async def test_no_stream_forgets_by_age_serves_stale_reads_or_answers_submitters(bus):
    for name in (LOG, JOURNAL, INBOX):
        config = (await bus._js.stream_info(name)).config
        assert not config.max_age
        assert not config.allow_direct
    with pytest.raises(nats.errors.NoRespondersError):
        await bus.client.request("patchmesh.submit", b"{}")


async def test_the_task_list_keeps_up_with_the_log_and_survives_an_empty_redis(bus):
    for number in range(5):
        await logged(bus, f"t{number}", submitted(f"Task {number}"), float(number))
    assert [row.title for row in await bus.tasks.newest(2)] == ["Task 4", "Task 3"]
    await logged(bus, "u", submitted(), 9.0)
    lists = await asyncio.gather(*(bus.tasks.newest(10) for _ in range(4)))
    await bus.store.client.flushall()
    assert lists == [await bus.tasks.newest(10)] * 4
    assert len(lists[0]) == len(await bus.tasks.active()) == 6
    assert len(await bus.tasks.starting_with("t", 10)) == 5


async def test_what_was_acknowledged_survives_a_kill_of_the_server(bus, servers):
    journal, server = bus.journal("t", "s"), servers.children[0]
    for number in range(3):
        await journal.claim(number, "w")
        os.kill(server.pid, 9)
        await until(lambda number=number: server.deaths > number and server.pid)
    assert [entry.attempt for entry in await bus.journal("t", "s").read()] == [0, 1, 2]
