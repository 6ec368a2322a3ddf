"""The executor's jobs on a remote and its pull requests, and how they end."""

from typing import Literal

from msgspec import Struct, field

from patchmesh_domain.task.forge import Thread
from patchmesh_domain.task.project import Commit, Project


class PullRequestRef(Thread, frozen=True):
    url: str
    draft: bool  # as patchmesh wanted it; a person may have changed that


class Published(Struct, frozen=True, tag="published"):
    remote: str  # owner/name on GitHub; otherwise an address
    branch: str
    commit: str
    start: str  # what the whole change is measured from
    pull: PullRequestRef | None = None  # None: the remote is not GitHub
    behind: str = ""  # the branch's tip, if it has commits that kept this one out


class Publish(Struct, frozen=True, tag="publish"):
    """Push a delivered commit, and open or update its pull request."""

    project: Project
    commit: Commit
    start: str
    doubt: str


class PullRequestStatus(Struct, frozen=True, tag="looked"):
    state: Literal["pending", "enqueued", "behind", "done", "merged", "red", "stuck"]
    detail: str  # behind: the branch that has moved
    tip: str = ""  # and its commit
    since: float = 0  # when the wait began
    again_in: float = 0
    doubt: str = ""  # merged: why the result is not the code that was checked

    @property
    def goes_on(self) -> bool:
        return self.state in ("pending", "enqueued")


class PollPullRequest(Struct, frozen=True, tag="look"):
    """See once how a pull request stands. Pass on its feedback, or merge it if it is ready."""

    project: Project
    pull: PullRequestRef
    commit: Commit
    merge: bool
    replies_seen: int = field(name="heard")
    last: PullRequestStatus | None


class MergeUpstream(Struct, frozen=True, tag="catch_up"):
    project: Project
    commit: Commit
    tip: str
    branch: str  # whose tip it is


class PostReview(Struct, frozen=True, tag="post_review"):
    pull: Thread
    commit: str
    status: str
    reason: str | None


class PostStatusComment(Struct, frozen=True, tag="tell"):
    """Say why a task has stopped, where it was asked for."""

    thread: Thread
    status: str
    reason: str | None
    detail: str


class Posted(Struct, frozen=True, tag="posted"):
    url: str
    problem: str = ""


PullJob = Publish | PollPullRequest | MergeUpstream | PostReview | PostStatusComment
PullResult = Published | PullRequestStatus | Posted
