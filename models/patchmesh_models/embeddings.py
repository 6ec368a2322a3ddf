"""The answer of OpenAI's embeddings API, and of the servers that imitate it."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from patchmesh_domain.spend.amounts import Tokens
from patchmesh_models.errors import NotAModel


class Embeddings(NamedTuple):
    vectors: list[list[float]]
    tokens: Tokens


class _Item(Struct):
    embedding: list[float]
    index: int = 0


class _Usage(Struct):
    prompt_tokens: int | None = None


class _Answer(Struct):
    data: list[_Item]
    usage: _Usage | None = None


def read_embeddings(body: bytes, count: int, estimate: Tokens) -> Embeddings:
    try:
        answer = msgspec.json.decode(body, type=_Answer)
    except msgspec.DecodeError:
        raise NotAModel("a list of embeddings") from None
    vectors = [item.embedding for item in sorted(answer.data, key=lambda item: item.index)]
    if len(vectors) != count or len(set(map(len, vectors))) != 1 or not vectors[0]:
        raise NotAModel("a vector of one length for each text")
    used = answer.usage.prompt_tokens or 0 if answer.usage else 0
    return Embeddings(vectors, Tokens(input=used) if used > 0 else estimate)
