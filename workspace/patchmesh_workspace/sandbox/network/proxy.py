"""The gateway's HTTP proxy, which adds credentials to requests for private registries."""

import hmac
import re
import ssl
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

import h11

from patchmesh_workspace.sandbox.network.messages import Peer, request_headers, response_headers
from patchmesh_workspace.sandbox.network.registries import Registry, authorization_for
from patchmesh_workspace.sandbox.network.routes import AddressRefused, Routes
from patchmesh_workspace.sandbox.network.streams import Stream, splice
from patchmesh_workspace.sandbox.network.urls import Origin, parse_url


@dataclass(frozen=True)
class Proxy:
    """The proxy's configuration, shared by all of its connections."""

    routes: Routes
    registries: Sequence[Registry]
    safe_headers: Sequence[bytes]  # see `RegistrySettings.safe_headers`
    tls: ssl.SSLContext | None  # terminates TLS for the HTTPS registries that have credentials
    login: str | None = field(repr=False)  # the Proxy-Authorization that clients must send, if any

    async def handle(self, stream: Stream) -> None:
        await _ClientSession(self, stream, None).run()


class _ClientSession:
    """One client's requests: to the proxy itself, or inside a tunnel to a private registry."""

    def __init__(self, proxy: Proxy, stream: Stream, tunnel_origin: Origin | None) -> None:
        self._proxy = proxy
        self._client = Peer(stream, h11.SERVER)
        self._tunnel_origin = tunnel_origin
        self._server: tuple[Origin, Peer] | None = None

    async def run(self) -> None:
        client = self._client
        try:
            while isinstance(request := await client.receive(), h11.Request):
                await self._handle_request(request)
                if not client.reuse():
                    break
        except AddressRefused as error:
            await client.reject(HTTPStatus.FORBIDDEN, str(error))
        except OSError as error:
            if client.http.our_state is not h11.IDLE:
                await client.reject(HTTPStatus.BAD_GATEWAY, str(error) or "no answer in time")
        except (h11.ProtocolError, ValueError):
            # The error's message is not shown, because it can quote a header with credentials.
            if self._server and self._server[1].http.their_state is h11.ERROR:
                await client.reject(HTTPStatus.BAD_GATEWAY, "the server's answer is malformed")
            else:
                await client.reject(HTTPStatus.BAD_REQUEST, "the request is malformed")
        finally:
            self._close_server()

    async def _handle_request(self, request: h11.Request) -> None:
        target = request.target.decode()
        if self._tunnel_origin:
            if not target.startswith("/") or request.method == b"CONNECT":
                raise ValueError
            await self._relay(request, self._tunnel_origin, target)
        elif not self._is_authenticated(request):
            await self._client.reject(HTTPStatus.PROXY_AUTHENTICATION_REQUIRED, "wrong password")
        elif request.method == b"CONNECT":
            await self._tunnel(parse_url(f"https://{target}").origin)
        else:
            path = re.sub(r"^[^/]*//[^/?#]*/?", "/", target)
            await self._relay(request, parse_url(target).origin, path)

    def _is_authenticated(self, request: h11.Request) -> bool:
        given = dict(request.headers).get(b"proxy-authorization", b"")
        return not self._proxy.login or hmac.compare_digest(given, self._proxy.login.encode())

    async def _tunnel(self, origin: Origin) -> None:
        """Handle CONNECT: intercept it for a registry with credentials, or else just copy bytes."""
        client = self._client
        if not isinstance(await client.receive(), h11.EndOfMessage):
            raise ValueError
        established = h11.Response(status_code=200, headers=[], reason="Connection established")
        for registry in self._proxy.registries:
            if registry.authorization and registry.origin.endpoint == origin.endpoint:
                await client.send(established)
                # Some clients tunnel to plain HTTP servers too.
                if registry.origin.scheme == "https":
                    assert self._proxy.tls
                    await client.stream.writer.start_tls(self._proxy.tls)
                await _ClientSession(self._proxy, client.stream, registry.origin).run()
                return
        server = await self._proxy.routes.open(origin, tunnel=True)
        try:
            await client.send(established)
            await server.send(client.http.trailing_data[0])
            await splice(client.stream, server)
        finally:
            server.abort()

    async def _relay(self, request: h11.Request, origin: Origin, target: str) -> None:
        """Forward one request. Redirects go back to the client, so that each request is checked."""
        method, authorization = request.method.decode(), None
        if not _has_body(request):
            authorization = authorization_for(self._proxy.registries, method, origin, target)
        headers = request_headers(request, authorization, self._proxy.safe_headers)
        headers.insert(0, (b"Host", origin.host_header.encode()))
        if relay := self._proxy.routes.relay_for(origin):
            if method == "TRACE":  # its answer would show the proxy's password
                raise AddressRefused("TRACE is not relayed")
            target = f"http://{origin.host_header}{target}"
            if relay.authorization:
                headers.append((b"Proxy-Authorization", relay.authorization.encode()))
        forwarded = h11.Request(method=method, target=target, headers=headers)
        server, response = await self._forward(origin, forwarded)
        headers = response_headers(response, authorization)
        await self._client.send(
            h11.Response(status_code=response.status_code, headers=headers, reason=response.reason)
        )
        await server.pass_body(self._client)
        if not server.reuse():
            self._close_server()

    async def _forward(self, origin: Origin, request: h11.Request) -> tuple[Peer, h11.Response]:
        """Send a request to its server, and return the connection and the response's head."""
        if not _has_body(request):
            await self._client.receive()
            # Reuse the connection only for a read: the server may have closed it, and only a read
            # is safe to repeat on a new one.
            if self._server and self._server[0] == origin and request.method in (b"GET", b"HEAD"):
                with suppress(ConnectionError, h11.RemoteProtocolError):
                    return self._server[1], await self._exchange(self._server[1], request)
        self._close_server()
        server = Peer(await self._proxy.routes.open(origin, tunnel=False), h11.CLIENT)
        self._server = origin, server
        return server, await self._exchange(server, request)

    async def _exchange(self, server: Peer, request: h11.Request) -> h11.Response:
        await server.send(request)
        if _has_body(request):
            if self._client.http.they_are_waiting_for_100_continue:
                await self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
            await self._client.pass_body(server)
        else:
            await server.send(h11.EndOfMessage())
        while isinstance(event := await server.receive(), h11.InformationalResponse):
            pass
        if not isinstance(event, h11.Response):
            raise ConnectionError("the server gave no answer")
        return event

    def _close_server(self) -> None:
        if self._server:
            self._server[1].stream.abort()
            self._server = None


def _has_body(request: h11.Request) -> bool:
    headers = dict(request.headers)
    return b"transfer-encoding" in headers or headers.get(b"content-length", b"0") != b"0"
