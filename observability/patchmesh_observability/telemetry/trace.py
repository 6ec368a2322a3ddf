"""Spans as plain data.

A span's id is derived from the task's log, so any process can refer to a span as a parent, and no
process has to keep one open.
"""

import hashlib
import os
from typing import NamedTuple

Attributes = dict[str, str | bool | int | float | tuple[str, ...]]


class Span(NamedTuple):
    """A finished span. Times are Unix times in seconds."""

    trace: str  # the task's W3C `traceparent`
    name: str
    start: float
    end: float
    attributes: Attributes
    parent: int | None
    id: int | None = None  # None for a span without children, which gets a random id


def new_trace() -> str:
    """Return a random W3C `traceparent` for a new task."""
    return f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-01"


def traces_endpoint() -> str:
    """Return the collector's URL as the environment gives it, or "" if there is none."""
    specific = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip()
    return specific or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT", "").strip()


def span_id(trace: str, *names: object) -> int:
    """Return the id of the span that `names` identify within a trace, or with none, the root's."""
    if not names:
        return int(trace[36:52] or "1", 16)
    return int.from_bytes(hashlib.blake2b(repr((trace, names)).encode(), digest_size=8).digest())
