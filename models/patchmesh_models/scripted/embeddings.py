"""The scripted embeddings API. Its vectors count words, so texts that share words are similar."""

import base64
import math
import re
import struct
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import msgspec

from patchmesh_models.scripted.apis.openai import OpenAIErrors
from patchmesh_models.scripted.history import RequestRejected, require, require_only
from patchmesh_models.scripted.http import HttpRequest, HttpResponse, json_response
from patchmesh_models.scripted.prefixes import count_tokens
from patchmesh_models.scripted.provider import rejecting_malformed
from patchmesh_models.scripted.script import Fail
from patchmesh_models.wire import Json, byte_size

PATH = "/v1/embeddings"

_PARAMETERS = frozenset({"dimensions", "encoding_format", "input", "model", "user"})
_MAX_INPUTS, _MAX_TOKENS = 2048, 300_000


@dataclass
class ScriptedEmbeddings:
    """Serves `/v1/embeddings` within OpenAI's limits, and records what it was asked."""

    key: str | None
    context_window: int = 8192
    synonyms: dict[str, str] = field(default_factory=dict)
    # Called with the texts of each valid request. It may delay the response or make it fail.
    script: Callable[[list[str]], Awaitable[Fail | None]] | None = None
    requests: list[HttpRequest] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)  # the texts that were embedded successfully
    billed: int = 0

    async def answer(self, incoming: HttpRequest) -> HttpResponse:
        self.requests.append(incoming)
        try:
            body, texts, tokens = self._validate(incoming)
        except RequestRejected as rejection:
            return json_response(*OpenAIErrors().error(rejection.kind, rejection.detail))
        if self.script and (failure := await self.script(texts)):
            if failure.kind in ("dropped", "broken_stream", "stream_error"):
                return HttpResponse(b"", disconnect=True)
            error = OpenAIErrors().error(failure.kind, body["model"])
            return json_response(*error, failure.retry_after)
        self.texts += texts
        self.billed += tokens
        data = [
            {"object": "embedding", "index": index, "embedding": self._embedding(text, body)}
            for index, text in enumerate(texts)
        ]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        answer = {"object": "list", "data": data, "model": body["model"], "usage": usage}
        return json_response(200, answer)

    def _validate(self, incoming: HttpRequest) -> tuple[Json, list[str], int]:
        """Return the request's body, texts and token count, or raise `RequestRejected`."""
        key = incoming.headers.get("authorization", "").removeprefix("Bearer ")
        if self.key not in (None, key):
            raise RequestRejected(key, "bad_key")
        with rejecting_malformed():
            body = msgspec.json.decode(incoming.body)
            require_only(body, _PARAMETERS)
            require(body.get("model"), "you must provide a model parameter")
            require(body.get("encoding_format", "float") in ("float", "base64"), "bad format")
            require(body.get("dimensions", 1) > 0, "'dimensions' must be positive.")
            texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
            require(0 < len(texts) <= _MAX_INPUTS and all(texts), "'$.input' is invalid.")
            tokens = [count_tokens(byte_size(text)) for text in texts]
            require(sum(tokens) <= _MAX_TOKENS, f"max {_MAX_TOKENS} tokens per request")
        if max(tokens) > (limit := self.context_window):
            raise RequestRejected(f"{max(tokens)} tokens > {limit} maximum", "overflow")
        return body, texts, sum(tokens)

    def _embedding(self, text: str, body: Json) -> list[float] | str:
        counts = [0] * body.get("dimensions", 256)
        for word in re.findall("[a-z]+", text.lower()) or [""]:
            counts[zlib.crc32(self.synonyms.get(word, word).encode()) % len(counts)] += 1
        length = math.hypot(*counts)
        vector = [count / length for count in counts]
        if body.get("encoding_format") == "base64":
            return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        return vector
