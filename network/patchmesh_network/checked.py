"""Sends a request to an untrusted URL without reaching a local or private address."""

import ssl
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import httpx2

from patchmesh_network.addresses import AddressCheck, allowed_addresses
from patchmesh_network.client import parse_proxy
from patchmesh_network.settings import NetworkSettings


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
    addresses = await allowed_addresses(host, port, is_private, proxied=bool(proxy))
    errors = []
    async with httpx2.AsyncHTTPTransport(tls, proxy=parse_proxy(proxy, tls)) as transport:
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
