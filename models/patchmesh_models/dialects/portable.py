"""Turns whatever one model or tool produced into what every API takes back as history."""

import hashlib
import re

import msgspec

from patchmesh_domain.agent.messages import ToolCall, ToolResult, UserMessage
from patchmesh_models.wire import Json, encode, well_formed

NO_TEXT = "(no text)"
NO_OUTPUT = "(no output)"
ERROR_MARK = "[error] "

_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def user_text(message: UserMessage) -> str:
    if not is_blank(message.text):
        return message.text
    return "" if message.results else NO_TEXT


def result_text(result: ToolResult) -> str:
    return NO_OUTPUT if is_blank(result.text) else result.text


def marked_result_text(result: ToolResult) -> str:
    """For the APIs that have no field to say that a call failed."""
    return ERROR_MARK + result_text(result) if result.is_error else result_text(result)


def call_id(original: str) -> str:
    if _ID.fullmatch(original):
        return original
    return "call_" + hashlib.sha256(encode(original)).hexdigest()[:24]


def call_name(call: ToolCall) -> str:
    return _NOT_IN_NAMES.sub("_", call.name[:64]) or "_"


def call_input(call: ToolCall) -> Json:
    """Anthropic takes only an object here, and local servers parse it for their templates."""
    try:
        return msgspec.json.decode(well_formed(call.arguments), type=Json)
    except (msgspec.DecodeError, RecursionError):
        return {"invalid_json": call.arguments}


def call_arguments(call: ToolCall) -> str:
    return encode(call_input(call)).decode()
