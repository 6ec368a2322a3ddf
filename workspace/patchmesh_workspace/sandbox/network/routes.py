"""Deciding which destinations setup may reach, and connecting to them."""

import asyncio
import ssl

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_network.addresses import PrivateAddress, allowed_addresses, is_local, resolve
from patchmesh_network.settings import NetworkSettings
from patchmesh_workspace.sandbox.network.registry_settings import RegistrySettings
from patchmesh_workspace.sandbox.network.streams import Stream, connect
from patchmesh_workspace.sandbox.network.urls import Origin, WebUrl, parse_url

MAX_REFUSED = 20
_CONNECT_SECONDS = 60


class AddressRefused(Exception):
    """The destination is local or private, and is not one of the user's registries."""


class Upstream:
    """Chooses the user's own HTTP proxy, from the environment or a package manager's settings."""

    def __init__(self, settings: RegistrySettings) -> None:
        given = NetworkSettings.from_env(settings.environment).bypassing_loopback()
        self._settings = given._replace(
            http_proxy=given.http_proxy or settings.proxies.get("http", ""),
            https_proxy=given.https_proxy or settings.proxies.get("https", ""),
        )
        for scheme in ("http", "https"):
            try:
                self.proxy_for(Origin(scheme, "example.invalid", 0))
            except ValueError:
                raise EnvironmentProblem(
                    f"cannot use your proxy: set {scheme}_proxy to an http:// or https:// URL"
                ) from None

    def proxy_for(self, origin: Origin) -> WebUrl | None:
        url = self._settings.proxy_for(origin.scheme, origin.host, origin.port)
        return parse_url(url) if url else None


class Routes:
    """Connects to public addresses and configured registries, through the user's proxy if any."""

    def __init__(self, settings: RegistrySettings, tls: ssl.SSLContext) -> None:
        self._configured = {registry.origin.endpoint for registry in settings.registries}
        self._upstream = Upstream(settings)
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
        check = None if origin.endpoint in self._configured else is_local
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
