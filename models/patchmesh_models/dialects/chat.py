"""Chat Completions, as local servers and gateways speak it."""

import re
import secrets
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from patchmesh_domain.agent.messages import Stop, ToolCall, ToolSpec, UserMessage
from patchmesh_domain.spend.amounts import Tokens
from patchmesh_models.dialects import portable
from patchmesh_models.dialects.dialect import CallOptions, PartialReply, StreamReader
from patchmesh_models.dialects.openai_usage import read_usage
from patchmesh_models.errors import StreamFailure
from patchmesh_models.wire import Json, encode, encode_inside

_STOPS: Mapping[str, Stop] = {"length": "cut_off", "content_filter": "refused"}
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_TEXT_FIELDS = ("content", "refusal", *_REASONING_FIELDS)
# OpenAI's own models refuse `max_tokens`, and some local servers know no other name for it.
_OPENAI_MODEL = re.compile(r"(openai/)?(gpt-|o)\d")


class ChatCompletions:
    path = "/chat/completions"

    def opening(self, name: str, system: str, tools: Sequence[ToolSpec]) -> bytes:
        fields: Json = {"model": name, "stream": True, "stream_options": {"include_usage": True}}
        if tools:
            fields["tools"] = [
                {
                    "type": "function",
                    "function": {
                        "name": tool.name,
                        "description": tool.description,
                        "parameters": tool.schema,
                    },
                }
                for tool in tools
            ]
        first = encode({"role": "system", "content": system}) + b"," if system else b""
        return b'{%b,"messages":[%b' % (encode_inside(fields), first)

    def user(self, message: UserMessage) -> bytes:
        messages: list[Json] = [
            {
                "role": "tool",
                "tool_call_id": result.call_id,
                "content": portable.marked_result_text(result),
            }
            for result in message.results
        ]
        if text := portable.user_text(message):
            messages.append({"role": "user", "content": text})
        return encode_inside(messages)

    def reply(self, text: str, calls: Sequence[ToolCall]) -> bytes:
        return encode(_assistant(text, calls))

    def options(self, name: str, ask: CallOptions) -> Json:
        limit = "max_completion_tokens" if _OPENAI_MODEL.match(name) else "max_tokens"
        options: Json = {limit: ask.max_tokens}
        if ask.must_call and _OPENAI_MODEL.match(name):
            options["tool_choice"] = "required"
        elif ask.must_call:
            # Ollama ignores "required", and llama.cpp takes it to mean that the model may not
            # stop, so one that writes prose goes on until its tokens run out. A schema binds
            # from the first token.
            schema = {"name": "call", "schema": {"anyOf": list(map(_call_schema, ask.must_call))}}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}
        return options

    def reader(self, ask: CallOptions) -> StreamReader:
        return _ChunkReader(text_is_call=bool(ask.must_call))


def _call_schema(tool: ToolSpec) -> Json:
    fields = {"name": {"const": tool.name}, "arguments": tool.schema}
    return {"type": "object", "properties": fields, "required": list(fields)}


class _WrittenCall(msgspec.Struct):
    name: str
    arguments: Json


@dataclass
class _PartialCall:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class _ChunkReader:
    def __init__(self, text_is_call: bool) -> None:
        self._text_is_call = text_is_call
        self.stop: Stop | None = None
        self.tokens: Tokens | None = None
        self.produced = 0
        self._texts: dict[str, list[str]] = {name: [] for name in _TEXT_FIELDS}
        self._calls: list[_PartialCall] = []
        self._open: dict[int | None, _PartialCall] = {}

    def feed(self, event: Json) -> None:
        if event.get("error") or event.get("object") == "error":
            raise StreamFailure(event)
        usage = read_usage(event.get("usage"), "prompt_tokens", "completion_tokens")
        self.tokens = usage or self.tokens
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            for name, pieces in self._texts.items():
                if piece := delta.get(name):
                    pieces.append(piece)
                    self.produced += len(piece)
            for part in delta.get("tool_calls") or ():
                self._extend_call(part)
            if reason := choice.get("finish_reason"):
                if reason in ("error", "abort"):
                    raise StreamFailure(choice.get("error") or "the server abandoned the reply")
                self.stop = "refused" if self._texts["refusal"] else _STOPS.get(reason, "done")

    def draft(self, used_ids: Set[str]) -> PartialReply:
        texts = {name: "".join(pieces) for name, pieces in self._texts.items()}
        text = texts["content"] + texts["refusal"]
        if self._text_is_call and not self._calls:
            with suppress(msgspec.DecodeError):
                written = msgspec.json.decode(text, type=_WrittenCall)
                self._calls.append(
                    _PartialCall("", written.name, [encode(written.arguments).decode()])
                )
                text = ""
        calls: list[ToolCall] = []
        for call in self._calls:
            if not call.id or call.id in used_ids or any(call.id == other.id for other in calls):
                call.id = secrets.token_hex(5)[:9]  # the one length that Mistral's templates take
            calls.append(ToolCall(call.id, call.name, "".join(call.arguments) or "{}"))
        reasoning = {name: texts[name] for name in _REASONING_FIELDS if texts[name]}
        return PartialReply(
            text, calls, encode(_assistant(text, calls) | reasoning) if reasoning else b""
        )

    def _extend_call(self, part: Json) -> None:
        function = part.get("function") or {}
        call_id, name = part.get("id") or "", function.get("name") or ""
        call = self._open.get(part.get("index"))
        # Some servers give every call the same index, or none. Others repeat the id and the
        # name in each piece of one call.
        if call is None or (name and call.name and (not call_id or call_id != call.id)):
            call = self._open[part.get("index")] = _PartialCall(call_id)
            self._calls.append(call)
        call.name = call.name or name
        if arguments := function.get("arguments"):
            piece = arguments if isinstance(arguments, str) else encode(arguments).decode()
            call.arguments.append(piece)
            self.produced += len(piece)


def _assistant(text: str, calls: Sequence[ToolCall]) -> Json:
    if not calls:
        return {"role": "assistant", "content": text or portable.NO_TEXT}
    tool_calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {
                "name": portable.call_name(call),
                "arguments": portable.call_arguments(call),
            },
        }
        for call in calls
    ]
    return {"role": "assistant", "content": text or None, "tool_calls": tool_calls}
