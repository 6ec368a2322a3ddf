"""The executor's jobs on a git remote and its pull requests, and their results.

A `tag` or a field's `name` is what stored task logs call it, and so cannot change. A `Thread` is an
issue or a pull request, and a `status` is the task's, such as `passed`.
"""

from typing import Literal

from msgspec import Struct, field

from patchmesh_domain.task.forge import Thread
from patchmesh_domain.task.project import Commit, Project


class PullRequestRef(Thread, frozen=True, kw_only=True):
    """The pull request that a task has opened."""

    is_pull: bool = True
    url: str
    draft: bool  # as patchmesh last set it; a user may have changed it since


class Publish(Struct, frozen=True, tag="publish"):
    """A job: push a delivered commit, and open or update its pull request."""

    project: Project
    commit: Commit
    start: str  # the commit that the task's whole change is measured from
    doubt: str  # why the result is unverified, which makes the pull request a draft


class Published(Struct, frozen=True, tag="published"):
    """The result of `Publish`."""

    remote: str  # the repository's path on its forge, or any other remote's address
    branch: str
    commit: str
    start: str  # as in `Publish`
    pull: PullRequestRef | None = None  # None: the remote is not on a forge
    behind: str = ""  # the branch's tip, if others' commits there kept `commit` from being pushed


class PullRequestStatus(Struct, frozen=True, tag="looked"):
    """The result of `PollPullRequest`.

    - `pending`, `enqueued` (in a merge queue): poll again.
    - `behind`: a branch has moved, and must be merged in first.
    - `done`: there is nothing more to wait for, and no merge was made.
    - `merged`: it is merged.
    - `red`: CI fails, and no automatic follow-up is left.
    - `stuck`: the wait or the merge cannot succeed without the user.
    """

    state: Literal["pending", "enqueued", "behind", "done", "merged", "red", "stuck"]
    detail: str  # an explanation; for `behind`, the name of the branch that has moved
    tip: str = ""  # for `behind`: that branch's commit
    since: float = 0  # the Unix time of the first poll for this commit
    again_in: float = 0  # seconds until the next poll
    doubt: str = ""  # for `merged`: why the result is not exactly the code that was checked

    @property
    def is_waiting(self) -> bool:
        return self.state in ("pending", "enqueued")


class PollPullRequest(Struct, frozen=True, tag="look"):
    """A job: poll a pull request once. Pass on its feedback, or merge it if it is ready."""

    project: Project
    pull: PullRequestRef
    commit: Commit
    merge: bool
    replies_seen: int = field(name="heard")  # how many of the task's replies `commit` addresses
    last: PullRequestStatus | None  # the previous poll's result


class MergeUpstream(Struct, frozen=True, tag="catch_up"):
    """A job: merge `tip`, the new commit of the remote's `branch`, into the task's `commit`.

    The result is a `Merged`.
    """

    project: Project
    commit: Commit
    tip: str
    branch: str


class PostReview(Struct, frozen=True, tag="post_review"):
    """A job: post a review task's findings and outcome on the pull request that it reviewed."""

    pull: Thread
    commit: str
    status: str
    reason: str | None


class PostStatusComment(Struct, frozen=True, tag="tell"):
    """A job: comment on an issue or a pull request to say why its task has stopped."""

    thread: Thread
    status: str
    reason: str | None
    detail: str


class Posted(Struct, frozen=True, tag="posted"):
    """The result of `PostReview` or `PostStatusComment`: the post's URL, or why there is none."""

    url: str
    problem: str = ""


PullJob = Publish | PollPullRequest | MergeUpstream | PostReview | PostStatusComment
PullResult = Published | PullRequestStatus | Posted
