"""Deciding which destinations setup may reach, and connecting to them."""

import asyncio
import ssl
from collections.abc import Iterable
from functools import partial

from patchmesh_network.addresses import (
    PrivateAddress,
    allowed_addresses,
    belongs_to_this_machine,
    is_local,
    resolve,
)
from patchmesh_workspace.sandbox.network.streams import Stream, connect
from patchmesh_workspace.sandbox.network.upstream import Upstream
from patchmesh_workspace.sandbox.network.urls import Origin, WebUrl

MAX_REFUSED = 20
_CONNECT_SECONDS = 60


class AddressRefused(Exception):
    """The destination is local or private, and is not one of the user's registries."""


class Routes:
    """Connects to public addresses and configured registries, through the user's proxy if any."""

    def __init__(self, configured: Iterable[Origin], upstream: Upstream, tls: ssl.SSLContext):
        self._configured = {origin.endpoint for origin in configured}
        self._upstream = upstream
        self._tls = tls
        self.refused: list[str] = []

    def relay_for(self, origin: Origin) -> WebUrl | None:
        """Return the user's proxy for a plain HTTP request. Few allow a tunnel to port 80."""
        return self._upstream.proxy_for(origin) if origin.scheme == "http" else None

    async def open(self, origin: Origin, *, tunnel: bool) -> Stream:
        """Connect to an origin. Unless `tunnel` is set, HTTPS servers are verified with TLS."""
        proxy = self._upstream.proxy_for(origin)
        async with asyncio.timeout(_CONNECT_SECONDS):
            ips = await self._permitted(origin, proxied=proxy is not None)
            if proxy:
                host, port = proxy.origin.host, proxy.origin.port
                stream = await connect(await resolve(host, port), port)
            else:
                stream = await connect(ips, origin.port)
            try:
                if proxy:
                    await self._secure(stream, proxy.origin)
                    if tunnel or not self.relay_for(origin):
                        await _ask_for_tunnel(stream, proxy, origin)
                if not tunnel:
                    await self._secure(stream, origin)
            except BaseException:
                stream.abort()
                raise
        return stream

    async def _permitted(self, origin: Origin, proxied: bool) -> list[str]:
        """Return the addresses to connect to for an origin, or raise `AddressRefused`."""
        is_private = partial(is_local, is_own=belongs_to_this_machine)
        check = None if origin.endpoint in self._configured else is_private
        try:
            return await allowed_addresses(origin.host, origin.port, check, proxied=proxied)
        except PrivateAddress:
            if origin.endpoint not in self.refused and len(self.refused) < MAX_REFUSED:
                self.refused.append(origin.endpoint)
            raise AddressRefused(
                f"{origin.endpoint} is local or private, and not a configured registry"
            ) from None

    async def _secure(self, stream: Stream, origin: Origin) -> None:
        if origin.scheme == "https":
            await stream.writer.start_tls(self._tls, server_hostname=origin.host)


async def _ask_for_tunnel(stream: Stream, proxy: WebUrl, origin: Origin) -> None:
    lines = [f"CONNECT {origin.endpoint} HTTP/1.1", f"Host: {origin.endpoint}"]
    if proxy.authorization:
        lines.append(f"Proxy-Authorization: {proxy.authorization}")
    await stream.send("\r\n".join([*lines, "", ""]).encode())
    try:
        status = (await stream.reader.readuntil(b"\r\n\r\n")).partition(b" ")[2][:3]
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        raise ConnectionError("your proxy gave no answer") from None
    if status != b"200":
        raise ConnectionError(f"your proxy answered {status.decode(errors='replace')}")
