"""What the server needs from each dialect."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from patchmesh_domain.spend.amounts import Tokens
from patchmesh_models.scripted.prefixes import Caching
from patchmesh_models.scripted.request import Block, Request
from patchmesh_models.scripted.script import Say
from patchmesh_models.wire import Json


class ScriptedReply(NamedTuple):
    model: str
    say: Say
    tokens: Tokens
    id: str  # every id in the reply is made from it
    signature: str


class Api(Protocol):
    provider: str
    caching: Caching
    thinks: bool  # whether its replies start with signed reasoning

    def blocks(self, body: Json) -> Iterator[Block]: ...

    def check(self, request: Request) -> None:
        """Raise `Invalid` for what only this API refuses."""

    def whole(self, reply: ScriptedReply) -> Json: ...

    def events(self, reply: ScriptedReply, request: Request) -> Iterator[Json | bytes]: ...

    def error(self, kind: str, detail: str) -> tuple[int, Json]: ...

    def stream_error(self) -> Json: ...


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content or ())


def halves(text: str) -> list[str]:
    """Two deltas are enough to show that a client joins them."""
    middle = len(text) // 2
    return [piece for piece in (text[:middle], text[middle:]) if piece]
