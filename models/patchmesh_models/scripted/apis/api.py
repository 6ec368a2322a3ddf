"""The interface between the scripted server and each API's wire format."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from patchmesh_domain.spend.amounts import Tokens
from patchmesh_models.scripted.prefixes import Caching
from patchmesh_models.scripted.request import Block, Request
from patchmesh_models.scripted.script import Say
from patchmesh_models.wire import Json


class ScriptedReply(NamedTuple):
    """A script's answer, with what an API needs to format it."""

    model: str
    say: Say
    tokens: Tokens
    id: str  # every id in the response is derived from this
    signature: str


class Api(Protocol):
    """The request and response formats of one API."""

    provider: str
    caching: Caching
    signs_reasoning: bool  # whether its replies start with signed reasoning

    def blocks(self, body: Json) -> Iterator[Block]:
        """Yield the parts of a request's prompt, in the order in which they are cached."""

    def check(self, request: Request) -> None:
        """Raise `RequestRejected` if the request breaks a rule that is specific to this API."""

    def response_body(self, reply: ScriptedReply) -> Json:
        """Return the body of a response that is not streamed."""

    def events(self, reply: ScriptedReply, request: Request) -> Iterator[Json | bytes]:
        """Yield the events of a streamed response."""

    def error(self, kind: str, detail: str) -> tuple[int, Json]:
        """Return the HTTP status and the body of an error response."""

    def stream_error(self) -> Json:
        """Return an event that reports a server error in the middle of a stream."""
        return self.error("overloaded", "")[1]


def text_of(content: Any) -> str:
    """Return the text of a message's content, which is a string, a list of parts, or None."""
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content or ())


def split_in_two(text: str) -> list[str]:
    """Split a text into two deltas, which is enough to test that a client joins them."""
    middle = len(text) // 2
    return [piece for piece in (text[:middle], text[middle:]) if piece]
