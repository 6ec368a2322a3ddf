"""Search requests to the indexer, over NATS request-reply.

They are not stored, because the step that asks records the result in its own journal.
"""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable

import nats.errors
from msgspec.structs import replace
from nats.aio.client import Client
from nats.aio.msg import Msg

from patchmesh_bus.connections import subscribed
from patchmesh_bus.nats.blobs import Blobs
from patchmesh_bus.nats.holders import holding, is_held
from patchmesh_bus.nats.streams import subject
from patchmesh_domain.agent.search import SearchQuery, SearchResult
from patchmesh_domain.spend.amounts import Amount, BudgetReservation

log = logging.getLogger("patchmesh.indexer")

_CHECK_SECONDS = 2
_ANSWER_SECONDS = 4
_REQUEST_ID_HEADER = "Patchmesh-Question"


class Searches:
    """Both ends of a search: `ask` for workers, and `serve` for indexers."""

    def __init__(self, client: Client, blobs: Blobs) -> None:
        self._client = client
        self._blobs = blobs

    async def ask(self, query: SearchQuery, seconds: float) -> SearchResult:
        """Send a query, and wait up to `seconds`. If its indexer dies meanwhile, ask another.

        If no answer says what was spent, the query's whole allowance is reported as unconfirmed.
        """
        name, unknown = os.urandom(8).hex(), BudgetReservation(unconfirmed=query.allowance)
        asking = asyncio.create_task(self._ask(query, name, seconds))
        try:
            async with asyncio.timeout(seconds):
                while not (await asyncio.wait([asking], timeout=_CHECK_SECONDS))[0]:
                    held = await is_held(self._client, subject("search", name), _ANSWER_SECONDS)
                    if not (held or asking.done()):
                        # The first indexer may have spent the allowance, so the second gets none.
                        result = await self._ask(replace(query, allowance=Amount()), name, seconds)
                        return replace(result, tab=unknown)
                return asking.result()
        except (TimeoutError, nats.errors.OutboundBufferLimitError):
            return SearchResult((), unknown, "the index is not ready yet")
        finally:
            asking.cancel()
            await asyncio.gather(asking, return_exceptions=True)

    async def _ask(self, query: SearchQuery, name: str, seconds: float) -> SearchResult:
        data, headers = await self._blobs.encode(query), {_REQUEST_ID_HEADER: name}
        try:
            reply = await self._client.request(subject("search"), data, seconds, headers=headers)
        except nats.errors.NoRespondersError:
            return SearchResult((), BudgetReservation(), "no indexer is running")
        return await self._blobs.decode(reply.data, SearchResult)

    async def serve(self, find: Callable[[SearchQuery], Awaitable[SearchResult]]) -> None:
        """Answer queries with `find`, concurrently, until cancelled."""

        async def answer(message: Msg) -> None:
            try:
                name = subject("search", (message.headers or {}).get(_REQUEST_ID_HEADER, "unnamed"))
                async with holding(self._client, name):
                    result = await find(await self._blobs.decode(message.data, SearchQuery))
                    await message.respond(await self._blobs.encode(result))
            except Exception:
                log.exception("a search got no answer")

        async def receive(message: Msg) -> None:
            group.create_task(answer(message))

        requests = subscribed(self._client, subject("search"), receive, queue="indexer")
        async with asyncio.TaskGroup() as group, requests:
            await asyncio.Event().wait()
