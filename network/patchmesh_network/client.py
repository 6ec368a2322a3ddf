"""The HTTP client for all outgoing requests, which uses a task's proxy and certificate settings."""

import ssl
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2

from patchmesh_network.settings import NetworkSettings

# Idle connections are kept long enough to survive a test run between two model calls.
_LIMITS = httpx2.Limits(max_keepalive_connections=100, keepalive_expiry=60)


class _ProxyTransport(httpx2.AsyncBaseTransport):
    """Chooses each request's proxy from the given settings, and not from `os.environ`."""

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
            self._transports[proxy] = httpx2.AsyncHTTPTransport(
                self._tls, limits=_LIMITS, proxy=parse_proxy(proxy, self._tls)
            )
        return await self._transports[proxy].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


def open_client(network: NetworkSettings) -> httpx2.AsyncClient:
    """Return a client that uses `network`, ignores the process's environment and keeps no cookies.

    It loads CA certificates, which blocks briefly. The caller must close it.
    """
    return httpx2.AsyncClient(
        transport=_ProxyTransport(network),
        trust_env=False,
        # A cookie set for one key must not be sent with another.
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
    )


def parse_proxy(url: str | None, tls: ssl.SSLContext) -> httpx2.Proxy | None:
    """Return the proxy at a URL, or None for no URL. Raises ProxyError if it is invalid."""
    if url is None:
        return None
    try:
        return httpx2.Proxy(url, ssl_context=tls if url.startswith("https:") else None)
    except (ValueError, httpx2.InvalidURL):  # their messages can contain the proxy's password
        raise httpx2.ProxyError("the proxy variable is not a valid URL") from None
