"""A step's journal for a reader who will not write to it."""

from contextlib import aclosing

from nats.js.api import ConsumerConfig, DeliverPolicy

from patchmesh_bus.bus import Bus
from patchmesh_bus.connections import retry_during_outage
from patchmesh_bus.nats.messages import next_message
from patchmesh_bus.nats.replay import replay
from patchmesh_bus.nats.streams import JOURNAL, subject
from patchmesh_domain.task.journal import JournalEntry, JournalRecord

_ONE_BY_ONE = 30  # beyond these, a consumer is worth what it costs to make


async def transcript(bus: Bus, task: str, step: str) -> list[JournalEntry]:
    js, address = bus.client.jetstream(), subject("journal", task, step)
    records, after = list[bytes](), 0
    while len(records) < _ONE_BY_ONE and (found := await next_message(js, JOURNAL, address, after)):
        records.append(found.data)
        after = found.seq

    async def rest() -> list[bytes]:
        policy = DeliverPolicy.BY_START_SEQUENCE
        config = ConsumerConfig(
            deliver_policy=policy, opt_start_seq=after + 1, filter_subject=address
        )
        async with aclosing(replay(js, JOURNAL, config)) as batches:
            return [message.data async for batch in batches for message in batch]

    if len(records) == _ONE_BY_ONE:
        records += await retry_during_outage(rest)
    return [
        entry for data in records for entry in (await bus.blobs.decode(data, JournalRecord)).entries
    ]
