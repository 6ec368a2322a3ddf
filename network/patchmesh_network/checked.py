"""Sends a request to an untrusted URL without reaching a local or private address."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from ipaddress import IPv4Address, IPv6Address, ip_address

import httpx2

from patchmesh_network.settings import NetworkSettings

AddressCheck = Callable[[IPv4Address | IPv6Address], bool]

_LOCAL_SUFFIXES = (".localhost", ".local", ".internal", ".home.arpa")


class PrivateAddress(Exception):
    """The request was not sent, because its host is local or private."""


@asynccontextmanager
async def send_checked(
    request: httpx2.Request,
    network: NetworkSettings,
    tls: ssl.SSLContext,
    is_private: AddressCheck | None,
) -> AsyncIterator[httpx2.Response]:
    """Send one request and yield its streamed response. `is_private=None` allows any address.

    Without a proxy, the connection goes to an address that passed the check. Connecting by name
    would look the host up again, and could get another answer (DNS rebinding). The `Host` header
    and the certificate check still use the name.

    This uses a transport rather than a client, which would log the URL with any key in it.
    """
    url, host = request.url, request.url.raw_host.decode()
    port = url.port or (443 if url.scheme == "https" else 80)
    proxy = network.proxy_for(url.scheme, host, port)
    addresses = await _allowed_addresses(host, port, is_private, proxied=bool(proxy))
    errors = []
    async with httpx2.AsyncHTTPTransport(tls, proxy=_proxy(proxy, tls)) as transport:
        for address in [host] if proxy else addresses:
            request.url = url.copy_with(host=address)
            seconds = 10 if proxy or address == addresses[-1] else 3
            request.extensions = {"sni_hostname": host, "timeout": {"connect": seconds}}
            try:
                response = await transport.handle_async_request(request)
            except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                errors.append(error)
                continue
            async with aclosing(response):
                yield response
            return
    raise errors[0]


async def _allowed_addresses(
    host: str, port: int, is_private: AddressCheck | None, *, proxied: bool
) -> list[str]:
    """Return the host's addresses that pass the check. With a proxy, the list may be empty."""
    if is_private is None:
        return [] if proxied else await _resolve(host, port)
    try:
        addresses = await _resolve(host, port)
    except socket.gaierror:
        if not proxied:
            raise
        # On some networks, only the proxy can resolve public names.
        if "." in host and not host.endswith(_LOCAL_SUFFIXES):
            return []
        addresses = []
    public = [address for address in addresses if not is_private(ip_address(address))]
    # A proxy chooses among the addresses itself, so all of them must be public.
    if not public or (proxied and public != addresses):
        raise PrivateAddress(f"{host}:{port} is a local or private address")
    return public


async def _resolve(host: str, port: int) -> list[str]:
    records = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in records))


def _proxy(url: str | None, tls: ssl.SSLContext) -> httpx2.Proxy | None:
    if url is None:
        return None
    try:
        return httpx2.Proxy(url, ssl_context=tls if url.startswith("https:") else None)
    except (ValueError, httpx2.InvalidURL):  # their messages can contain the proxy's password
        raise httpx2.ProxyError("the proxy variable is not a valid URL") from None
