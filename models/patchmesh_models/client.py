"""One call to a model."""

import asyncio
import hashlib
from collections.abc import Mapping, Sequence
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Self

import httpx2
from msgspec.structs import replace

from patchmesh_domain.agent.messages import ModelReply, ToolCall, ToolSpec
from patchmesh_domain.redaction import redact
from patchmesh_domain.spend.amounts import Tokens
from patchmesh_domain.text import headline
from patchmesh_models.access import ProviderCredentials
from patchmesh_models.connections import Connections
from patchmesh_models.conversation import Conversation
from patchmesh_models.diagnosis import Diagnosis, diagnose
from patchmesh_models.dialects.dialect import CallOptions, StreamReader
from patchmesh_models.embeddings import Embeddings, read_embeddings
from patchmesh_models.errors import NotAModel, ProviderError, StreamFailure
from patchmesh_models.prices import load_price_lists
from patchmesh_models.providers import PROVIDERS, name_of, provider_of
from patchmesh_models.wire import byte_size, encode, read_events, well_formed

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

BYTES_PER_TOKEN = 4


class Models:
    """A process needs only one."""

    def __init__(self) -> None:
        self._connections = Connections()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connections.close()

    async def warm(self, access: ProviderCredentials, providers: Sequence[str] = ()) -> None:
        """Load the prices, and the SDKs of `access` and `providers`, ahead of the first call."""
        await asyncio.to_thread(load_price_lists)
        for name in (*access.providers, *providers):
            # Bad settings matter only if this provider is called, and the call reports them.
            with suppress(Exception):
                await self._connections.client(access, PROVIDERS[name].sdk)

    async def call(
        self,
        access: ProviderCredentials,
        model: str,
        conversation: Conversation,
        *,
        max_tokens: int,
        headers: Mapping[str, str],
        must_call: Sequence[ToolSpec] = (),
    ) -> ModelReply:
        """Make one attempt. It returns a whole reply or raises `ProviderError`.

        `must_call` names the tools that the reply has to choose from, where the API can say so.
        """
        client = await self._client(access, model)
        provider = provider_of(model)
        ask = CallOptions(max_tokens, must_call, _cache_key(headers))
        body = conversation.request(model, ask)
        reader = provider.dialect.reader(ask)
        try:
            response = await client.post(
                provider.dialect.path,
                cast_to=httpx2.Response,
                content=body,
                options={"headers": headers},
                stream=True,
            )
            return await _receive(response, reader, model, conversation)
        except Exception as error:
            if (diagnosis := diagnose(error)) is None:
                raise
            tokens = _tokens_so_far(reader, conversation) if diagnosis.maybe_billed else None
            # The SDK's exception holds the request, and so the key.
            raise _provider_error(access, model, diagnosis, tokens) from None

    async def embed(
        self,
        access: ProviderCredentials,
        model: str,
        texts: Sequence[str],
        *,
        headers: Mapping[str, str],
    ) -> Embeddings:
        """Make one attempt. It returns a vector for each text or raises `ProviderError`."""
        client = await self._client(access, model)
        body = encode({"model": name_of(model), "input": texts, "encoding_format": "float"})
        estimate = Tokens(input=sum(map(byte_size, texts)) // BYTES_PER_TOKEN + 1)
        try:
            response = await client.post(
                "/embeddings", cast_to=httpx2.Response, content=body, options={"headers": headers}
            )
            return read_embeddings(response.content, len(texts), estimate)
        except Exception as error:
            if (diagnosis := diagnose(error)) is None:
                raise
            tokens = estimate if diagnosis.maybe_billed else None
            raise _provider_error(access, model, diagnosis, tokens) from None

    async def _client(
        self, access: ProviderCredentials, model: str
    ) -> "AsyncAnthropic | AsyncOpenAI":
        access.require(model)
        try:
            return await self._connections.client(access, provider_of(model).sdk)
        except Exception as error:
            found = Diagnosis("permanent", f"its settings cannot be used: {error}")
            raise _provider_error(access, model, found, None) from None


async def _receive(
    response: httpx2.Response, reader: StreamReader, model: str, conversation: Conversation
) -> ModelReply:
    try:
        async with aclosing(response), aclosing(read_events(response.aiter_bytes())) as events:
            async for event in events:
                reader.feed(event)
        if reader.stop is None:
            streamed = reader.produced or "event-stream" in response.headers.get("content-type", "")
            if streamed:
                raise StreamFailure("the stream ended before the reply")
            raise NotAModel("an event stream")
        draft = reader.draft(conversation.call_ids)
        calls = (ToolCall(*map(well_formed, (c.id, c.name, c.arguments))) for c in draft.calls)
        return ModelReply(
            model,
            well_formed(draft.text),
            tuple(calls),
            reader.stop,
            reader.tokens or _tokens_so_far(reader, conversation),
            draft.native.decode(),
        )
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise StreamFailure(f"the stream was malformed ({error!r})") from None


def _tokens_so_far(reader: StreamReader, conversation: Conversation) -> Tokens:
    known = reader.tokens or Tokens(input=conversation.size // BYTES_PER_TOKEN + 1)
    return replace(known, output=max(known.output, -(-reader.produced // BYTES_PER_TOKEN)))


def _cache_key(headers: Mapping[str, str]) -> str:
    names = [headers.get("x-patchmesh-task"), headers.get("x-patchmesh-step")]
    # A digest, because the key may have only 64 characters.
    return hashlib.sha256(encode(names)).hexdigest()[:32] if any(names) else ""


def _provider_error(
    access: ProviderCredentials, model: str, diagnosis: Diagnosis, tokens: Tokens | None
) -> ProviderError:
    reason = " ".join(redact(diagnosis.reason, access.variables).split())
    return ProviderError(
        headline(f"{model}: {reason}", 500),
        diagnosis.kind,
        retry_after=diagnosis.retry_after,
        tokens=tokens,
        unreachable=diagnosis.unreachable,
    )
