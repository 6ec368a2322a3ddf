"""What a task has to do with GitHub."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

REPOSITORY = r"[\w-]{1,100}/(?!\.\.?(?![\w.-]))[\w.-]{1,100}"
OWNER = "github"  # of a task that was asked for there
COMMAND = "/patchmesh"
# The ids of the signals that come from GitHub. The log keeps them, so each counts once.
FROM_GITHUB = "github-"

_CLOSING = re.compile(
    r"(?i)\b((?:clos(?:e|es|ed)|fix(?:es|ed)?|resolv(?:e|es|ed))\b)[\s:]{0,99}"
    r"(?=(?:[\w.-]{1,100}/[\w.-]{1,100})?#\d|gh-\d|https?://\S{1,300}/(?:issues|pull)/\d)"
)


class GitHubSettings(Struct, frozen=True):
    repositories: tuple[Annotated[str, Meta(pattern=rf"^{REPOSITORY}\Z")], ...] = ()  # for webhooks
    label: Annotated[str, Meta(min_length=1, max_length=50)] = "patchmesh"
    # For tasks from elsewhere. `always` also merges those that a webhook starts.
    merge: Literal["never", "on_request", "always"] = "never"
    merge_method: Literal["merge", "squash", "rebase"] | None = None
    ci_rounds: Annotated[int, Meta(ge=0, le=100)] = 3
    review_rounds: Annotated[int, Meta(ge=0, le=100)] = 10
    poll_seconds: Annotated[float, Meta(ge=0, le=3600)] = 30
    wait_minutes: Annotated[float, Meta(ge=0, le=7 * 24 * 60)] = 360


class Thread(Struct, frozen=True):
    """An issue or a pull request."""

    repository: str  # owner/name
    number: int

    def __str__(self) -> str:
        return f"{self.repository}#{self.number}"

    def path(self, kind: Literal["issues", "pulls"]) -> str:
        return f"/repos/{self.repository}/{kind}/{self.number}"


class ForgeOptions(Struct, frozen=True):
    pr: bool = False
    ci: bool = False  # wait for the pull request's CI, and mend what fails
    merge: bool = False
    issue: Thread | None = None  # the task's text is from it
    last_comment: int = 0  # the newest of the issue's comments that the text has
    reviewed: Thread | None = None
    from_fork: bool = False  # what is reviewed is a stranger's code


def without_closing_keywords(text: str) -> str:
    """On the default branch, "Fixes #1" closes that issue. "Fixes issue #1" does not."""
    return _CLOSING.sub(r"\1 issue ", text)
