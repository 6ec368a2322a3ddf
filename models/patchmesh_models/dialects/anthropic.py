"""Anthropic's Messages API."""

from collections.abc import Mapping, Sequence, Set

from patchmesh_domain.agent.messages import Stop, ToolCall, ToolSpec, UserMessage
from patchmesh_domain.spend.amounts import Tokens
from patchmesh_models.dialects import portable
from patchmesh_models.dialects.dialect import CallOptions, PartialReply, StreamReader
from patchmesh_models.errors import StreamFailure
from patchmesh_models.wire import Json, encode, encode_inside

_STOPS: Mapping[str, Stop] = {
    "max_tokens": "cut_off",
    "pause_turn": "paused",
    "refusal": "refused",
    "model_context_window_exceeded": "overflow",
    "schema_enforcement_failed": "invalid",
}
_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class Messages:
    path = "/v1/messages"

    def opening(self, name: str, system: str, tools: Sequence[ToolSpec]) -> bytes:
        fields: Json = {"model": name, "stream": True}
        if tools:
            fields["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
                for tool in tools
            ]
        if not portable.is_blank(system):
            # This breakpoint lets every step of a role share the tools and system prompt.
            fields["system"] = [_text(system) | _BREAKPOINT]
        return b'{%b,"messages":[' % encode_inside(fields)

    def user(self, message: UserMessage) -> bytes:
        blocks: list[Json] = [
            {
                "type": "tool_result",
                "tool_use_id": portable.call_id(result.call_id),
                "content": portable.result_text(result),
                "is_error": result.is_error,
            }
            for result in message.results
        ]
        if text := portable.user_text(message):
            blocks.append(_text(text))
        return encode({"role": "user", "content": blocks})

    def reply(self, text: str, calls: Sequence[ToolCall]) -> bytes:
        return _assistant([_text(text), *map(_tool_use, calls)])

    def options(self, name: str, ask: CallOptions) -> Json:
        # At the top level the breakpoint follows the last block, so no message is rewritten.
        return {"max_tokens": ask.max_tokens, **_BREAKPOINT}

    def reader(self, ask: CallOptions) -> StreamReader:
        return _MessageReader()


class _MessageReader:
    def __init__(self) -> None:
        self.stop: Stop | None = None
        self.tokens: Tokens | None = None
        self.produced = 0
        self._reason = ""
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                delta = event["delta"]
                if field := _DELTA_FIELDS.get(delta["type"]):
                    self._pieces.setdefault((event["index"], field), []).append(delta[field])
                    self.produced += 0 if field == "signature" else len(delta[field])
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._reason = event["delta"].get("stop_reason") or self._reason
                self._count(event.get("usage"))
            case "message_stop":
                self.stop = _STOPS.get(self._reason, "done")
            case "error":
                raise StreamFailure(event)

    def draft(self, used_ids: Set[str]) -> PartialReply:
        for (index, field), pieces in self._pieces.items():
            block = self._blocks[index]
            block[field] = (block.get(field) or "") + "".join(pieces)
        text, calls, blocks = "", [], []
        for block in self._blocks.values():
            if block["type"] == "text":
                text += block["text"]
                blocks.append(_text(block["text"]))
            elif block["type"] == "tool_use":
                arguments = block.get("partial_json") or encode(block["input"]).decode()
                calls.append(ToolCall(block["id"], block["name"], arguments))
                blocks.append(_tool_use(calls[-1]))
            # Thinking that was cut off has no signature, and would be refused.
            elif block["type"] != "thinking" or block.get("signature"):
                blocks.append(block)
        signed = any(block["type"] not in ("text", "tool_use") for block in blocks)
        return PartialReply(text, calls, _assistant(blocks) if signed else b"")

    def _count(self, usage: Json | None) -> None:
        if usage:
            known = self.tokens or Tokens()
            self.tokens = Tokens(
                int(usage.get("input_tokens") or known.input),
                int(usage.get("output_tokens") or known.output),
                int(usage.get("cache_read_input_tokens") or known.cache_read),
                int(usage.get("cache_creation_input_tokens") or known.cache_write),
            )


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _tool_use(call: ToolCall) -> Json:
    return {
        "type": "tool_use",
        "id": portable.call_id(call.id),
        "name": portable.call_name(call),
        "input": portable.call_input(call),
    }


def _assistant(blocks: list[Json]) -> bytes:
    kept = [b for b in blocks if b["type"] != "text" or not portable.is_blank(b["text"])]
    if not kept or kept[-1]["type"] not in ("text", "tool_use"):
        kept.append(_text(portable.NO_TEXT))
    return encode({"role": "assistant", "content": kept})
