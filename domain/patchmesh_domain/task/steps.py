"""What a worker is asked to do. A step holds all that its worker needs to know."""

from msgspec import Struct, field

from patchmesh_domain.agent.knowledge import Document, ReadingList
from patchmesh_domain.agent.search import Embed
from patchmesh_domain.spend.amounts import Cap
from patchmesh_domain.task.evidence import Baseline
from patchmesh_domain.task.project import Commit, Project
from patchmesh_domain.task.pull_requests import PullJob
from patchmesh_domain.task.request import TaskRequest
from patchmesh_domain.task.results import Delivered, Finding, Specification
from patchmesh_domain.team.reports import TeamAssignment


class Section(Struct, frozen=True):
    title: str
    text: str


class Prepare(Struct, frozen=True, tag="prepare"):
    request: TaskRequest
    base: str | None  # set once the task has pinned it
    delivered: Delivered | None  # what a follow-up builds on
    first_base: str | None = None  # of the whole task


class Assignment(Struct, frozen=True, tag="assignment"):
    """Work for an agent."""

    project: Project
    text: str
    replies: tuple[str, ...]
    cap: Cap
    start: Commit | None = None  # None: the project's base
    artifacts: tuple[Section, ...] = ()  # what earlier steps found
    title: str = ""  # of the commit
    preface: str = ""  # what the commit's message says of the work before this step's
    specification: Specification | None = None
    finished: tuple[str, ...] = ()  # for a planner: the ids of the steps that are done
    conflicts: tuple[str, ...] = ()  # files whose conflict markers must go
    planned: bool = False  # it is a step of a plan
    revision: bool = False  # it is asked to mend work that a gate has sent back
    stronger: bool = False  # an earlier revision failed
    focus: str = ""  # its own part of the task, for code search
    terms: tuple[str, ...] = ()  # definitions that earlier roles say it must see
    documents: tuple[Document, ...] = ()  # outside knowledge, which it may consult
    reading: ReadingList | None = None  # set when the work is to gather such documents
    team_assignment: TeamAssignment | None = field(
        default=None, name="duty"
    )  # in the team and retro flows


class Merge(Struct, frozen=True, tag="merge"):
    """Bring into `head` what `change` did to `start`. None is the project's base."""

    project: Project
    head: Commit | None
    start: Commit | None
    change: Commit | None
    title: str
    summary: str


class ApplySuggestions(Struct, frozen=True, tag="apply_suggestions"):
    project: Project
    commit: Commit
    findings: tuple[Finding, ...]
    title: str
    summary: str


class CheckBase(Struct, frozen=True, tag="check_base"):
    project: Project


class CheckChange(Struct, frozen=True, tag="check_change"):
    project: Project
    commit: Commit
    baseline: Baseline


class Deliver(Struct, frozen=True, tag="deliver"):
    project: Project
    commit: Commit
    branch: str
    task_base: str
    summary: str = ""
    avoid: tuple[str, ...] = ()  # names that the branch must not take


class Branches(Struct, frozen=True):
    """Those of a task that delivers many times. One that is checked out cannot move."""

    wanted: str
    used: tuple[str, ...]  # where the person may have made commits
    avoid: tuple[str, ...]
    rewound: tuple[str, ...]  # commits


class ReadTeamDocuments(Struct, frozen=True, tag="read_papers"):
    """The project at `head`, with whatever the person has committed on the task's branches."""

    request: TaskRequest
    head: str
    first_base: str
    branches: Branches


class HandOff(Struct, frozen=True, tag="hand_off"):
    """Deliver one commit on `head`: what `change` did to the project's base, and `files`."""

    project: Project
    head: str
    change: Commit | None
    files: dict[str, str]
    title: str
    summary: str
    branches: Branches


class FindIncidents(Struct, frozen=True, tag="find_incidents"):
    repo: str
    privileged: bool  # it may read the tasks that are


Job = (
    Prepare
    | Assignment
    | Merge
    | ApplySuggestions
    | CheckBase
    | CheckChange
    | Deliver
    | Embed
    | ReadTeamDocuments
    | HandOff
    | FindIncidents
    | PullJob
)


class Step(Struct, frozen=True):
    task: str
    name: str
    role: str
    attempt: int  # grows each time that a person resumes it
    job: Job
    owner: str
    trace: str
    queued_at: float
    log_seq: int  # the position in the task's log that the job reflects
    queue: str = ""  # the built-in role whose workers take it, if its own role is the repository's

    @property
    def repo(self) -> str:
        """The repository that the step works on, or empty if it needs none."""
        holder = getattr(self.job, "project", None) or getattr(self.job, "request", None)
        return holder.repo if holder else ""
