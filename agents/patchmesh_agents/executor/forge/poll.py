"""Looking at a pull request whose task waits for CI, and merging it."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from patchmesh_agents.executor.forge.connection import open_github, task_of
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.events import Replied
from patchmesh_domain.redaction import redact
from patchmesh_domain.task.evidence import some
from patchmesh_domain.task.forge import OWNER, GitHubSettings
from patchmesh_domain.task.pull_requests import PollPullRequest, PullRequestStatus
from patchmesh_forges.github import ci, feedback
from patchmesh_forges.github.hosts import TOKEN, GitHubError
from patchmesh_forges.github.records import GitCommit, MergeResult, PullRequest, PullReview
from patchmesh_forges.github.remotes import bring, destination_of
from patchmesh_workspace.git.repository import open_source

if TYPE_CHECKING:
    from patchmesh_forges.github.api import GitHub

_LONGEST_PAUSE = 600
_POLLS_FOR_CI_TO_START = 10
_MERGE_PAUSES = (0, 0.25, 0.5, 1, 2, 4)


async def look(
    context: StepContext, job: PollPullRequest, settings: GitHubSettings
) -> PullRequestStatus:
    since = job.last.since if job.last else time.time()
    waited = time.time() - since
    pause = max(settings.poll_seconds, min(waited / 4, _LONGEST_PAUSE))
    try:
        async with open_github(context, longest_wait=5) as github:
            seen = await _Watch(context, job, settings, github, waited).look()
    except GitHubError as error:
        if not (error.passing or error.status == 429):
            raise
        seen = PullRequestStatus(job.last.state if job.last else "pending", str(error))
        pause = pause if error.passing else _LONGEST_PAUSE
    if seen.goes_on and job.last and waited > 60 * settings.wait_minutes:
        return PullRequestStatus("stuck", f"After {settings.wait_minutes:g} minutes: {seen.detail}")
    return replace(seen, since=since, again_in=pause)


class _Watch:
    def __init__(
        self,
        context: StepContext,
        job: PollPullRequest,
        settings: GitHubSettings,
        github: GitHub,
        waited: float,
    ) -> None:
        self._context = context
        self._job = job
        self._settings = settings
        self._github = github
        self._waited = waited

    async def look(self) -> PullRequestStatus:
        context, job, github, commit = self._context, self._job, self._github, self._job.commit.sha
        pull = await github.pull(job.pull)
        if pull.merged_at:
            # For a merged pull request, the request only tells which commit it became.
            return await self._merge(pull) if job.merge else _merged(pull)
        if pull.state != "open":
            return self._given_up("the pull request is closed")
        source = open_source(job.project.repo, context.secrets)
        remote, _ = await destination_of(source, context.secrets)
        # Git is asked, since the API learns of a push some time later.
        if await remote.find(f"refs/heads/{pull.head.ref}") != commit:
            return self._given_up("the branch has commits that patchmesh has not checked")
        reviews = await feedback.reviews_by_writers(github, job.pull)
        checks, unreadable = await ci.read_ci(github, job.pull.repository, commit)
        if await self._has_feedback(reviews, checks):
            return PullRequestStatus("pending", "there is feedback to follow up on")
        if hindrance := self._ci_hindrance(checks, unreadable):
            return hindrance
        if not job.merge:
            return await self._unread_hindrance(unreadable) or PullRequestStatus(
                "done", "CI is green"
            )
        if job.last and job.last.state == "enqueued":  # a push would take it out of the queue
            return job.last
        if who := _objectors(reviews):
            return PullRequestStatus("pending", f"changes are requested by {some(who)}")
        if pull.draft:
            return PullRequestStatus("pending", "the pull request is a draft")
        tip = await remote.resolve(f"refs/heads/{pull.base.ref}")
        await bring(source, remote, tip)
        mirror = await context.mirror(job.project, job.commit)
        if await mirror.merge_base(commit, tip, context.secrets) != tip:
            return PullRequestStatus("behind", pull.base.ref, tip)
        return await self._unread_hindrance(unreadable) or await self._merge(pull)

    async def _has_feedback(self, reviews: list[PullReview], checks: list[ci.CiCheck]) -> bool:
        context, job, task = self._context, self._job, await task_of(self._context)
        about = (self._github, task, job.pull)
        replies = await feedback.from_reviews(*about, reviews, self._settings)
        replies |= await feedback.from_ci(*about, job.commit.sha, checks, self._settings)
        for cause, text in replies.items():
            await context.bus.signal(
                task.id, Replied(redact(text, context.secrets)), OWNER, id=cause
            )
        return bool(replies) or len(task.replies) > job.replies_seen

    def _ci_hindrance(
        self, checks: list[ci.CiCheck], unreadable: list[str]
    ) -> PullRequestStatus | None:
        state, poll = ci.state_of(checks), self._settings.poll_seconds
        names = some([check.name for check in checks if check.state == state])
        if state == "red":
            return PullRequestStatus(
                "red", f"CI fails, and no automatic follow-up is left: {names}"
            )
        if state == "pending":
            return PullRequestStatus("pending", f"waiting for {names}")
        if state == "halted":
            return PullRequestStatus(
                "pending", f"waiting for somebody to approve or run again: {names}"
            )
        if state == "absent" and self._job.last and self._waited > _POLLS_FOR_CI_TO_START * poll:
            note = f", and {_cannot_read(unreadable)}" if unreadable else ""
            return self._given_up(f"no CI has reported on the commit{note}")
        # A quick check can pass before a slow one has said that it exists.
        if state == "absent" or self._waited < poll:
            return PullRequestStatus("pending", "waiting for CI to start")
        return None

    async def _unread_hindrance(self, unreadable: list[str]) -> PullRequestStatus | None:
        """For checks that the token cannot read, GitHub's own summary of them must be good."""
        if not unreadable:
            return None
        pull, blind = await self._github.pull(self._job.pull), _cannot_read(unreadable)
        state = pull.mergeable_state if pull.head.sha == self._job.commit.sha else "unknown"
        if state in ("clean", "has_hooks"):
            return None
        if state == "unstable":
            return PullRequestStatus("pending", f"a check is failing or still running, and {blind}")
        if self._job.merge or state == "unknown":
            return PullRequestStatus(
                "pending", f"the pull request's merge state is {state}, and {blind}"
            )
        # A state such as `blocked` or `draft` says nothing about the checks.
        return PullRequestStatus("done", f"the CI that can be read is green, but {blind}")

    def _given_up(self, why: str) -> PullRequestStatus:
        return (
            PullRequestStatus("stuck", f"Not merged: {why}.")
            if self._job.merge
            else PullRequestStatus("done", why)
        )

    async def _merge(self, pull: PullRequest) -> PullRequestStatus:
        """With `sha`, GitHub merges that commit or nothing."""
        path, method = f"{self._job.pull.path('pulls')}/merge-async", self._settings.merge_method
        body = {"sha": self._job.commit.sha} | ({"merge_method": method} if method else {})
        result = await self._github.send("PUT", path, body, MergeResult, also=(400, 409))
        for pause in _MERGE_PAUSES:
            if result.status == "pending":
                await asyncio.sleep(pause)
                result = await self._github.get(f"{path}/{result.details.uuid}", MergeResult)
        said = result.details.message
        if result.status == "merged":
            return await self._verified(pull, result.details.sha)
        if result.status == "enqueued":
            return PullRequestStatus("enqueued", "in the merge queue")
        may_pass = pull.mergeable_state in ("blocked", "unknown") or "was modified" in said
        if result.status == "pending" or may_pass:
            return PullRequestStatus("pending", f"GitHub says: {said}")
        return self._given_up(f"GitHub says: {said.rstrip('.')}")

    async def _verified(self, pull: PullRequest, merge: str) -> PullRequestStatus:
        """GitHub cannot be told which tip to merge into, so the result is compared afterwards.

        The checked commit contains the target's tip. By any merge method, the result therefore has
        that commit's tree, unless the target has changed since.
        """
        path = f"/repos/{self._job.pull.repository}/git/commits"
        checked = self._job.commit.sha
        ours, theirs = [await self._github.get(f"{path}/{c}", GitCommit) for c in (checked, merge)]
        if ours.tree == theirs.tree:
            return _merged(pull)
        doubt = (
            f"It is merged, but together with changes that arrived after the last check: "
            f"{merge[:10]} on {pull.base.ref} differs from {checked[:10]}, which was checked. "
            f"See that CI passes on {pull.base.ref}."
        )
        return replace(_merged(pull), doubt=doubt)


def _merged(pull: PullRequest) -> PullRequestStatus:
    return PullRequestStatus("merged", f"merged into {pull.base.ref}")


def _cannot_read(kinds: list[str]) -> str:
    return f"{TOKEN} cannot read {' or '.join(kinds)}"


def _objectors(reviews: list[PullReview]) -> list[str]:
    verdicts = {r.user.login: r.state for r in reviews if r.user and r.state != "COMMENTED"}
    return [login for login, state in verdicts.items() if state == "CHANGES_REQUESTED"]
