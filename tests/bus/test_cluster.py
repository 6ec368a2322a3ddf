"""What only three replicas show."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from benchmarks.rig import Rig
from patchmesh_bus.bus import open_bus
from patchmesh_bus.nats.append_log import WriteConflict
from patchmesh_bus.nats.streams import stored_streams
from patchmesh_domain.errors import UsageError
from patchmesh_domain.task.journal import Claimed


async def test_streams_gain_replicas_one_writer_wins_and_no_read_is_stale(tmp_path, model):
    async with Rig(tmp_path, model, nodes=3, replicas=1) as rig, AsyncExitStack() as stack:
        await rig.bus.journal("t", "early").claim(1, "on one replica")
        buses = [
            await stack.enter_async_context(open_bus(node, rig.urls[1], replicas=replicas))
            for node, replicas in zip(rig.urls[0].split(","), (3, 3, None), strict=True)
        ]
        js = rig.bus.client.jetstream()
        counts = {(await js.stream_info(s)).config.num_replicas for s in await stored_streams(js)}
        assert counts == {3}
        assert await buses[2].journal("t", "early").read() == [Claimed(1, "on one replica")]
        for race in range(60):
            claims = (bus.journal("t", str(race)).claim(1, str(n)) for n, bus in enumerate(buses))
            outcomes = await asyncio.gather(*claims, return_exceptions=True)
            assert sum(isinstance(outcome, WriteConflict) for outcome in outcomes) == 2
            reads = await asyncio.gather(*(bus.journal("t", str(race)).read() for bus in buses))
            assert reads == [[Claimed(1, str(outcomes.index(None)))]] * 3


async def test_replicas_on_a_single_server_are_refused(servers):
    with pytest.raises(UsageError, match="3 replicas need a NATS cluster"):
        await open_bus(servers.nats_url, servers.redis_url, replicas=3).__aenter__()
