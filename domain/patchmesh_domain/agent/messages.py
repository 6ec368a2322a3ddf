"""A conversation with a model, in no provider's dialect."""

from typing import Any, Literal

from msgspec import Struct

from patchmesh_domain.spend.amounts import Tokens

Stop = Literal[
    "done",  # the model ended its turn, with or without tool calls
    "cut_off",  # it ran out of output tokens
    "paused",  # the provider wants the same conversation sent again
    "refused",
    "overflow",  # it ran into the end of the context window
    "invalid",  # the provider says that the output broke the tool's schema
]


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    schema: dict[str, Any]


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str  # as the model wrote them, so not always valid JSON


class ToolResult(Struct, frozen=True):
    call_id: str
    text: str
    is_error: bool = False


class UserMessage(Struct, frozen=True, tag="user"):
    """One result for each call of the reply before it, then any text."""

    results: tuple[ToolResult, ...] = ()
    text: str = ""


class ModelReply(Struct, frozen=True, tag="model"):
    model: str  # PROVIDER:NAME
    text: str
    calls: tuple[ToolCall, ...]
    stop: Stop
    tokens: Tokens
    # The provider's own JSON for this reply. Only it can be sent back to the same model,
    # because it holds the signed or encrypted reasoning.
    native: str = ""


Message = UserMessage | ModelReply
