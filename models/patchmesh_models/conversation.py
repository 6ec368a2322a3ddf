"""A conversation's append-only history, and the request bodies that are built from it."""

from collections.abc import Sequence

from patchmesh_domain.agent.messages import Message, ModelReply, ToolSpec, UserMessage
from patchmesh_models.provider import CallOptions, Provider, split_model
from patchmesh_models.wire import byte_size, encode, encode_inside

# Inserted after a reply that no user message follows, as when the model paused. The API would
# otherwise take that reply for a prefill, and reject the request.
_CONTINUE = UserMessage(text="Continue.")


class Conversation:
    """The system prompt, tools and messages that are sent to a model on every turn.

    Each message is encoded once for each model, and the bytes are reused. A turn therefore does not
    encode the whole history again, and each request starts with the previous one's history byte for
    byte, which the providers' prompt caches require.
    """

    def __init__(self, system: str, tools: Sequence[ToolSpec]) -> None:
        self.system = system
        self.tools = tuple(tools)
        self.messages: list[Message] = []  # changed only by `append`
        self.call_ids: set[str] = set()  # of all tool calls in the history
        # By model: the start of the request body, followed by one item for each message.
        self._encoded: dict[str, list[bytes]] = {}
        # The UTF-8 bytes of the system prompt, tools, texts, arguments and results.
        self.size = byte_size(system) + sum(
            byte_size(tool.name + tool.description) + len(encode(tool.schema)) for tool in tools
        )

    def append(self, message: Message) -> None:
        self.messages.append(message)
        self.size += byte_size(message.text)
        if isinstance(message, ModelReply):
            self.size += sum(byte_size(call.name + call.arguments) for call in message.calls)
            self.call_ids.update(call.id for call in message.calls)
        else:
            self.size += sum(byte_size(result.text) for result in message.results)

    def request(self, model: str, options: CallOptions) -> bytes:
        """Return the request body, encoding only the messages added since the last request."""
        provider, name = split_model(model)
        if model not in self._encoded:
            self._encoded[model] = [provider.encode_start(name, self.system, self.tools)]
        parts = self._encoded[model]
        for index in range(len(parts) - 1, len(self.messages)):
            parts.append(self._encode(index, model, provider))
        ends_in_reply = self._follows_reply(len(self.messages))
        filler = b"," + provider.encode_user(_CONTINUE) if ends_in_reply else b""
        ending = b"],%b}" % encode_inside(provider.options(name, options))
        return b"".join((*parts, filler, ending))

    def _encode(self, index: int, model: str, provider: Provider) -> bytes:
        message = self.messages[index]
        comma = b"," if index else b""
        if isinstance(message, UserMessage):
            return comma + provider.encode_user(message)
        filler = provider.encode_user(_CONTINUE) + b"," if self._follows_reply(index) else b""
        # Signed reasoning is valid only for the model that produced it.
        if message.native and message.model == model:
            return comma + filler + message.native.encode()
        return comma + filler + provider.encode_reply(message.text, message.calls)

    def _follows_reply(self, index: int) -> bool:
        return index > 0 and isinstance(self.messages[index - 1], ModelReply)
