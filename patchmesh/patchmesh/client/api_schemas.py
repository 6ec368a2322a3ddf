"""What the API's requests and answers hold, beside the domain's own structs."""

from hashlib import sha256
from socket import gethostname
from typing import Annotated

from msgspec import Meta, Struct

from patchmesh_domain.errors import PatchmeshError, UsageError
from patchmesh_domain.events import LogEntry, TaskSummary
from patchmesh_domain.settings.callers import Caller, Forbidden, InvalidState, NotFound, TryLater
from patchmesh_domain.settings.values import Count, Dollars, Location, Name
from patchmesh_domain.spend.amounts import Tokens
from patchmesh_domain.task.journal import JournalEntry

MOST_ROWS = 1000
Position = Annotated[int, Meta(ge=0, le=2**62)]

# The most particular first.
STATUSES: dict[int, type[PatchmeshError]] = {
    403: Forbidden,
    404: NotFound,
    409: InvalidState,
    429: TryLater,
    400: UsageError,
}


class Problem(Struct):
    error: str


class Nothing(Struct):
    pass


class Reply(Struct):
    text: str
    pause: Annotated[str | None, Meta(description="The task's `pause` that this answers")] = None


class Resume(Struct):
    budget: Annotated[Dollars | None, Meta(description="The new total")] = None
    token_cap: Count | None = None


class Approve(Struct):
    pause: Annotated[Name | None, Meta(description="The task's `pause` that was seen")] = None
    budget: Annotated[Dollars | None, Meta(description="The new total")] = None


class Rewind(Struct):
    step: Name


class Following(Struct):
    after: Annotated[Position, Meta(description="As the header Last-Event-ID, which wins")] = 0
    forever: Annotated[bool, Meta(description="Stay open while the task is stopped")] = False


class Turns(Struct):
    step: Name
    start: Position = 0
    limit: Count | None = None


class OfRepo(Struct):
    repo: Location


class Forget(Struct):
    repo: Location
    task: Annotated[Name, Meta(description="An id, a unique prefix, or `all`")]


class Forgotten(Struct):
    forgotten: list[str]


class TaskRow(TaskSummary, frozen=True, kw_only=True):
    cost_usd: float | None
    tokens: Tokens


class Logged(Struct):
    seq: int
    entry: LogEntry


class JournalPage(Struct):
    total: int
    entries: list[JournalEntry]


class CallerInfo(Struct):
    caller: Caller
    spent_usd: Annotated[float | None, Meta(description="Today, if there is a budget")]
    machine: Annotated[str, Meta(description="A hash of the server's host name")]


class Serving(Struct):
    name: str
    roles: tuple[str, ...]
    pid: int


class MeshStatus(Struct):
    processes: Annotated[list[Serving], Meta(description="For an operator only")]
    queues: dict[str, int]
    unserved_roles: list[str]


def this_machine() -> str:
    return sha256(gethostname().encode()).hexdigest()[:16]
