"""The provider for the Chat Completions API, which local servers and gateways implement."""

import re
import secrets
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from patchmesh_domain.agent.messages import Stop, ToolCall, ToolResult, ToolSpec
from patchmesh_models import portable
from patchmesh_models.errors import StreamFailure
from patchmesh_models.provider import CallOptions, ReplyContent, StreamReader
from patchmesh_models.providers import openai_base
from patchmesh_models.wire import Json, encode, encode_inside

_STOPS: Mapping[str, Stop] = {"length": "cut_off", "content_filter": "refused"}
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_TEXT_FIELDS = ("content", "refusal", *_REASONING_FIELDS)
# OpenAI's own models reject `max_tokens`, while some local servers accept no other name for it.
_OPENAI_MODEL = re.compile(r"(openai/)?(gpt-|o)\d")


class ChatCompletions(openai_base.OpenAIProvider):
    """The `openai-chat` provider."""

    path = "/chat/completions"
    price_lists = ("openai", "anthropic")  # a gateway may serve either

    def encode_start(self, name: str, system: str, tools: Sequence[ToolSpec]) -> bytes:
        fields: Json = {"model": name, "stream": True, "stream_options": {"include_usage": True}}
        if tools:
            fields["tools"] = [
                {"type": "function", "function": openai_base.function_spec(tool)} for tool in tools
            ]
        first = encode({"role": "system", "content": system}) + b"," if system else b""
        return b'{%b,"messages":[%b' % (encode_inside(fields), first)

    def result_item(self, result: ToolResult) -> Json:
        text = portable.marked_result_text(result)
        return {"role": "tool", "tool_call_id": result.call_id, "content": text}

    def encode_reply(self, text: str, calls: Sequence[ToolCall]) -> bytes:
        return encode(_assistant(text, calls))

    def options(self, name: str, call: CallOptions) -> Json:
        limit = "max_completion_tokens" if _OPENAI_MODEL.match(name) else "max_tokens"
        options: Json = {limit: call.max_tokens}
        if call.must_call and _OPENAI_MODEL.match(name):
            options["tool_choice"] = "required"
        elif call.must_call:
            # Ollama ignores "required". llama.cpp takes it to mean that the model may not stop, so
            # a model that starts with prose continues to its token limit. A JSON schema constrains
            # the output from the first token, and the reader converts that JSON back to a tool
            # call.
            schema = {"name": "call", "schema": {"anyOf": list(map(_call_schema, call.must_call))}}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}
        return options

    def reader(self, call: CallOptions) -> StreamReader:
        return _ChunkReader(text_is_call=bool(call.must_call))


def _call_schema(tool: ToolSpec) -> Json:
    fields = {"name": {"const": tool.name}, "arguments": tool.schema}
    return {"type": "object", "properties": fields, "required": list(fields)}


class _CallInText(msgspec.Struct):
    name: str
    arguments: Json


@dataclass
class _PartialCall:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class _ChunkReader(StreamReader):
    """Assembles a reply from chunks. With `text_is_call`, the text may be a tool call as JSON."""

    def __init__(self, text_is_call: bool) -> None:
        self._text_is_call = text_is_call
        self._texts: dict[str, list[str]] = {name: [] for name in _TEXT_FIELDS}
        self._calls: list[_PartialCall] = []
        self._by_index: dict[int | None, _PartialCall] = {}

    def feed(self, event: Json) -> None:
        if event.get("error") or event.get("object") == "error":
            raise StreamFailure(event)
        usage = openai_base.read_usage(event.get("usage"), "prompt_tokens", "completion_tokens")
        self.tokens = usage or self.tokens
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            for name, pieces in self._texts.items():
                if piece := delta.get(name):
                    pieces.append(piece)
                    self.output_chars += len(piece)
            for part in delta.get("tool_calls") or ():
                self._extend_call(part)
            if reason := choice.get("finish_reason"):
                if reason in ("error", "abort"):
                    raise StreamFailure(choice.get("error") or "the server aborted the reply")
                self.stop = "refused" if self._texts["refusal"] else _STOPS.get(reason, "done")

    def content(self, used_ids: Set[str]) -> ReplyContent:
        texts = {name: "".join(pieces) for name, pieces in self._texts.items()}
        text = texts["content"] + texts["refusal"]
        if self._text_is_call and not self._calls:
            with suppress(msgspec.DecodeError):
                parsed = msgspec.json.decode(text, type=_CallInText)
                arguments = encode(parsed.arguments).decode()
                self._calls.append(_PartialCall("", parsed.name, [arguments]))
                text = ""
        calls: list[ToolCall] = []
        for call in self._calls:
            if not call.id or call.id in used_ids or any(call.id == other.id for other in calls):
                call.id = secrets.token_hex(5)[:9]  # Mistral's templates accept only 9 characters
            calls.append(ToolCall(call.id, call.name, "".join(call.arguments) or "{}"))
        reasoning = {name: texts[name] for name in _REASONING_FIELDS if texts[name]}
        native = encode(_assistant(text, calls) | reasoning) if reasoning else b""
        return ReplyContent(text, calls, native)

    def _extend_call(self, part: Json) -> None:
        function = part.get("function") or {}
        call_id, name = part.get("id") or "", function.get("name") or ""
        call = self._by_index.get(part.get("index"))
        # Some servers give every call the same index, or none. Others repeat the id and the
        # name in each piece of one call.
        if call is None or (name and call.name and (not call_id or call_id != call.id)):
            call = self._by_index[part.get("index")] = _PartialCall(call_id)
            self._calls.append(call)
        call.name = call.name or name
        if arguments := function.get("arguments"):
            piece = arguments if isinstance(arguments, str) else encode(arguments).decode()
            call.arguments.append(piece)
            self.output_chars += len(piece)


def _assistant(text: str, calls: Sequence[ToolCall]) -> Json:
    if not calls:
        return {"role": "assistant", "content": text or portable.NO_TEXT}
    tool_calls = [
        {"id": c.id, "type": "function", "function": openai_base.function_call(c)} for c in calls
    ]
    return {"role": "assistant", "content": text or None, "tool_calls": tool_calls}


PROVIDER = ChatCompletions()
