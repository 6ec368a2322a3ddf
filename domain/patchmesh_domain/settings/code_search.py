"""The operator's settings for code search. A repository cannot change them."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from patchmesh_domain.settings.values import Variable

STORE_TOKEN = "PATCHMESH_STORE_TOKEN"

_URL = re.compile(r"https?://[^\s/?#@]+(/[^\s?#]*)?")
_MODEL = re.compile(r"openai:\S+|local:([/~].+|\w[\w.-]*/\w[\w.-]*(/\S+\.onnx)?)")


class SearchSettings(Struct, frozen=True):
    """The operator's `[search]` table."""

    embedding_model: str | None = None
    embedding_url: str | None = None  # the base URL of a server with OpenAI's API
    # The variable that has that server's key.
    embedding_key_variable: Variable = "PATCHMESH_EMBEDDING_KEY"
    # The share of a task's budget that embedding may use.
    embedding_share: Annotated[float, Meta(ge=0, le=1)] = 0.1
    # Relative to the lexical ranking's weight of 1.
    embedding_weight: Annotated[float, Meta(ge=0, le=100)] = 0
    store: Literal["chroma", "milvus"] = "chroma"
    store_url: str | None = None  # None means a store in PATCHMESH_HOME
    rerank_model: str | None = None

    def __post_init__(self) -> None:
        model = self.embedding_model
        if model is not None and not _MODEL.fullmatch(model):
            raise ValueError(
                "embedding_model is openai:NAME, local:OWNER/NAME or local:/A/FOLDER, "
                f"not {model[:200]!r}"
            )
        if self.embedding_url is not None and not (model or "").startswith("openai:"):
            raise ValueError('embedding_url needs embedding_model = "openai:NAME"')
        for key, url in (("embedding_url", self.embedding_url), ("store_url", self.store_url)):
            if url is not None and not _URL.fullmatch(url):
                raise ValueError(f"{key} is an http:// or https:// address with no login or query")

    @property
    def uses_models(self) -> bool:
        return bool(self.embedding_model or self.rerank_model)
