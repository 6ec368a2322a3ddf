"""Content-addressed storage for data that is too large for a NATS message.

The layout is that of a NATS object store: a blob is a series of chunks, plus a metadata message
(its "head") that names them. nats-py's object store client is not used, because its reads hang when
a server restarts, and a second writer of a name deletes the chunks that a reader is reading.
"""

import base64
import hashlib
import os
import time
from typing import TypeVar

import msgspec
from msgspec.structs import asdict, replace
from nats.aio.client import Client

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
FRESH_SECONDS = 60  # putting a blob again renews its timestamp, unless it is newer than this
_POINTER = b'{"blob":"'


class UnreadableData(PatchmeshError):
    """Stored data is missing, damaged, or in a format that this release cannot read."""


class _Versioned(msgspec.Struct):
    format: int = FORMAT


class _Object(msgspec.Struct):
    """A blob's head, with the fields of a NATS object's metadata. `nuid` identifies its chunks."""

    name: str
    nuid: str
    size: int = 0
    chunks: int = 0
    digest: str = ""
    deleted: bool = False
    bucket: str = BUCKET


class Blobs:
    """Stores and loads blobs, each named by the SHA-256 of its content."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._js = client.jetstream()

    async def put(self, data: bytes) -> str:
        """Store `data`, flush it to disk, and return its name.

        The flush matters because a message that refers to the blob is stored in another file, which
        could otherwise survive a power cut without the blob.
        """
        name = hashlib.sha256(data).hexdigest()
        uploaded = None
        while True:
            head = await last_message(self._js, BLOBS, _head_subject(name))
            if not (head and (metadata := _live_metadata(head))):
                metadata = uploaded = uploaded or await self._upload(name, data)
            elif head.at > time.time() - FRESH_SECONDS:
                break
            # Rewrite an old head to renew it, or the blob could be collected before the new
            # reference to it is stored.
            if await self._write_head(metadata, head):
                break
        await sync_to_disk(self._client)
        return name

    async def get(self, name: str) -> bytes:
        """Return a blob's content. Raises UnreadableData if it is missing or damaged."""
        head = await last_message(self._js, BLOBS, _head_subject(name))
        metadata = _live_metadata(head) if head else None
        chunks, after = list[bytes](), 0
        while metadata and len(chunks) < metadata.chunks:
            if not (chunk := await next_message(self._js, BLOBS, _chunks_of(metadata.nuid), after)):
                break
            chunks.append(chunk.data)
            after = chunk.seq
        if hashlib.sha256(data := b"".join(chunks)).hexdigest() != name:
            raise UnreadableData(f"the blob {name[:12]} is missing or damaged")
        return data

    async def encode(self, message: object) -> bytes:
        """Return a value as JSON or, if that is too large, as a pointer to a blob with the JSON."""
        data = msgspec.json.encode(message)
        if len(data) <= INLINE_BYTES:
            return data
        # External subscribers read log entries, so a pointer keeps an entry's other fields.
        head = asdict(replace(message, events=())) if isinstance(message, LogEntry) else {}
        return msgspec.json.encode({"blob": await self.put(data), **head})

    async def expand(self, data: bytes) -> bytes:
        """Return the blob that a pointer refers to. Any other data is returned unchanged."""
        if not data.startswith(_POINTER):
            return data
        return await self.get(data[len(_POINTER) :][:64].decode(errors="replace"))

    async def decode(self, data: bytes, kind: type[T]) -> T:
        """Reverse `encode`. Raises UnreadableData if that fails, or if the format is newer."""
        try:
            data = await self.expand(data)
            if (newer := msgspec.json.decode(data, type=_Versioned).format) > FORMAT:
                raise UnreadableData(f"this data has format {newer}; upgrade patchmesh to read it")
            return msgspec.json.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UnreadableData(f"cannot read a stored {kind.__name__}: {error}") from None

    async def collect(self, used: set[bytes], before: float) -> None:
        """Delete the blobs older than `before` whose hash is not in `used`, and stray chunks.

        A blob is first marked as deleted with a conditional write, which fails if `put` has just
        renewed it. Only then are its chunks removed.
        """
        wanted = set()
        async for head in each_message(self._js, BLOBS, f"$O.{BUCKET}.M.>"):
            if metadata := _live_metadata(head):
                keep = head.at >= before or bytes.fromhex(metadata.name) in used
                if keep or not await self._write_head(replace(metadata, deleted=True), head):
                    wanted.add(_chunks_of(metadata.nuid))
            elif head.at < before:
                await delete_message(self._js, BLOBS, head.seq)
        async for chunk in each_message(self._js, BLOBS, _chunks_of("*")):
            if chunk.at >= before:
                break
            if chunk.subject not in wanted:
                await delete_message(self._js, BLOBS, chunk.seq)

    async def _upload(self, name: str, data: bytes) -> _Object:
        nuid, starts = os.urandom(11).hex(), range(0, len(data), INLINE_BYTES)
        for start in starts:
            chunk, headers = data[start : start + INLINE_BYTES], {"Nats-Msg-Id": f"{nuid}:{start}"}
            await publish_once(self._js, _chunks_of(nuid), chunk, headers)
        digest = base64.urlsafe_b64encode(bytes.fromhex(name)).decode()
        return _Object(name, nuid, len(data), len(starts), f"SHA-256={digest}")

    async def _write_head(self, metadata: _Object, old: StoredMessage | None) -> bool:
        """Replace the head `old`. Returns False if another process has replaced it first."""
        address, data = _head_subject(metadata.name), msgspec.json.encode(metadata)
        if not await append_after(self._js, BLOBS, address, data, old.seq if old else 0):
            return False
        # Delete all older heads, including any that a crashed writer left.
        while old and (first := await next_message(self._js, BLOBS, address)):
            if first.seq > old.seq:
                break
            await delete_message(self._js, BLOBS, first.seq)
        return True


def _live_metadata(head: StoredMessage) -> _Object | None:
    metadata = msgspec.json.decode(head.data, type=_Object)
    return None if metadata.deleted else metadata


def _head_subject(name: str) -> str:
    return f"$O.{BUCKET}.M.{base64.urlsafe_b64encode(name.encode()).decode()}"


def _chunks_of(nuid: str) -> str:
    return f"$O.{BUCKET}.C.{nuid}"
