"""How a model call fails."""

from typing import Literal

from patchmesh_domain.errors import PatchmeshError
from patchmesh_domain.spend.amounts import Tokens

Kind = Literal[
    "transient",  # the same request may work later
    "permanent",  # it will not work until a person has changed something
    "overflow",  # the prompt is larger than the context window
]


class ProviderError(PatchmeshError):
    def __init__(
        self,
        message: str,
        kind: Kind,
        *,
        retry_after: float | None = None,
        tokens: Tokens | None = None,
        unreachable: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.tokens = tokens  # what may have been billed; None if the call was refused outright
        self.unreachable = unreachable  # no connection could be made


class StreamFailure(Exception):
    """An answer that began well and did not end so. `body` is the provider's error, or a text."""

    def __init__(self, body: object) -> None:
        self.body = body


class NotAModel(Exception):
    """The address answered, but not as a model does. The message is what was expected."""
