"""An append-only history that is encoded once, however often it is sent."""

from collections.abc import Sequence, Set

from patchmesh_domain.agent.messages import Message, ModelReply, ToolSpec, UserMessage
from patchmesh_models.dialects.dialect import CallOptions, Dialect
from patchmesh_models.providers import name_of, provider_of
from patchmesh_models.wire import byte_size, encode, encode_inside

# A history that ends in a reply, as after a pause, would be taken for a prefill and refused.
_CONTINUE = UserMessage(text="Continue.")


class Conversation:
    def __init__(self, system: str, tools: Sequence[ToolSpec]) -> None:
        self.system = system
        self.tools = tuple(tools)
        self._messages: list[Message] = []
        self._call_ids: set[str] = set()
        self._encoded: dict[str, list[bytes]] = {}  # by model: the opening, then each message
        self._size = byte_size(system) + sum(
            byte_size(tool.name + tool.description) + len(encode(tool.schema)) for tool in tools
        )

    @property
    def messages(self) -> Sequence[Message]:
        return self._messages

    @property
    def size(self) -> int:
        """UTF-8 bytes of the system prompt, tools, texts, arguments and results."""
        return self._size

    @property
    def call_ids(self) -> Set[str]:
        return self._call_ids

    def append(self, message: Message) -> None:
        self._messages.append(message)
        self._size += byte_size(message.text)
        if isinstance(message, ModelReply):
            self._size += sum(byte_size(call.name + call.arguments) for call in message.calls)
            self._call_ids.update(call.id for call in message.calls)
        else:
            self._size += sum(byte_size(result.text) for result in message.results)

    def request(self, model: str, ask: CallOptions) -> bytes:
        """The request body. What may change between calls comes after the history."""
        dialect = provider_of(model).dialect
        if model not in self._encoded:
            self._encoded[model] = [dialect.opening(name_of(model), self.system, self.tools)]
        parts = self._encoded[model]
        for index in range(len(parts) - 1, len(self._messages)):
            parts.append(self._encode(index, model, dialect))
        end = len(self._messages)
        nudge = b"," + dialect.user(_CONTINUE) if self._follows_reply(end) else b""
        options = encode_inside(dialect.options(name_of(model), ask))
        return b"".join((*parts, nudge, b"],", options, b"}"))

    def _encode(self, index: int, model: str, dialect: Dialect) -> bytes:
        message = self._messages[index]
        comma = b"," if index else b""
        if isinstance(message, UserMessage):
            return comma + dialect.user(message)
        nudge = dialect.user(_CONTINUE) + b"," if self._follows_reply(index) else b""
        if message.native and message.model == model:
            return comma + nudge + message.native.encode()
        return comma + nudge + dialect.reply(message.text, message.calls)

    def _follows_reply(self, index: int) -> bool:
        return index > 0 and isinstance(self._messages[index - 1], ModelReply)
