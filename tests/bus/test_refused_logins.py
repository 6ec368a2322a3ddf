"""A refused login is reported with the server's reason, whichever side wins the race."""

import asyncio
import json
import socket
import struct

import pytest

from patchmesh_bus.connections import connect_nats
from patchmesh_domain.errors import UsageError


async def refuse_with_the_worst_timing(reader, writer):
    """Acts as nats-server does when a client's PING arrives just after its CONNECT was read."""
    writer.write(b'INFO {"auth_required": true}\r\n')
    options = json.loads((await reader.readline()).removeprefix(b"CONNECT "))
    if options["verbose"]:  # such a client sends no PING until it has an answer
        writer.write(b"-ERR 'Authorization Violation'\r\n")
    else:
        reset_on_close = struct.pack("ii", 1, 0)
        connection = writer.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset_on_close)
    writer.close()


async def test_a_reset_does_not_hide_why_a_login_was_refused():
    async with await asyncio.start_server(refuse_with_the_worst_timing, "127.0.0.1", 0) as server:
        with pytest.raises(UsageError, match="Authorization Violation"):
            await connect_nats(f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}")
