"""What all tools have in common."""

import inspect
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import msgspec

from patchmesh_domain.agent.messages import ToolSpec
from patchmesh_domain.team.scopes import Scope
from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.git.attributes import Attributes


class ToolError(Exception):
    """Nothing was done. The message goes to the model."""


class ToolOutput(NamedTuple):
    text: str
    failed: bool = False


class ToolContext(Protocol):
    checkout: Checkout
    scope: Scope | None
    room: int  # how many characters of the output the model will be shown

    async def look_over(self) -> str: ...

    async def attributes(self, path: str) -> Attributes: ...

    def note_refused(self, path: str, reason: str) -> None: ...

    async def install(self, *, asked: bool = False) -> bool: ...

    async def search(self, query: str) -> str: ...

    async def consult(self, question: str, document: int | None, passage: int | None) -> str: ...

    async def skill(self, name: str) -> str: ...


class Tool(msgspec.Struct, frozen=True):
    """A subclass's name, docstring and fields are what the model sees."""

    async def run(self, at: ToolContext) -> ToolOutput:
        raise NotImplementedError

    def subject(self) -> str:
        """For a line of progress."""
        return str(next(iter(msgspec.structs.astuple(self)), ""))


@lru_cache
def spec(name: str, description: str, arguments: type[msgspec.Struct]) -> ToolSpec:
    schema = msgspec.json.schema(arguments)
    return ToolSpec(name, inspect.cleandoc(description), _compact(schema, schema["$defs"]))


def _compact(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Every request pays for the schema, and small models follow no references."""
    if "$ref" in schema:
        named = definitions[schema["$ref"].rpartition("/")[2]]
        fields = {
            k: _compact(v, definitions) for k, v in named["properties"].items() if k != "type"
        }
        required = [name for name in named.get("required", ()) if name != "type"]
        return {"type": "object", "properties": fields, "required": required}
    schema = {key: value for key, value in schema.items() if key != "default"}
    if "items" in schema:
        schema["items"] = _compact(schema["items"], definitions)
    if "enum" in schema:
        schema["type"] = "string"
    if options := schema.pop("anyOf", None):
        # The other options are forms that are accepted, but not worth offering.
        best = min(options, key=lambda option: ("$ref" not in option, option.get("type") == "null"))
        schema |= _compact(best, definitions)
    return schema
