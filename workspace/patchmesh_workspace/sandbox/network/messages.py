"""HTTP/1.1 messages on a stream, and which of their headers pass through the gateway."""

import asyncio
from collections.abc import Iterable
from http import HTTPStatus

import h11

from patchmesh_workspace.sandbox.network.streams import CHUNK_BYTES, Stream

MAX_HEADER_BYTES = 64 * 1024
_SILENCE_SECONDS = 300
_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"upgrade", b"expect", b"host"}
# An allow-list, since servers know many headers that override the method, the path or the host.
_SAFE_WITH_CREDENTIALS = {
    b"accept",
    b"accept-encoding",
    b"cache-control",
    b"if-modified-since",
    b"if-none-match",
    b"if-range",
    b"range",
    b"user-agent",
}

Headers = list[tuple[bytes, bytes]]


class Peer:
    def __init__(self, stream: Stream, our_role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(our_role, MAX_HEADER_BYTES)

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            async with asyncio.timeout(_SILENCE_SECONDS):
                self.http.receive_data(await self.stream.reader.read(CHUNK_BYTES))
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            await self.stream.send(data)

    async def pass_body(self, target: "Peer") -> None:
        while isinstance(event := await self.receive(), h11.Data):
            await target.send(event)
        await target.send(h11.EndOfMessage())

    async def decline(self, status: HTTPStatus, reason: str) -> None:
        """Unless an answer has begun: then only the closed connection can tell."""
        if self.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return
        body = f"patchmesh: {reason}\n".encode()
        lines = [f"HTTP/1.1 {status.value} {status.phrase}", f"Content-Length: {len(body)}"]
        if status is HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            lines.append('Proxy-Authenticate: Basic realm="patchmesh"')
        await self.stream.send("\r\n".join([*lines, "Connection: close", "", ""]).encode() + body)

    def reuse(self) -> bool:
        if reusable := self.http.our_state is self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
        return reusable


def has_body(request: h11.Request) -> bool:
    headers = dict(request.headers)
    return b"transfer-encoding" in headers or headers.get(b"content-length", b"0") != b"0"


def request_headers(
    request: h11.Request, authorization: str | None, also_safe: Iterable[bytes]
) -> Headers:
    if authorization is None:
        return _end_to_end(request.headers.raw_items())
    safe = _SAFE_WITH_CREDENTIALS.union(also_safe)
    kept = [(name, value) for name, value in request.headers if name in safe]
    return [*kept, (b"Authorization", authorization.encode())]


def response_headers(response: h11.Response, authorization: str | None) -> Headers:
    headers = _end_to_end(response.headers.raw_items())
    if authorization is None:
        return headers
    # A session's cookie is as good as the password that it was given for.
    withheld = (b"set-cookie", b"authorization", b"authentication-info")
    return [
        (name, value)
        for name, value in headers
        if name.lower() not in withheld and authorization.encode() not in value
    ]


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    headers = list(headers)
    dropped = set(_HOP_BY_HOP)
    # With both, two servers in a row could disagree about where the message ends.
    if any(name.lower() == b"transfer-encoding" for name, _ in headers):
        dropped.add(b"content-length")
    return [
        (name, value)
        for name, value in headers
        if name.lower() not in dropped and not name.lower().startswith(b"proxy-")
    ]
