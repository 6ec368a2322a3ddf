"""The checks that the real APIs make on a request's history."""

import zlib

from patchmesh_models.scripted.prefixes import Prefix
from patchmesh_models.scripted.request import Block
from patchmesh_models.wire import Json

THOUGHT = "Considering what to do next."


class RequestRejected(Exception):
    """A request that the real API would reject. `kind` selects the API's error response."""

    def __init__(self, detail: str, kind: str = "invalid") -> None:
        self.detail, self.kind = detail, kind


def require(condition: object, message: str) -> None:
    if not condition:
        raise RequestRejected(message)


def require_only(fields: Json, known: frozenset[str]) -> None:
    if not known.issuperset(fields):
        raise RequestRejected(f"Unknown parameter: {min(fields.keys() - known)!r}.")


def sign(prefix: Prefix, thought: str) -> str:
    """Return a signature that is valid only for this reasoning after this exact prefix."""
    return f"{prefix.fingerprint}-{zlib.crc32(thought.encode()):x}"


def require_paired_calls(blocks: list[Block]) -> None:
    """Require exactly one result for each tool call, directly after the reply that made it."""
    seen: set[str] = set()
    waiting: set[str] = set()
    role = "system"
    for block in blocks:
        if block.kind == "result":
            require(block.id in waiting, f"the result for {block.id} answers no open tool call")
            waiting.remove(block.id)
        elif waiting and not block.role == role == "model":
            break
        elif block.kind == "call":
            require(block.id not in seen, f"tool call ids must be unique: {block.id}")
            seen.add(block.id)
            waiting.add(block.id)
        role = block.role
    require(not waiting, f"tool calls have no result straight after them: {sorted(waiting)}")


def require_intact_thoughts(blocks: list[Block], prefixes: list[Prefix]) -> None:
    """Require that reasoning is sent back unchanged, after an unchanged history.

    Reasoning is signed with the prefix before its reply. The ids of that reply's tool calls contain
    the prefix's fingerprint too, which shows when the reasoning has been left out.
    """
    start, thought = 0, False
    for index, block in enumerate(blocks):
        if block.role != "model":
            start, thought = index + 1, False
        elif block.kind == "thought":
            thought = True
            is_intact = block.id == sign(prefixes[start], block.text)
            require(is_intact, "invalid signature: the reasoning or what precedes it was changed")
            if index + 1 == len(blocks) or blocks[index + 1].role != "model":
                raise RequestRejected("reasoning was provided without its required following item")
        elif block.kind == "call" and not thought and prefixes[start].fingerprint in block.id:
            raise RequestRejected(f"the reasoning that came with tool call {block.id} is missing")
