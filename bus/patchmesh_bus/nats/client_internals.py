"""The only uses of nats-py's private attributes, for what its public interface does not offer.

tests/bus/test_client_internals.py fails if a release of nats-py removes or changes one of them.
"""

from typing import Any

import msgspec
from nats.aio.client import Client
from nats.js import JetStreamContext


def server_info(client: Client) -> dict[str, Any]:
    """Return the INFO message that the connected server sent, with its name and features."""
    return client._server_info


async def jetstream_request(
    js: JetStreamContext, endpoint: str, body: object = None, seconds: float = 5
) -> dict[str, Any]:
    """Call a JetStream API endpoint, and raise nats-py's usual errors if the server refuses.

    The public methods lack some endpoints and options, and a timeout per request.
    """
    payload = b"" if body is None else msgspec.json.encode(body)
    return await js._api_request(f"$JS.API.{endpoint}", payload, seconds)
