"""The private attributes of nats-py that the bus uses still exist, and behave as it expects."""

import pytest
from nats.js.errors import NotFoundError

from patchmesh_bus.bus import open_bus
from patchmesh_bus.nats.client_internals import jetstream_request, server_info
from patchmesh_bus.nats.streams import LOG
from patchmesh_domain.settings.mesh import LOCAL_SERVER_NAME


async def test_server_info_has_the_name_and_features(servers):
    async with open_bus(servers.nats_url, servers.redis_url) as bus:
        info = server_info(bus.client)
    assert (info["server_name"], info["jetstream"]) == (LOCAL_SERVER_NAME, True)


async def test_a_jetstream_request_sends_its_body_and_raises_typed_errors(servers):
    async with open_bus(servers.nats_url, servers.redis_url) as bus:
        js = bus.client.jetstream()
        answer = await jetstream_request(js, "STREAM.NAMES", {"subject": "patchmesh.log.x"})
        assert answer["streams"] == [LOG]
        with pytest.raises(NotFoundError):
            await jetstream_request(js, "STREAM.INFO.MISSING")
