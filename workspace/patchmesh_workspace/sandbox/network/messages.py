"""Reading and writing HTTP/1.1 messages, and choosing which headers pass through the gateway."""

import asyncio
from collections.abc import Iterable
from http import HTTPStatus

import h11

from patchmesh_workspace.sandbox.network.streams import CHUNK_BYTES, Stream

MAX_HEADER_BYTES = 64 * 1024
_IDLE_SECONDS = 300
_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"upgrade", b"expect", b"host"}
# An allow-list, since servers know many headers that override the method, the path or the host.
_SAFE_WITH_CREDENTIALS = {
    *(b"accept", b"accept-encoding", b"range", b"user-agent"),
    *(b"cache-control", b"if-modified-since", b"if-none-match", b"if-range"),
}

Headers = list[tuple[bytes, bytes]]


class Peer:
    """One HTTP/1.1 connection, to a client or to a server."""

    def __init__(self, stream: Stream, our_role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(our_role, MAX_HEADER_BYTES)

    async def receive(self) -> object:
        """Return the next h11 event."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            async with asyncio.timeout(_IDLE_SECONDS):
                self.http.receive_data(await self.stream.reader.read(CHUNK_BYTES))
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            await self.stream.send(data)

    async def pass_body(self, target: "Peer") -> None:
        """Copy the body of the current message to another connection."""
        while isinstance(event := await self.receive(), h11.Data):
            await target.send(event)
        await target.send(h11.EndOfMessage())

    async def reject(self, status: HTTPStatus, reason: str) -> None:
        """Send an error response, unless a response has begun: then only closing can signal it."""
        if self.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return
        body = f"patchmesh: {reason}\n".encode()
        lines = [f"HTTP/1.1 {status.value} {status.phrase}", f"Content-Length: {len(body)}"]
        if status is HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            lines.append('Proxy-Authenticate: Basic realm="patchmesh"')
        await self.stream.send("\r\n".join([*lines, "Connection: close", "", ""]).encode() + body)

    def reuse(self) -> bool:
        """Prepare for another request, and return whether the connection allows one."""
        if reusable := self.http.our_state is self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
        return reusable


def request_headers(
    request: h11.Request, authorization: str | None, also_safe: Iterable[bytes]
) -> Headers:
    """Return the headers to forward. If credentials are added, only safe headers are kept."""
    if authorization is None:
        return _end_to_end(request.headers.raw_items())
    safe = _SAFE_WITH_CREDENTIALS.union(also_safe)
    kept = [(name, value) for name, value in request.headers if name in safe]
    return [*kept, (b"Authorization", authorization.encode())]


def response_headers(response: h11.Response, authorization: str | None) -> Headers:
    """Return the headers to send back, without any that could reveal the added credentials."""
    headers = _end_to_end(response.headers.raw_items())
    if authorization is None:
        return headers
    # A session cookie would give the sandbox the same access as the password.
    withheld = (b"set-cookie", b"authorization", b"authentication-info")
    return [
        (name, value)
        for name, value in headers
        if name.lower() not in withheld and authorization.encode() not in value
    ]


def _end_to_end(headers: Headers) -> Headers:
    """Return the headers without the hop-by-hop ones, which a proxy must not forward."""
    dropped = set(_HOP_BY_HOP)
    # With both headers, two servers could disagree about where the message ends (smuggling).
    if any(name.lower() == b"transfer-encoding" for name, _ in headers):
        dropped.add(b"content-length")
    return [
        (name, value)
        for name, value in headers
        if name.lower() not in dropped and not name.lower().startswith(b"proxy-")
    ]
