"""JSON encoding and server-sent events, tolerant of text that is not valid Unicode."""

import json
from collections.abc import AsyncGenerator, AsyncIterable
from typing import Any

import msgspec

Json = dict[str, Any]


def well_formed(text: str) -> str:
    """Join surrogate pairs that a stream split in two, and replace lone ones."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def byte_size(text: str) -> int:
    """Return the size of `text` in UTF-8."""
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def encode(value: object) -> bytes:
    """Return compact JSON, with any lone surrogates replaced."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def encode_inside(value: Json | list[Json]) -> bytes:
    """Return JSON without its outer brackets, to be spliced into a larger object or array."""
    return encode(value)[1:-1]


def decode(data: bytes) -> Any:
    """Parse JSON. The slower standard parser handles lone surrogates, which msgspec rejects."""
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return json.loads(data.decode(errors="replace"))


async def read_events(chunks: AsyncIterable[bytes]) -> AsyncGenerator[Json, None]:
    """Yield the decoded JSON data of each server-sent event, except the `[DONE]` marker."""
    rest = b""
    data: list[bytes] = []
    async for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif line.startswith(b"error:"):  # a non-standard field that llama.cpp sends
                data.append(b'{"error":%b}' % line[6:])
            elif line in (b"", b"\r"):
                payload = b"\n".join(data).strip()
                data.clear()
                if payload and payload != b"[DONE]":
                    yield decode(payload)
