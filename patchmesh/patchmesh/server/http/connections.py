"""Closes HTTP connections that have had no request in progress for too long.

Uvicorn's keep-alive timeout starts only after a response, and any byte resets it. On its own it
would keep a connection open for ever that sends nothing, or sends its headers one byte at a time.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

KEEP_ALIVE_SECONDS = 75  # longer than clients and proxies keep an idle connection
_HEAD_SECONDS = 30
_STATE_KEY = "patchmesh.connection"


class TimedConnection(H11Protocol):
    """A uvicorn protocol with an idle timeout. The application must be wrapped in `timed`."""

    def __init__(self, *, app_state: dict[str, Any], **more: Any) -> None:
        super().__init__(app_state={**app_state, _STATE_KEY: self}, **more)
        self.__transport: asyncio.Transport | None = None
        self.__timer: asyncio.TimerHandle | None = None
        self.__requests = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.__transport = transport
        self.__close_in(_HEAD_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self.__stop_timer()
        self.__transport = None
        super().connection_lost(exc)

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Suspend the timeout while a request is handled, so that an event stream stays open."""
        self.__requests += 1
        self.__stop_timer()
        try:
            yield
        finally:
            self.__requests -= 1
            if not self.__requests:
                self.__close_in(KEEP_ALIVE_SECONDS + _HEAD_SECONDS)

    def __close_in(self, seconds: float) -> None:
        if (transport := self.__transport) is None:
            return
        unsent = transport.get_write_buffer_size()

        def expire() -> None:
            if transport.get_write_buffer_size() < unsent:  # a download is making progress
                self.__close_in(seconds)
            else:
                transport.abort()

        self.__timer = asyncio.get_running_loop().call_later(seconds, expire)

    def __stop_timer(self) -> None:
        if self.__timer:
            self.__timer.cancel()


def timed(app: ASGIApp) -> ASGIApp:
    """Wrap an application, so that each `TimedConnection` knows when a request is in progress."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        with scope["state"][_STATE_KEY].answering():
            await app(scope, receive, send)

    return call
