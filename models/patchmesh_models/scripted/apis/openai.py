"""What the server sides of OpenAI's APIs have in common."""

from patchmesh_domain.spend.amounts import Tokens
from patchmesh_models.portable import ERROR_MARK
from patchmesh_models.scripted.apis.api import text_of
from patchmesh_models.scripted.history import require, require_only
from patchmesh_models.scripted.request import Block, Request, Role
from patchmesh_models.wire import Json, encode

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "model",
}
_PARAMETERS = frozenset(
    {"metadata", "model", "parallel_tool_calls", "prompt_cache_key", "prompt_cache_options"}
    | {"safety_identifier", "service_tier", "store", "stream", "stream_options", "temperature"}
    | {"tool_choice", "tools", "top_p", "user"}
)
_INVALID = "invalid_request_error"
_ERRORS = {
    "invalid": (400, _INVALID, None, "{}"),
    "overflow": (400, _INVALID, "context_length_exceeded", "Your input is too long: {}."),
    "bad_key": (401, _INVALID, "invalid_api_key", "Incorrect API key provided: {}."),
    "unknown_model": (404, _INVALID, "model_not_found", "The model `{}` does not exist."),
    "rate_limit": (429, "requests", "rate_limit_exceeded", "Rate limit reached for requests."),
    "quota": (429, "insufficient_quota", "insufficient_quota", "You exceeded your current quota."),
    "overloaded": (503, "server_error", None, "The server is overloaded. Try again later."),
}


class OpenAIErrors:
    """The error responses that all of OpenAI's APIs share."""

    def error(self, kind: str, detail: str) -> tuple[int, Json]:
        status, name, code, message = _ERRORS[kind]
        error = {"message": message.format(detail), "type": name, "param": None, "code": code}
        return status, {"error": error}


def check_parameters(request: Request, specific: frozenset[str]) -> None:
    """Reject unknown or inconsistent parameters. `specific` are those of only one API."""
    body = request.body
    require_only(body, _PARAMETERS | specific)
    require(body.get("tools") != [], "Invalid 'tools': empty array.")
    require("tools" in body or "tool_choice" not in body, "'tool_choice' needs 'tools'.")
    require(len(body.get("prompt_cache_key", "")) <= 64, "'prompt_cache_key' is too long.")


def tool_block(function: Json) -> Block:
    text = function.get("description", "") + encode(function["parameters"]).decode()
    return Block("system", "tool", text, function["name"])


def result_block(call_id: str, content: object) -> Block:
    text = text_of(content)
    failed = text.startswith(ERROR_MARK)
    return Block("user", "result", text.removeprefix(ERROR_MARK), call_id, failed)


def usage(tokens: Tokens, prompt: str, output: str) -> Json:
    details = {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write}
    return {
        prompt: tokens.total - tokens.output,
        f"{prompt}_details": details,
        output: tokens.output,
        f"{output}_details": {"reasoning_tokens": 0},
        "total_tokens": tokens.total,
    }
