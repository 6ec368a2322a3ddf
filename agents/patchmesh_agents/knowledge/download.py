"""Downloads a URL within size and time limits, checking the address of every redirect."""

import asyncio
import socket
import ssl
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

import httpx2

from patchmesh_domain.errors import PatchmeshError
from patchmesh_network.addresses import PrivateAddress, is_local
from patchmesh_network.checked import send_checked
from patchmesh_network.settings import NetworkSettings
from patchmesh_workspace.sandbox.network.registry_settings import RegistrySettings
from patchmesh_workspace.sandbox.network.trust import trusted_certificates, verifying_context
from patchmesh_workspace.sandbox.network.urls import Origin, parse_url

_TIMEOUT_SECONDS = 60
_MAX_REDIRECTS = 8
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"User-Agent": "patchmesh", "Accept": "*/*", "Accept-Encoding": "gzip"}


class Unreachable(PatchmeshError):
    """A source is unavailable. The message names at most its host, as a URL may contain a key."""


class Response(NamedTuple):
    """An HTTP response with its decompressed body."""

    status: int
    headers: Mapping[str, str]
    body: bytes  # one byte longer than the limit, if the limit was exceeded


async def download(
    url: str,
    environment: Mapping[str, str],
    *,
    limit: int,
    trusted: bool = False,
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
) -> Response:
    """GET a URL and follow its redirects, or POST `body` and follow none.

    A `trusted` URL is one that the local user or the operator chose. Its own origin may be private,
    and so may HTTPS on the same host. Every other destination must be public. A login in the URL is
    sent only to its own origin. The proxy and certificate settings come from `environment`.
    """
    network = NetworkSettings.from_env(environment).bypassing_loopback()
    tls = await asyncio.to_thread(_tls_context, environment)
    try:
        first = parse_url(url)
        exempt = [first.origin, Origin("https", first.origin.host, 443)] if trusted else []
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            for _ in range(_MAX_REDIRECTS):
                origin = parse_url(url).origin
                request = _request(url, origin, headers or {}, body)
                if first.authorization and origin == first.origin:
                    request.headers["Authorization"] = first.authorization
                check = None if origin in exempt else is_local
                async with send_checked(request, network, tls, check) as response:
                    target = response.headers.get("location")
                    if response.status_code not in _REDIRECTS or not target or body is not None:
                        return await _read(response, limit)
                url = urljoin(url, target)
    except (TimeoutError, httpx2.TimeoutException):
        raise Unreachable("it did not answer in time") from None
    except socket.gaierror:
        raise Unreachable("its host name could not be resolved") from None
    except (PrivateAddress, OSError, httpx2.NetworkError, httpx2.ProxyError) as error:
        raise Unreachable(str(error) or "the connection was lost") from None
    except httpx2.HTTPError:  # the message can quote a header, and with it a key
        raise Unreachable("its response was incomplete, or not valid HTTP") from None
    except (ValueError, httpx2.InvalidURL):
        raise Unreachable("it does not lead to a valid http or https URL") from None
    raise Unreachable("it redirects too often")


def _tls_context(environment: Mapping[str, str]) -> ssl.SSLContext:
    return verifying_context(trusted_certificates(RegistrySettings(environment)))


def _request(
    url: str, origin: Origin, headers: Mapping[str, str], body: bytes | None
) -> httpx2.Request:
    """Build the request from the parsed origin, so that httpx cannot read another host in `url`."""
    parts = urlsplit(url)
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    target = quote(target, safe="%/?&=+:@,;$!*'()[]~", errors="surrogateescape")
    address = f"{origin.scheme}://{origin.endpoint}{target}"
    method = "GET" if body is None else "POST"
    return httpx2.Request(method, address, headers={**_HEADERS, **headers}, content=body)


async def _read(response: httpx2.Response, limit: int) -> Response:
    # Nested compression can expand without bound while it yields no output to count.
    if "," in response.headers.get("content-encoding", ""):
        raise Unreachable("its response is compressed more than once")
    content = bytearray()
    async for chunk in response.aiter_bytes():  # httpx2 decompresses at most 1 MiB at a time
        content += chunk
        if len(content) > limit:
            break
    return Response(response.status_code, response.headers, bytes(content[: limit + 1]))
