"""A task's totals for `stats`. They are stored with each log entry, so fields may only be added."""

from collections.abc import Iterable
from itertools import chain

from msgspec import Struct
from msgspec.structs import astuple

UNKNOWN = "unknown"


class Counts(Struct, frozen=True, gc=False, array_like=True):
    """The totals for one role or model. Stored as an array: a report may sum 100,000 of them."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    nano_usd: int = 0
    unpriced_tokens: int = 0
    revisions: int = 0
    handoffs: int = 0
    accepted: int = 0

    @classmethod
    def sum(cls, rows: Iterable["Counts"]) -> "Counts":
        numbers, width = [*chain.from_iterable(map(astuple, rows))], len(cls.__struct_fields__)
        return cls(*(sum(numbers[column::width]) for column in range(width)))


class Digest(Struct, frozen=True, gc=False, omit_defaults=True):
    """The totals of one task, by role and by model."""

    flow: str = UNKNOWN
    seconds_to_ship: float | None = None
    roles: dict[str, Counts] = {}
    models: dict[str, Counts] = {}
    # The name and role of each step with no result yet. Its cost is only in its journal.
    unsettled: tuple[tuple[str, str], ...] = ()
