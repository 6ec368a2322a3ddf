"""Spans as plain data. A span's id follows from the log, so no process has to hold one open."""

import hashlib
import os
from typing import NamedTuple

Attributes = dict[str, str | bool | int | float | tuple[str, ...]]


class Span(NamedTuple):
    trace: str  # the task's W3C `traceparent`
    name: str
    start: float
    end: float
    attributes: Attributes
    parent: int | None
    id: int | None = None  # None: nothing has it as a parent


def new_trace() -> str:
    return f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-01"


def span_id(trace: str, *names: object) -> int:
    """With no names, the root's."""
    if not names:
        return int(trace[36:52] or "1", 16)
    return int.from_bytes(hashlib.blake2b(repr((trace, names)).encode(), digest_size=8).digest())
