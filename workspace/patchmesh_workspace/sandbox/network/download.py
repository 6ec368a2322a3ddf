"""One HTTP exchange with a public address, or with an origin that a person has chosen."""

import asyncio
import socket
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

import h11

from patchmesh_domain.errors import EnvironmentProblem, PatchmeshError
from patchmesh_workspace.sandbox.network.messages import Peer
from patchmesh_workspace.sandbox.network.routes import AddressRefused, Routes
from patchmesh_workspace.sandbox.network.survey import RegistrySettings
from patchmesh_workspace.sandbox.network.trust import trusted_certificates, verifying_context
from patchmesh_workspace.sandbox.network.upstream import Upstream
from patchmesh_workspace.sandbox.network.urls import Origin, parse_url

_SECONDS = 60
_MAX_REDIRECTS = 8
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"User-Agent": "patchmesh", "Accept": "*/*", "Accept-Encoding": "gzip"}


class Unreachable(PatchmeshError):
    """Its message has no part of the URL but the host, since the rest may hold a key."""


class Response(NamedTuple):
    status: int
    headers: dict[str, str]  # names in lower case
    body: bytes  # it ends a little past the limit, if there was more


async def download(
    url: str,
    environment: Mapping[str, str],
    *,
    limit: int,
    chosen: bool = False,
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
) -> Response:
    """A `chosen` URL's own host may be private. No host that it redirects to may be.

    With a body it is a POST, which follows no redirect.
    """
    try:
        first = parse_url(url)
        host = first.origin.host
        own = [first.origin, Origin("https", host, 443)] if chosen else []
        routes = await asyncio.to_thread(_routes, environment, own)
        login = {"Authorization": first.authorization} if first.authorization else {}
        async with asyncio.timeout(_SECONDS):
            for _ in range(_MAX_REDIRECTS):
                at_home = parse_url(url).origin == first.origin
                sent = {**_HEADERS, **(headers or {}), **(login if at_home else {})}
                response = await _exchange(routes, url, sent, body, limit)
                target = response.headers.get("location")
                if response.status not in _REDIRECTS or not target or body is not None:
                    return response
                url = urljoin(url, target)
    except AddressRefused:
        raise Unreachable(f"{routes.refused[-1]} is a local or private address") from None
    except TimeoutError:
        raise Unreachable("it did not answer in time") from None
    except socket.gaierror:
        raise Unreachable("its host's name is not known") from None
    except (OSError, EnvironmentProblem) as error:
        raise Unreachable(getattr(error, "strerror", None) or str(error) or "no answer") from None
    except (h11.ProtocolError, zlib.error):
        raise Unreachable("the exchange broke off, or was not valid HTTP") from None
    except ValueError:
        raise Unreachable("it leads to no http or https address") from None
    raise Unreachable("it redirects too often")


def _routes(environment: Mapping[str, str], chosen: Iterable[Origin]) -> Routes:
    survey = RegistrySettings(environment)
    return Routes(chosen, Upstream(survey), verifying_context(trusted_certificates(survey)))


async def _exchange(
    routes: Routes, url: str, headers: dict[str, str], body: bytes | None, limit: int
) -> Response:
    origin, parts = parse_url(url).origin, urlsplit(url)
    target = (parts.path or "/") + f"?{parts.query}" * bool(parts.query)
    target = quote(target, safe="%/?&=+:@,;$!*'()[]~", errors="surrogateescape")
    headers = {"Host": origin.host_header, "Connection": "close", **headers}
    if body is not None:
        headers["Content-Length"] = str(len(body))
    if relay := routes.relay_for(origin):
        target = f"http://{origin.host_header}{target}"
        headers |= {"Proxy-Authorization": relay.authorization} if relay.authorization else {}
    method = "GET" if body is None else "POST"
    request = h11.Request(method=method, target=target, headers=list(headers.items()))
    peer = Peer(await routes.open(origin, tunnel=False), h11.CLIENT)
    try:
        for event in (request, h11.Data(body or b""), h11.EndOfMessage()):
            await peer.send(event)
        while not isinstance(response := await peer.receive(), h11.Response):
            pass  # early hints
        received = {k.decode(): v.decode(errors="replace") for k, v in response.headers}
        gzip = zlib.decompressobj(31) if received.get("content-encoding") == "gzip" else None
        content = bytearray()
        while len(content) <= limit and isinstance(data := await peer.receive(), h11.Data):
            content += gzip.decompress(data.data, limit + 1 - len(content)) if gzip else data.data
    finally:
        peer.stream.abort()
    return Response(response.status_code, received, bytes(content))
