"""Reading a step's whole journal quickly, for display."""

from contextlib import aclosing

from patchmesh_bus.bus import Bus
from patchmesh_bus.connections import retry_during_outage
from patchmesh_bus.nats.messages import next_message
from patchmesh_bus.nats.replay import replay, starting_after
from patchmesh_bus.nats.streams import JOURNAL, subject
from patchmesh_domain.task.journal import JournalEntry, JournalRecord

_ONE_BY_ONE = 30  # for more records than this, creating a consumer is faster


async def transcript(bus: Bus, task: str, step: str) -> list[JournalEntry]:
    """Return all entries of a step's journal, oldest first."""
    js, address = bus.client.jetstream(), subject("journal", task, step)
    records, after = list[bytes](), 0
    while len(records) < _ONE_BY_ONE and (found := await next_message(js, JOURNAL, address, after)):
        records.append(found.data)
        after = found.seq

    async def rest() -> list[bytes]:
        config = starting_after(after, address)
        async with aclosing(replay(js, JOURNAL, config)) as batches:
            return [message.data async for batch in batches for message in batch]

    if len(records) == _ONE_BY_ONE:
        records += await retry_during_outage(rest)
    return [
        entry for data in records for entry in (await bus.blobs.decode(data, JournalRecord)).entries
    ]
