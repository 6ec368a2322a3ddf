"""The SDK clients of one process, and their connection pools."""

from __future__ import annotations

import asyncio
import ssl
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import TYPE_CHECKING

import httpx2

from patchmesh_domain.network import NetworkSettings
from patchmesh_models.access import Access
from patchmesh_models.sdks import Sdk

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

MAX_CLIENTS = 32
# A connection should outlast the test run between two turns.
_LIMITS = httpx2.Limits(max_keepalive_connections=100, keepalive_expiry=60)


class Connections:
    """Opens an SDK client for each set of credentials, and a pool for each network setting."""

    def __init__(self) -> None:
        self._pools: dict[NetworkSettings, httpx2.AsyncClient] = {}
        self._clients: dict[tuple[Access, Sdk], AsyncAnthropic | AsyncOpenAI] = {}
        self._opening = asyncio.Lock()

    async def client(self, access: Access, sdk: Sdk) -> AsyncAnthropic | AsyncOpenAI:
        key = (access, sdk)
        if key not in self._clients:
            async with self._opening:
                if key not in self._clients:
                    variables = access.variables
                    if (network := NetworkSettings.from_env(variables)) not in self._pools:
                        self._pools[network] = await asyncio.to_thread(_open_pool, network)
                    client = await asyncio.to_thread(sdk.open, variables, self._pools[network])
                    if len(self._clients) >= MAX_CLIENTS:
                        # Not closed: that would close the pool under calls in flight.
                        del self._clients[next(iter(self._clients))]
                    self._clients[key] = client
        return self._clients[key]

    async def close(self) -> None:
        pools, self._pools = self._pools, {}
        self._clients.clear()
        for pool in pools.values():
            await pool.aclose()


class _ProxyTransport(httpx2.AsyncBaseTransport):
    """Routes each request by the given settings, where httpx would read the process's own."""

    def __init__(self, network: NetworkSettings) -> None:
        self._network = network
        self._transports: dict[str | None, httpx2.AsyncHTTPTransport] = {}
        if network.ca_file:
            self._tls = ssl.create_default_context(cafile=network.ca_file)
        elif network.ca_dir:
            self._tls = ssl.create_default_context(capath=network.ca_dir)
        else:
            self._tls = httpx2.create_ssl_context(trust_env=False)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        proxy = self._network.proxy_for(url.scheme, url.host, url.port)
        if proxy not in self._transports:
            try:
                self._transports[proxy] = httpx2.AsyncHTTPTransport(
                    self._tls, limits=_LIMITS, proxy=self._proxy(proxy) if proxy else None
                )
            except (ValueError, httpx2.InvalidURL):
                raise httpx2.ProxyError("the proxy variable is not a valid URL") from None
        return await self._transports[proxy].handle_async_request(request)

    def _proxy(self, url: str) -> httpx2.Proxy:
        return httpx2.Proxy(url, ssl_context=self._tls if url.startswith("https:") else None)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


def _open_pool(network: NetworkSettings) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        transport=_ProxyTransport(network),
        trust_env=False,
        # A cookie set for one key must not be sent with another.
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
    )
