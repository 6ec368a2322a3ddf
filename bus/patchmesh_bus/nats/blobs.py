"""Content too large for a message, stored once under its hash.

The layout is that of a NATS object store. The client's own store is not used: its reads wait for
ever when a server restarts, and a second writer of a name deletes the chunks under a reader.
"""

import base64
import hashlib
import os
import time
from collections.abc import AsyncIterator
from typing import TypeVar

import msgspec
from msgspec.structs import asdict, replace
from nats.js import JetStreamContext

from patchmesh_bus.nats.durability import sync_to_disk
from patchmesh_bus.nats.messages import (
    StoredMessage,
    append_after,
    delete_message,
    each_message,
    last_message,
    next_message,
    publish_once,
)
from patchmesh_bus.nats.streams import BLOBS, BUCKET
from patchmesh_domain.errors import PatchmeshError
from patchmesh_domain.events import FORMAT, LogEntry

T = TypeVar("T")

INLINE_BYTES = 512 * 1024
FRESH_SECONDS = 60  # a blob that is put again counts as new, give or take this
_POINTER = b'{"blob":"'


class UnreadableData(PatchmeshError):
    """A stored message is not what this release expects."""


class _Versioned(msgspec.Struct):
    format: int = FORMAT


class _Object(msgspec.Struct):
    name: str
    nuid: str
    size: int = 0
    chunks: int = 0
    digest: str = ""
    deleted: bool = False
    bucket: str = BUCKET


class Blobs:
    def __init__(self, js: JetStreamContext) -> None:
        self._js = js

    async def put(self, data: bytes) -> str:
        """Store `data` on the disk, and return its name.

        A message that names a blob is in another file, and must not survive a power cut alone.
        """
        name = await self._store(data)
        await sync_to_disk(self._js._nc)
        return name

    async def _store(self, data: bytes) -> str:
        name = hashlib.sha256(data).hexdigest()
        uploaded = None
        while True:
            head = await last_message(self._js, BLOBS, _head_subject(name))
            if not (head and (about := _live(head))):
                about = uploaded = uploaded or await self._upload(name, data)
            elif head.at > time.time() - FRESH_SECONDS:
                return name
            # An old one is written again, or it could be collected before its new user is stored.
            if await self._write_head(about, head):
                return name

    async def get(self, name: str) -> bytes:
        head = await last_message(self._js, BLOBS, _head_subject(name))
        about = _live(head) if head else None
        chunks, after = list[bytes](), 0
        while about and len(chunks) < about.chunks:
            if not (chunk := await next_message(self._js, BLOBS, _chunks(about.nuid), after)):
                break
            chunks.append(chunk.data)
            after = chunk.seq
        if hashlib.sha256(data := b"".join(chunks)).hexdigest() != name:
            raise UnreadableData(f"the blob {name[:12]} is missing or damaged")
        return data

    async def encode(self, message: object) -> bytes:
        """The message as JSON, or a pointer to it."""
        data = msgspec.json.encode(message)
        if len(data) <= INLINE_BYTES:
            return data
        # Subscribers in other languages see a log's entries, so one keeps its shape.
        head = asdict(replace(message, events=())) if isinstance(message, LogEntry) else {}
        return msgspec.json.encode({"blob": await self.put(data), **head})

    async def expand(self, data: bytes) -> bytes:
        """What a pointer stands for. Any other message stays as it is."""
        if not data.startswith(_POINTER):
            return data
        return await self.get(data[len(_POINTER) :][:64].decode(errors="replace"))

    async def decode(self, data: bytes, kind: type[T]) -> T:
        try:
            data = await self.expand(data)
            if (found := msgspec.json.decode(data, type=_Versioned).format) > FORMAT:
                raise UnreadableData(f"this data has format {found}; upgrade patchmesh to read it")
            return msgspec.json.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UnreadableData(f"cannot read a stored {kind.__name__}: {error}") from None

    async def collect(self, used: set[bytes], before: float) -> None:
        """Delete those from before that time whose hash is not in `used`, and stray chunks."""
        wanted = set()
        async for head in self._heads():
            if about := _live(head):
                spared = head.at >= before or bytes.fromhex(about.name) in used
                if spared or not await self._write_head(replace(about, deleted=True), head):
                    wanted.add(_chunks(about.nuid))
            elif head.at < before:
                await delete_message(self._js, BLOBS, head.seq)
        after = 0
        while chunk := await next_message(self._js, BLOBS, _chunks("*"), after):
            if chunk.at >= before:
                break
            if chunk.subject not in wanted:
                await delete_message(self._js, BLOBS, chunk.seq)
            after = chunk.seq

    def _heads(self) -> AsyncIterator[StoredMessage]:
        return each_message(self._js, BLOBS, f"$O.{BUCKET}.M.>")

    async def _upload(self, name: str, data: bytes) -> _Object:
        nuid, starts = os.urandom(11).hex(), range(0, len(data), INLINE_BYTES)
        for start in starts:
            chunk, once = data[start : start + INLINE_BYTES], {"Nats-Msg-Id": f"{nuid}:{start}"}
            await publish_once(self._js, _chunks(nuid), chunk, once)
        digest = base64.urlsafe_b64encode(bytes.fromhex(name)).decode()
        return _Object(name, nuid, len(data), len(starts), f"SHA-256={digest}")

    async def _write_head(self, about: _Object, old: StoredMessage | None) -> bool:
        address, data = _head_subject(about.name), msgspec.json.encode(about)
        if not await append_after(self._js, BLOBS, address, data, old.seq if old else 0):
            return False
        # Also one that a writer which died here has left.
        while old and (first := await next_message(self._js, BLOBS, address)):
            if first.seq > old.seq:
                break
            await delete_message(self._js, BLOBS, first.seq)
        return True


def _live(head: StoredMessage) -> _Object | None:
    about = msgspec.json.decode(head.data, type=_Object)
    return None if about.deleted else about


def _head_subject(name: str) -> str:
    return f"$O.{BUCKET}.M.{base64.urlsafe_b64encode(name.encode()).decode()}"


def _chunks(nuid: str) -> str:
    return f"$O.{BUCKET}.C.{nuid}"
