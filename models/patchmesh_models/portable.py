"""Normalizes messages so that every provider accepts them as history.

After a fallback, a history holds another model's replies. It can also hold blank texts, and tool
calls with invalid ids, names or JSON. Any of those would make an API reject every later request.
"""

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
    """Return the text to send after a message's tool results, or "" if none is needed."""
    if not is_blank(message.text):
        return message.text
    return "" if message.results else NO_TEXT


def result_text(result: ToolResult) -> str:
    return NO_OUTPUT if is_blank(result.text) else result.text


def marked_result_text(result: ToolResult) -> str:
    """Return a result's text, prefixed if it is an error, for APIs that have no error flag."""
    return ERROR_MARK + result_text(result) if result.is_error else result_text(result)


def call_id(original: str) -> str:
    """Return the id if every API accepts it, or else a stable replacement."""
    if _ID.fullmatch(original):
        return original
    return "call_" + hashlib.sha256(encode(original)).hexdigest()[:24]


def call_name(call: ToolCall) -> str:
    """Return the tool's name, limited to the characters and length that every API accepts."""
    return _NOT_IN_NAMES.sub("_", call.name[:64]) or "_"


def call_input(call: ToolCall) -> Json:
    """Return a call's arguments as an object, wrapping any that are not a valid JSON object.

    Anthropic accepts only an object, and local servers parse the arguments for their templates.
    """
    try:
        return msgspec.json.decode(well_formed(call.arguments), type=Json)
    except (msgspec.DecodeError, RecursionError):
        return {"invalid_json": call.arguments}
