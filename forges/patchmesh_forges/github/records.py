"""What patchmesh reads of GitHub's answers and webhooks."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Sha = Annotated[str, Meta(pattern=r"^[0-9a-f]{40,64}\Z")]


class User(Struct, frozen=True):
    login: str
    type: str = "User"


class Permission(Struct):
    permission: str


class Repo(Struct):
    full_name: str
    clone_url: str = ""
    default_branch: str = ""


class Comment(Struct, kw_only=True):
    id: int
    user: User | None = None  # None: the account is deleted
    body: str | None = None
    html_url: str = ""
    author_association: str = ""


class Issue(Struct):
    number: int
    title: str
    html_url: str
    body: str | None = None
    pull_request: dict[str, object] | None = None


class Side(Struct):
    ref: str
    sha: Sha
    repo: Repo | None = None  # None: the fork is deleted


class PullRequest(Struct):
    number: int
    node_id: str
    html_url: str
    state: str
    title: str
    head: Side
    base: Side
    body: str | None = None
    draft: bool = False
    merged_at: str | None = None
    mergeable_state: str = "unknown"


class PullReview(Comment):
    state: str


class LineComment(Comment):
    path: str
    pull_request_review_id: int | None = None
    diff_hunk: str = ""
    in_reply_to_id: int | None = None


class ChangedFile(Struct):
    filename: str
    patch: str = ""  # none for a binary or a very large one


class App(Struct):
    slug: str = ""


class CheckOutput(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class Suite(Struct):
    id: int


class CiRun(Struct):
    """A check run, a workflow run, or one of a workflow run's jobs."""

    id: int
    name: str | None = None
    status: str | None = None
    conclusion: str | None = None
    output: CheckOutput | None = None
    app: App | None = None
    check_suite: Suite | None = None  # of a check run
    check_suite_id: int | None = None  # this and the rest: of a workflow run
    workflow_id: int = 0
    event: str = ""
    head_branch: str | None = None


class Status(Struct):
    context: str
    state: str
    description: str | None = None


class GitTree(Struct):
    sha: Sha


class GitCommit(Struct):
    tree: GitTree


class MergeDetails(Struct):
    message: str = ""
    uuid: str = ""
    sha: str = ""  # once it is merged


class MergeResult(Struct):
    status: Literal["pending", "merged", "enqueued", "failed"]
    details: MergeDetails
