"""Accepting TCP connections, and copying data between two of them."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

CHUNK_BYTES = 64 * 1024
MAX_CONNECTIONS = 256
_FLUSH_SECONDS = 60

log = logging.getLogger(__name__)


class Stream(NamedTuple):
    """One open connection."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send(self, data: bytes) -> None:
        if self.writer.is_closing():  # uvloop would raise RuntimeError
            raise ConnectionResetError
        self.writer.write(data)
        await self.writer.drain()

    async def close(self) -> None:
        """Flush the pending data, then close."""
        self.writer.close()
        with suppress(OSError):
            await asyncio.wait_for(self.writer.wait_closed(), _FLUSH_SECONDS)

    def abort(self) -> None:
        self.writer.transport.abort()


Handler = Callable[[Stream], Awaitable[None]]


async def connect(addresses: Sequence[str], port: int, seconds: float = 10) -> Stream:
    """Connect to the first of the addresses that answers."""
    for address in addresses[:-1]:
        with suppress(OSError):
            return await connect([address], port, seconds=3)
    async with asyncio.timeout(seconds):
        return Stream(*await asyncio.open_connection(addresses[-1], port))


async def splice(client: Stream, server: Stream) -> None:
    """Copy data both ways until both directions end or one fails, then close `server`."""
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(_copy(client, server))
            group.create_task(_copy(server, client))
        await server.close()
    except* OSError:
        pass
    finally:
        server.abort()


async def _copy(source: Stream, target: Stream) -> None:
    while data := await source.reader.read(CHUNK_BYTES):
        await target.send(data)
    if target.writer.can_write_eof() and not target.writer.is_closing():
        target.writer.write_eof()
    else:
        target.writer.close()


@asynccontextmanager
async def serving(listeners: Sequence[socket.socket], handle: Handler) -> AsyncIterator[None]:
    """Handle the listeners' connections while the block runs, then close all of them."""
    # In a task of its own, or the task group would wrap the caller's exceptions.
    task = asyncio.create_task(_serve(listeners, handle))
    try:
        yield
    finally:
        task.cancel()
        try:
            await asyncio.wait([task])
        finally:
            for listener in listeners:
                listener.close()


async def _serve(listeners: Sequence[socket.socket], handle: Handler) -> None:
    async def accept(listener: socket.socket) -> None:
        listener.setblocking(False)
        slots = asyncio.Semaphore(MAX_CONNECTIONS)
        while await slots.acquire():
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # temporarily out of file descriptors
                slots.release()
                await asyncio.sleep(0.1)
            else:
                task = group.create_task(_handle_connection(accepted, handle))
                task.add_done_callback(lambda _: slots.release())

    async with asyncio.TaskGroup() as group:
        for listener in listeners:
            group.create_task(accept(listener))


async def _handle_connection(accepted: socket.socket, handle: Handler) -> None:
    reader = asyncio.StreamReader()
    streams: list[Stream] = []
    # The callback also tells `start_tls` that this is the server side.
    protocol = asyncio.StreamReaderProtocol(reader, lambda *pair: streams.append(Stream(*pair)))
    try:
        await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, accepted)
        await handle(streams[0])
        await streams[0].close()
    except OSError:
        pass
    except Exception:
        log.exception("a connection from the sandbox failed")
    finally:
        for stream in streams:
            stream.abort()
