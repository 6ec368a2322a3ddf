"""The provider for Anthropic's Messages API."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

from patchmesh_domain.agent.messages import Stop, ToolCall, ToolSpec, UserMessage
from patchmesh_domain.spend.amounts import Tokens
from patchmesh_models import portable
from patchmesh_models.errors import StreamFailure
from patchmesh_models.provider import (
    CallOptions,
    Provider,
    ReplyContent,
    StreamReader,
    Transport,
    Variables,
)
from patchmesh_models.wire import Json, encode, encode_inside

_STOPS: Mapping[str, Stop] = {
    "max_tokens": "cut_off",
    "pause_turn": "paused",
    "refusal": "refused",
    "model_context_window_exceeded": "overflow",
    "schema_enforcement_failed": "invalid",
}
_API_VERSION = "2026-10-21"  # the one that the SDK sends, which it does not export
_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class Anthropic(Provider):
    """The `anthropic` provider."""

    variables = Variables(
        base_url="ANTHROPIC_BASE_URL",
        credentials=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_PROFILE"),
        options=("ANTHROPIC_CUSTOM_HEADERS",),
    )
    price_lists = ("anthropic",)
    defaults = {"strong": "claude-sonnet-5-6", "cheap": "claude-haiku-5-5"}  # noqa: RUF012

    def connect(self, env: Mapping[str, str], http: Any) -> Transport:
        from anthropic import AsyncAnthropic, omit
        from anthropic.lib.credentials import CredentialsFile

        from patchmesh_models import sdk_transport as sdk

        # The SDK accepts exactly one credential. Given none, it reads the process's environment.
        url = env.get("ANTHROPIC_BASE_URL")
        key = env.get("ANTHROPIC_API_KEY")
        token = None if key else env.get("ANTHROPIC_AUTH_TOKEN")
        profile = None if key or token else env.get("ANTHROPIC_PROFILE")
        required = {"anthropic-version": _API_VERSION}
        if profile:  # the SDK adds its Authorization header when it sends a request
            config = CredentialsFile(profile=profile)
            required |= config.extra_headers()
            url = url or config.resolved_base_url
        else:
            required["Authorization"] = f"Bearer {key or token or sdk.NO_KEY}"
        client = AsyncAnthropic(
            api_key=None if token or profile else key or sdk.NO_KEY,
            auth_token=token,
            profile=profile,
            base_url=url or "https://api.anthropic.com",
            default_headers=sdk.isolated_headers("ANTHROPIC_CUSTOM_HEADERS", env, required, omit),
            timeout=sdk.timeout_for(url),
            max_retries=0,
            open_telemetry=False,
            http_client=http,
        )
        return sdk.SdkTransport(client, "/v1/messages")

    def encode_start(self, name: str, system: str, tools: Sequence[ToolSpec]) -> bytes:
        fields: Json = {"model": name, "stream": True}
        if tools:
            fields["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
                for tool in tools
            ]
        if not portable.is_blank(system):
            # This cache breakpoint lets all steps of a role share the tools and system prompt.
            fields["system"] = [_text(system) | _BREAKPOINT]
        return b'{%b,"messages":[' % encode_inside(fields)

    def encode_user(self, message: UserMessage) -> bytes:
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

    def encode_reply(self, text: str, calls: Sequence[ToolCall]) -> bytes:
        return _assistant([_text(text), *map(_tool_use, calls)])

    def options(self, name: str, call: CallOptions) -> Json:
        # A top-level cache breakpoint applies to the last block, so it moves forward on each turn
        # without any encoded message having to change.
        return {"max_tokens": call.max_tokens, **_BREAKPOINT}

    def reader(self, call: CallOptions) -> StreamReader:
        return _MessageReader()


class _MessageReader(StreamReader):
    """Assembles a reply from content blocks and their deltas."""

    def __init__(self) -> None:
        self._reason = ""
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                delta = event["delta"]
                if field := _DELTA_FIELDS.get(delta["type"]):
                    self._pieces.setdefault((event["index"], field), []).append(delta[field])
                    self.output_chars += 0 if field == "signature" else len(delta[field])
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "message_start":
                self._update_usage(event["message"].get("usage"))
            case "message_delta":
                self._reason = event["delta"].get("stop_reason") or self._reason
                self._update_usage(event.get("usage"))
            case "message_stop":
                self.stop = _STOPS.get(self._reason, "done")
            case "error":
                raise StreamFailure(event)

    def content(self, used_ids: Set[str]) -> ReplyContent:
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
            # Thinking that was cut off has no signature, and the API would reject it.
            elif block["type"] != "thinking" or block.get("signature"):
                blocks.append(block)
        has_reasoning = any(block["type"] not in ("text", "tool_use") for block in blocks)
        return ReplyContent(text, calls, _assistant(blocks) if has_reasoning else b"")

    def _update_usage(self, usage: Json | None) -> None:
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
    """Encode an assistant message. The API rejects blank text, and thinking as the last block."""
    kept = [b for b in blocks if b["type"] != "text" or not portable.is_blank(b["text"])]
    if not kept or kept[-1]["type"] not in ("text", "tool_use"):
        kept.append(_text(portable.NO_TEXT))
    return encode({"role": "assistant", "content": kept})


PROVIDER = Anthropic()
