"""Parses responses of OpenAI's embeddings API, and of compatible servers."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from patchmesh_domain.spend.amounts import Tokens
from patchmesh_models.errors import UnexpectedResponse


class Embeddings(NamedTuple):
    """A vector for each input text, in order, and the tokens that were billed."""

    vectors: list[list[float]]
    tokens: Tokens


class _Item(Struct):
    embedding: list[float]
    index: int = 0


class _Usage(Struct):
    prompt_tokens: int | None = None


class _Response(Struct):
    data: list[_Item]
    usage: _Usage | None = None


def read_embeddings(body: bytes, count: int, estimate: Tokens) -> Embeddings:
    """Parse a response with `count` vectors. `estimate` is used if it reports no usage."""
    try:
        response = msgspec.json.decode(body, type=_Response)
    except msgspec.DecodeError:
        raise UnexpectedResponse("a list of embeddings") from None
    vectors = [item.embedding for item in sorted(response.data, key=lambda item: item.index)]
    if len(vectors) != count or len(set(map(len, vectors))) != 1 or not vectors[0]:
        raise UnexpectedResponse("a vector of one length for each text")
    used = response.usage.prompt_tokens or 0 if response.usage else 0
    return Embeddings(vectors, Tokens(input=used) if used > 0 else estimate)
