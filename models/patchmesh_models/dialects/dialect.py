"""What every dialect provides."""

from collections.abc import Sequence, Set
from typing import NamedTuple, Protocol

from patchmesh_domain.agent.messages import Stop, ToolCall, ToolSpec, UserMessage
from patchmesh_domain.spend.amounts import Tokens
from patchmesh_models.wire import Json


class CallOptions(NamedTuple):
    """What one call asks for, apart from the conversation."""

    max_tokens: int
    must_call: Sequence[ToolSpec] = ()  # the reply must be a call to one of these
    cache_key: str = ""


class PartialReply(NamedTuple):
    text: str
    calls: Sequence[ToolCall]
    native: bytes = b""  # the reply as it goes back into this dialect's history


class StreamReader(Protocol):
    """Gathers one reply from the events of its stream."""

    stop: Stop | None  # set by the final event
    tokens: Tokens | None  # as far as the provider has reported them
    produced: int  # characters of output so far

    def feed(self, event: Json) -> None: ...

    def draft(self, used_ids: Set[str]) -> PartialReply: ...


class Dialect(Protocol):
    path: str

    def opening(self, name: str, system: str, tools: Sequence[ToolSpec]) -> bytes:
        """The request body, up to where the first message goes in its open array."""

    def user(self, message: UserMessage) -> bytes: ...

    def reply(self, text: str, calls: Sequence[ToolCall]) -> bytes: ...

    def options(self, name: str, ask: CallOptions) -> Json: ...

    def reader(self, ask: CallOptions) -> StreamReader: ...
