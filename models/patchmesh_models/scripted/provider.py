"""What a provider does around its model: it checks a request, counts it and words the answer."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from patchmesh_domain.spend.amounts import Tokens
from patchmesh_models.scripted import history
from patchmesh_models.scripted.dialects.anthropic import MessagesApi
from patchmesh_models.scripted.dialects.api import Api, ScriptedReply
from patchmesh_models.scripted.dialects.chat import ChatApi
from patchmesh_models.scripted.dialects.responses import ResponsesApi
from patchmesh_models.scripted.http import Incoming, Outgoing, json_response, stream_response
from patchmesh_models.scripted.prefixes import Prefix, PromptCache, count_tokens, prefixes_of
from patchmesh_models.scripted.request import Request
from patchmesh_models.scripted.script import Fail, Say
from patchmesh_models.wire import byte_size

APIS: Mapping[str, Api] = {
    "/v1/messages": MessagesApi(),
    "/v1/responses": ResponsesApi(),
    "/v1/chat/completions": ChatApi(),
}
_LIMITS = ("max_tokens", "max_output_tokens", "max_completion_tokens")
_UNFINISHED = Say("This reply will not be finished, though much of it has been written.")


class RequestRejected(Exception):
    def __init__(self, kind: str, detail: str) -> None:
        self.kind = kind
        self.detail = detail


def parse(api: Api, incoming: Incoming) -> Request:
    with as_refusal():
        body = msgspec.json.decode(incoming.body)
        limit = next((int(body[name]) for name in _LIMITS if name in body), 0)
        blocks = list(api.blocks(body))
    return Request(
        api.provider, incoming.headers, incoming.body, body, incoming.received, blocks, limit
    )


@dataclass
class ScriptedProvider:
    key: str | None
    context_window: int | None
    strict: bool
    _cache: PromptCache = field(default_factory=PromptCache)

    def admit(self, api: Api, request: Request) -> list[Prefix]:
        if self.key is not None and _key(request) != self.key:
            raise RequestRejected("bad_key", _key(request))
        if self.strict:
            prefixes = prefixes_of(request)
            with as_refusal():
                history.require(request.model, "model: Field required")
                history.require(request.turn or request.last, "at least one message is required")
                api.check(request)
                history.require_paired_calls(request.blocks)
                if api.thinks:
                    history.require_intact_thoughts(request.blocks, prefixes)
        else:
            prefixes = [Prefix(sum([len(block.text) for block in request.blocks]), request.turn)]
        tokens = count_tokens(prefixes[-1].size)
        if self.context_window is not None and tokens > self.context_window:
            raise RequestRejected("overflow", f"{tokens} tokens > {self.context_window} maximum")
        return prefixes

    def reply(self, api: Api, request: Request, prefixes: list[Prefix], say: Say) -> ScriptedReply:
        if self.strict:
            prompt = self._cache.bill(request, prefixes, api.caching)
        else:
            prompt = Tokens(input=count_tokens(prefixes[-1].size))
        return _reply(request, prefixes[-1], say, prompt)


def render(api: Api, request: Request, reply: ScriptedReply) -> Outgoing:
    if request.body.get("stream"):
        return stream_response(api.events(reply, request))
    return json_response(200, api.whole(reply))


def fail(api: Api, request: Request, prefix: Prefix, failure: Fail) -> Outgoing:
    if failure.kind not in ("dropped", "broken_stream", "stream_error"):
        detail = _key(request) if failure.kind == "bad_key" else request.model
        return json_response(*api.error(failure.kind, detail), failure.retry_after)
    if failure.kind == "dropped" or not request.body.get("stream"):
        return Outgoing(b"", hang_up=True)
    reply = _reply(request, prefix, _UNFINISHED, Tokens(input=count_tokens(prefix.size)))
    begun = list(api.events(reply, request))[:-3]
    if failure.kind == "broken_stream":
        return stream_response(begun, broken=True)
    return stream_response([*begun, api.stream_error()])


def _reply(request: Request, prefix: Prefix, say: Say, prompt: Tokens) -> ScriptedReply:
    size = byte_size(say.text) + sum(byte_size(call.name + call.arguments) for call in say.calls)
    tokens = say.tokens or replace(prompt, output=count_tokens(size) or 1)
    tokens = replace(tokens, output=min(tokens.output, request.max_tokens or tokens.output))
    signature = history.sign(prefix, history.THOUGHT)
    return ScriptedReply(request.model, say, tokens, prefix.fingerprint, signature)


def _key(request: Request) -> str:
    bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
    return request.headers.get("x-api-key", bearer)


@contextmanager
def as_refusal() -> Iterator[None]:
    try:
        yield
    except history.Invalid as error:
        raise RequestRejected("invalid", str(error)) from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise RequestRejected("invalid", f"malformed request: {error!r}") from None
