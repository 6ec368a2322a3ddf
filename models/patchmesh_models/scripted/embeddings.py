"""OpenAI's embeddings API. Texts are near each other as far as they have words in common."""

import base64
import math
import re
import struct
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import msgspec

from patchmesh_models.scripted.dialects.openai import OpenAIErrors
from patchmesh_models.scripted.history import require, require_only
from patchmesh_models.scripted.http import Incoming, Outgoing, json_response
from patchmesh_models.scripted.prefixes import count_tokens
from patchmesh_models.scripted.provider import RequestRejected, as_refusal
from patchmesh_models.scripted.script import Fail
from patchmesh_models.wire import Json, byte_size

PATH = "/v1/embeddings"

_PARAMETERS = frozenset({"dimensions", "encoding_format", "input", "model", "user"})
_MOST_INPUTS, _MOST_TOKENS = 2048, 300_000


@dataclass
class ScriptedEmbeddings:
    key: str | None
    context_window: int = 8192
    synonyms: dict[str, str] = field(default_factory=dict)
    # It sees each valid request's texts, and may hold the call or make it fail.
    script: Callable[[list[str]], Awaitable[Fail | None]] | None = None
    requests: list[Incoming] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)  # those that were embedded
    billed: int = 0

    async def answer(self, incoming: Incoming) -> Outgoing:
        self.requests.append(incoming)
        try:
            body, texts, tokens = self._admit(incoming)
        except RequestRejected as refusal:
            return json_response(*OpenAIErrors().error(refusal.kind, refusal.detail))
        if self.script and (failure := await self.script(texts)):
            if failure.kind in ("dropped", "broken_stream", "stream_error"):
                return Outgoing(b"", hang_up=True)
            refused = OpenAIErrors().error(failure.kind, body["model"])
            return json_response(*refused, failure.retry_after)
        self.texts += texts
        self.billed += tokens
        data = [
            {"object": "embedding", "index": index, "embedding": self._embedding(text, body)}
            for index, text in enumerate(texts)
        ]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        answer = {"object": "list", "data": data, "model": body["model"], "usage": usage}
        return json_response(200, answer)

    def _admit(self, incoming: Incoming) -> tuple[Json, list[str], int]:
        key = incoming.headers.get("authorization", "").removeprefix("Bearer ")
        if self.key not in (None, key):
            raise RequestRejected("bad_key", key)
        with as_refusal():
            body = msgspec.json.decode(incoming.body)
            require_only(body, _PARAMETERS)
            require(body.get("model"), "you must provide a model parameter")
            require(body.get("encoding_format", "float") in ("float", "base64"), "bad format")
            require(body.get("dimensions", 1) > 0, "'dimensions' must be positive.")
            texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
            require(0 < len(texts) <= _MOST_INPUTS and all(texts), "'$.input' is invalid.")
            tokens = [count_tokens(byte_size(text)) for text in texts]
            require(sum(tokens) <= _MOST_TOKENS, f"max {_MOST_TOKENS} tokens per request")
        if max(tokens) > self.context_window:
            raise RequestRejected(
                "overflow", f"{max(tokens)} tokens > {self.context_window} maximum"
            )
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
