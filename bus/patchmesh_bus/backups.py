"""Backing up all of a mesh's NATS streams to one file, and restoring them.

The file is gzip-compressed. After a header line come frames, each a 4-byte length and a MessagePack
value: a stream's configuration, that stream's messages, the next stream, and finally an end frame.
"""

import asyncio
import gzip
import os
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial
from io import BufferedIOBase
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from nats.js import JetStreamContext
from nats.js.api import StreamConfig

from patchmesh_bus.bus import Bus
from patchmesh_bus.connections import ServerUnavailable, retry_during_outage
from patchmesh_bus.nats.backlog import destination_of
from patchmesh_bus.nats.messages import publish_once
from patchmesh_bus.nats.replay import whole_stream
from patchmesh_bus.nats.streams import HELD, LOG, stored_streams, subject
from patchmesh_domain.errors import UsageError

FORMAT = 1
_MAGIC = b"patchmesh backup, format "
_MAX_FRAME_BYTES = 65 * 1024 * 1024  # no NATS server takes a larger message
# These headers applied to the original publish. Replayed, they would make the server reject this
# message or a later one.
_PUBLISH_HEADERS = ("Nats-Expected-", "Nats-Msg-Id")


class _Stream(Struct, tag="stream"):
    config: dict[str, Any]


class _Message(Struct, tag="message"):
    subject: str
    data: bytes
    headers: dict[str, str]


class _End(Struct, tag="end"):
    """The last frame, without which a backup is incomplete."""


_Frame = _Stream | _Message | _End


async def back_up(bus: Bus, path: Path) -> int:
    """Write a backup to a new file, and return its number of messages. The mesh may be running."""
    if os.path.lexists(path):
        raise UsageError(f"{path} exists already; name a new file")
    draft, count = path.with_name(f".{path.name}.{os.urandom(4).hex()}"), 0
    try:
        draft.touch(0o600, exist_ok=False)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    try:
        with draft.open("wb") as file:
            with gzip.GzipFile("", "wb", 3, file) as compressed:
                compressed.write(b"%s%d\n" % (_MAGIC, FORMAT))
                async for frame in _mesh_frames(bus.client.jetstream()):
                    data = msgspec.msgpack.encode(frame)
                    await asyncio.to_thread(compressed.write, len(data).to_bytes(4) + data)
                    count += isinstance(frame, _Message)
            file.flush()
            await asyncio.to_thread(os.fsync, file.fileno())
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
    return count


async def check(path: Path) -> None:
    """Raise UsageError unless the file is a complete, readable backup."""
    async for _ in _frames(path):
        pass


async def restore(bus: Bus, path: Path) -> int:
    """Load a backup into an empty mesh, and return its number of messages. Call `check` first.

    Queued steps are not in a backup. The orchestrator's next sweep enqueues them again.
    """
    js = bus.client.jetstream()
    if await bus.presence.processes():
        raise UsageError("stop this mesh's orchestrators and workers first, and restore then")
    states = {name: await js.stream_info(name) for name in await stored_streams(js)}
    if any(info.state.messages for info in states.values()):
        raise UsageError("this mesh has data already; restore into an empty one")
    restore_id, count = os.urandom(8).hex(), 0
    try:
        async for frame in _frames(path):
            if isinstance(frame, _Message):
                once = frame.headers | {"Nats-Msg-Id": f"{restore_id}:{count}"}
                await publish_once(js, frame.subject, frame.data, once)
                count += 1
            elif isinstance(frame, _Stream) and frame.config["name"] not in states:
                config = StreamConfig.from_response(frame.config)
                await js.add_stream(config, num_replicas=states[LOG].config.num_replicas)
    except BaseException:
        with suppress(ServerUnavailable):  # leave the mesh empty, so that a retry is accepted
            for name in await stored_streams(js):
                await retry_during_outage(partial(js.purge_stream, name))
        raise
    await bus.tasks.forget()
    return count


async def _mesh_frames(js: JetStreamContext) -> AsyncIterator[_Frame]:
    for stream in await stored_streams(js):
        yield _Stream((await retry_during_outage(partial(js.stream_info, stream))).config.as_dict())
        async for message in whole_stream(js, stream):
            # Skip queued steps: each refers to a sequence number in the log, which a restore
            # changes. The orchestrator creates them again from the log.
            address = destination_of(message.subject) if stream == HELD else message.subject
            if address.startswith(subject("work", "")):
                continue
            kept = {k: v for k, v in message.headers.items() if not k.startswith(_PUBLISH_HEADERS)}
            yield _Message(message.subject, message.data, kept)
    yield _End()


async def _frames(path: Path) -> AsyncIterator[_Frame]:
    try:
        with gzip.open(path) as file:
            frames = _read(file, path)
            while batch := await asyncio.to_thread(list, islice(frames, 64)):
                for frame in batch:
                    yield frame
    except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError):
        raise UsageError(f"{path} is not a complete patchmesh backup") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _read(file: BufferedIOBase, path: Path) -> Iterator[_Frame]:
    first = file.readline(len(_MAGIC) + 10).strip()
    if not (first.startswith(_MAGIC) and (version := first[len(_MAGIC) :]).isdigit()):
        raise EOFError
    if int(version) > FORMAT:
        raise UsageError(f"{path} has format {int(version)}; upgrade patchmesh to read it")
    frame = None
    while not isinstance(frame, _End):
        if not 0 < (size := int.from_bytes(file.read(4))) <= _MAX_FRAME_BYTES:
            raise EOFError
        yield (frame := msgspec.msgpack.decode(file.read(size), type=_Frame))
    if file.read(1):  # reading to the end also makes gzip verify its checksum
        raise EOFError
