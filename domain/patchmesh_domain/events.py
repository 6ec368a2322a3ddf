"""The events of a task. They are stored: a field may be added, with a default, and no more."""

from typing import Literal

from msgspec import Struct, field

from patchmesh_domain.spend.amounts import Charge, Quota, Spend
from patchmesh_domain.spend.digest import Digest
from patchmesh_domain.task.request import LocalTerminal, TaskRequest
from patchmesh_domain.task.results import BudgetLimit, Result

FORMAT = 1

Status = Literal[
    "queued", "running", "waiting", "passed", "unverified", "unchanged", "failed", "cancelled"
]
ACTIVE = ("queued", "running")
APPROVABLE = ("approval", "manual_test")  # reasons to wait
COMPLETE = ("passed", "unverified", "unchanged")


class Submitted(Struct, frozen=True, tag="submitted"):
    request: TaskRequest


class Replied(Struct, frozen=True, tag="replied"):
    text: str
    budget: float | None = None  # here and below: the task's new total
    quota: Quota | None = None  # here and below: None if the order has passed no budget check
    # The pause that the user answered. Empty if they named none; None if no user typed this.
    pause: str | None = None


class Resumed(Struct, frozen=True, tag="resumed"):
    budget: float | None = None
    token_cap: int | None = None
    terminal: LocalTerminal | None = None
    quota: Quota | None = None


class Relocated(Struct, frozen=True, tag="relocated"):
    """The task's local repository has been moved to this path."""

    repo: str


class Cancelled(Struct, frozen=True, tag="cancelled"):
    pass


class Approved(Struct, frozen=True, tag="approved"):
    pause: str  # what the person saw, so that a late approval cannot pass a later gate
    budget: float | None = None
    quota: Quota | None = None


class Rewound(Struct, frozen=True, tag="rewound"):
    """Hides all that happened after this step ended."""

    step: str
    budget: float | None = None
    quota: Quota | None = None


class StepQueued(Struct, frozen=True, tag="step_queued"):
    step: str
    role: str
    attempt: int
    revision: bool = False  # it is to mend work that was sent back


class StepStarted(Struct, frozen=True, tag="step_started"):
    step: str
    attempt: int
    worker: str


class StepEnded(Struct, frozen=True, tag="step_ended"):
    step: str
    attempt: int
    result: Result
    spend: Spend
    charges: tuple[Charge, ...] = ()  # what was billed, by model


class StepCancelled(Struct, frozen=True, tag="step_cancelled"):
    step: str


class Outcome(Struct, frozen=True, tag="status"):
    """Where the flow has got to."""

    status: Status
    reason: str | None = None
    detail: str = ""
    pause: str | None = None  # the place in the flow that a reply or a resume gets past
    replies_seen: int = field(
        default=0, name="heard"
    )  # how many of the person's replies a complete task's result has taken in
    asks_budget: bool = False  # the approval is the time to set one
    limit: BudgetLimit | None = None  # the one that was reached, when the reason is "budget"


class FollowUpStarted(Struct, frozen=True, tag="follow_up_started"):
    replies_seen: int = field(default=0, name="heard")  # it is for the replies after these
    previous: Outcome | None = None  # how the round before it ended


ContinueCommand = Replied | Resumed | Approved | Rewound  # each lets a stopped task spend again
Command = Submitted | ContinueCommand | Cancelled | Relocated
Event = Command | StepQueued | StepStarted | StepEnded | StepCancelled | FollowUpStarted | Outcome


class Signal(Struct, frozen=True):
    """A message in the orchestrator's inbox: an event that asks to be logged."""

    id: str
    task: str
    owner: str
    trace: str
    event: Command | StepStarted | StepEnded


class TaskSummary(Struct, frozen=True):
    """A task as one row of a list."""

    id: str
    title: str
    owner: str
    repo: str
    created: float
    status: Status
    reason: str | None
    branch: str | None
    spend: Spend
    # Steps whose spending is so far only in their journals, and so not in `spend`.
    unsettled: tuple[str, ...]
    updated: float = 0
    budget: float | None = None  # None: the operator's default, at most
    # Its agents have more of the machine than the repository's commits, and so may its record.
    privileged: bool = False


class LogEntry(Struct, frozen=True):
    """One decision of the orchestrator, with everything that followed from it."""

    at: float
    cause: str  # the signal's id
    owner: str
    trace: str
    events: tuple[Event, ...]
    summary: TaskSummary
    refusal: str = ""
    format: int = FORMAT
    digest: Digest | None = None


class Progress(Struct, frozen=True):
    """What a step is doing just now. It is not stored."""

    step: str
    activity: str
    spend: Spend
