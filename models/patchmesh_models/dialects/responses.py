"""OpenAI's Responses API, with nothing stored on its side."""

from collections.abc import Sequence, Set

from patchmesh_domain.agent.messages import Stop, ToolCall, ToolSpec, UserMessage
from patchmesh_domain.spend.amounts import Tokens
from patchmesh_models.dialects import portable
from patchmesh_models.dialects.dialect import CallOptions, PartialReply, StreamReader
from patchmesh_models.dialects.openai_usage import read_usage
from patchmesh_models.errors import StreamFailure
from patchmesh_models.wire import Json, encode_inside

_FEWEST_OUTPUT_TOKENS = 16  # the API refuses less


class Responses:
    path = "/responses"

    def opening(self, name: str, system: str, tools: Sequence[ToolSpec]) -> bytes:
        fields: Json = {
            "model": name,
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "instructions": system,
        }
        if tools:
            fields["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.schema,
                    "strict": False,
                }
                for tool in tools
            ]
        return b'{%b,"input":[' % encode_inside(fields)

    def user(self, message: UserMessage) -> bytes:
        items: list[Json] = [
            {
                "type": "function_call_output",
                "call_id": portable.call_id(result.call_id),
                "output": portable.marked_result_text(result),
            }
            for result in message.results
        ]
        if text := portable.user_text(message):
            items.append({"role": "user", "content": text})
        return encode_inside(items)

    def reply(self, text: str, calls: Sequence[ToolCall]) -> bytes:
        items = [_function_call(call) for call in calls]
        if text or not calls:
            items.insert(0, {"role": "assistant", "content": text or portable.NO_TEXT})
        return encode_inside(items)

    def options(self, name: str, ask: CallOptions) -> Json:
        options: Json = {"max_output_tokens": max(ask.max_tokens, _FEWEST_OUTPUT_TOKENS)}
        if ask.must_call:
            options["tool_choice"] = "required"
        if ask.cache_key:
            options["prompt_cache_key"] = ask.cache_key
        return options

    def reader(self, ask: CallOptions) -> StreamReader:
        return _ResponseReader()


class _ResponseReader:
    def __init__(self) -> None:
        self.stop: Stop | None = None
        self.tokens: Tokens | None = None
        self.produced = 0
        self._items: list[Json] = []

    def feed(self, event: Json) -> None:
        if isinstance(delta := event.get("delta"), str):
            self.produced += len(delta)
            return
        match event.get("type", "error"):
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                response = event["response"]
                self.tokens = read_usage(response.get("usage"), "input_tokens", "output_tokens")
                if event["type"] == "response.failed":
                    raise StreamFailure(response.get("error") or "the response failed")
                self._items = response.get("output") or self._items
                self.stop = self._stop(response)
            case "error":
                raise StreamFailure(event)

    def draft(self, used_ids: Set[str]) -> PartialReply:
        text = "".join(part.get("text") or part.get("refusal") or "" for part in self._parts())
        calls, items = [], []
        for item in self._items:
            if item["type"] == "function_call":
                calls.append(ToolCall(item["call_id"], item["name"], item["arguments"]))
                item = item | _function_call(calls[-1])
            items.append(item)
        # The API refuses reasoning that led to nothing, and cannot look up what it did not store.
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        usable = all(item.get("encrypted_content") for item in items if item["type"] == "reasoning")
        return PartialReply(text, calls, encode_inside(items) if usable else b"")

    def _parts(self) -> list[Json]:
        return [p for item in self._items if item["type"] == "message" for p in item["content"]]

    def _stop(self, response: Json) -> Stop:
        reason = (response.get("incomplete_details") or {}).get("reason")
        if reason == "content_filter" or any(part["type"] == "refusal" for part in self._parts()):
            return "refused"
        return "cut_off" if response.get("status") == "incomplete" else "done"


def _function_call(call: ToolCall) -> Json:
    return {
        "type": "function_call",
        "call_id": portable.call_id(call.id),
        "name": portable.call_name(call),
        "arguments": portable.call_arguments(call),
    }
