"""Connecting to NATS and Redis, and retrying calls while a server restarts."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import nats.errors
import nats.js.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from patchmesh_bus.credentials import nats_options, redis_options, without_login
from patchmesh_domain.errors import PatchmeshError, UsageError

if TYPE_CHECKING:
    from redis.asyncio import Redis

T = TypeVar("T")
log = logging.getLogger("patchmesh.bus")

OUTAGE_TIMEOUT_SECONDS = 30
NATS_OUTAGES = (
    TimeoutError,
    nats.errors.NoRespondersError,
    nats.errors.OutboundBufferLimitError,
    nats.js.errors.NoStreamResponseError,
    nats.js.errors.ServiceUnavailableError,
)


class ServerUnavailable(PatchmeshError):
    """A server did not answer within the outage timeout. The operation can be retried later."""


async def retry_during_outage(
    call: Callable[[], Awaitable[T]], outages: tuple[type[Exception], ...] = NATS_OUTAGES
) -> T:
    """Repeat an idempotent call while it raises one of `outages`, for up to 30 seconds."""
    task = asyncio.current_task()
    assert task
    deadline = time.monotonic() + OUTAGE_TIMEOUT_SECONDS
    while True:
        cancels = task.cancelling()
        try:
            return await call()
        except outages as error:
            if time.monotonic() > deadline:
                raise ServerUnavailable(f"a server of the mesh does not answer: {error}") from error
        finally:
            # Both client libraries use asyncio.wait_for, which in Python 3.11 swallows a
            # cancellation that arrives together with the response.
            if task.cancelling() > cancels:
                raise asyncio.CancelledError
        await asyncio.sleep(0.2)


async def connect_nats(url: str) -> Client:
    """Connect to NATS, or raise UsageError. Once connected, the client reconnects forever."""
    if url.lower().startswith(("ws:", "wss:")):
        raise UsageError("NATS over WebSockets is not supported; use nats:// or tls://")
    errors: list[Exception] = []

    async def note(error: Exception) -> None:
        await _log_error(error)
        errors[:] = [error]

    async def connect(*, verbose: bool) -> Client:
        client = Client()
        # Allow one attempt at first, or a wrong address would be retried forever.
        await client.connect(
            [server.strip() for server in url.split(",") if server.strip()],
            error_cb=note,
            verbose=verbose,
            max_reconnect_attempts=1,
            reconnect_time_wait=0.25,  # type: ignore[arg-type]
            ping_interval=10,  # to fail over from a server that has stopped responding
            **nats_options(url, os.environ),
        )
        return client

    try:
        client = await connect(verbose=False)
    except (OSError, ValueError, nats.errors.Error) as error:
        if errors and isinstance(errors[0], BrokenPipeError | ConnectionResetError):
            # The client sends CONNECT and PING separately. A server that refuses the login
            # between the two resets the connection, and its reason is lost. A verbose client
            # waits for the answer to CONNECT, so it always reads the reason.
            with suppress(OSError, nats.errors.Error):
                await (await connect(verbose=True)).close()
        raise _unreachable("NATS", url, errors[0] if errors else error) from None
    client.options["max_reconnect_attempts"] = -1
    return client


async def connect_when_listening(url: str) -> Client:
    """Connect to a server that this process has just started, however long that takes."""
    return await nats.connect(
        url, error_cb=_log_error, max_reconnect_attempts=-1, reconnect_time_wait=0.005
    )


async def _log_error(error: Exception) -> None:
    log.debug("NATS: %r", error)


@asynccontextmanager
async def subscribed(
    client: Client, subject: str, callback: Callable[[Msg], Awaitable[None]], queue: str = ""
) -> AsyncIterator[None]:
    """Call `callback` with each message on a subject while the block runs."""
    subscription = await client.subscribe(subject, queue, callback)
    try:
        yield
    finally:
        with suppress(nats.errors.Error):
            await subscription.unsubscribe()


def _unreachable(server: str, url: str, error: Exception) -> UsageError:
    # A parser's error message for a malformed URL can quote the password.
    malformed = isinstance(error, ValueError) and not isinstance(error, OSError)
    reason = "the URL or the credentials are malformed" if malformed else str(error) or "no answer"
    if isinstance(error, BrokenPipeError | ConnectionResetError):
        reason = "it closed the connection; check the password and the certificate"
    return UsageError(f"cannot reach {server} at {without_login(url)}: {reason}")


class RedisStore:
    """A lazily created Redis client: it is slow to import, and submitting a task needs none."""

    def __init__(self, url: str) -> None:
        self._url = url

    @cached_property
    def client(self) -> Redis:
        from redis.asyncio.client import Redis
        from redis.asyncio.connection import BlockingConnectionPool

        options = redis_options(self._url, os.environ)
        return Redis.from_pool(BlockingConnectionPool.from_url(self._url, **options))

    async def do(self, call: Callable[[Redis], Awaitable[T]]) -> T:
        """Run an idempotent call on the client, retrying it while Redis is unavailable."""
        from redis import exceptions

        outages = (exceptions.ConnectionError, exceptions.TimeoutError)
        return await retry_during_outage(lambda: call(self.client), outages)

    async def require_reachable(self) -> None:
        from redis.exceptions import RedisError

        try:
            await self.client.ping()
        except (RedisError, OSError, ValueError) as error:
            raise _unreachable("Redis", self._url, error) from None

    async def close(self) -> None:
        if "client" in vars(self):
            await self.client.aclose()
