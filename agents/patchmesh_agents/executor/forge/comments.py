"""Posting a review, or a word on why a task has stopped. Each is posted once."""

import re
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from patchmesh_agents.executor.forge.connection import open_github, task_of
from patchmesh_agents.executor.forge.descriptions import Describer
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.errors import PatchmeshError
from patchmesh_domain.task.pull_requests import Posted, PostReview, PostStatusComment
from patchmesh_domain.task.results import Finding, Review
from patchmesh_forges.github.hosts import GitHubError
from patchmesh_forges.github.markup import marker
from patchmesh_forges.github.records import ChangedFile, Comment

if TYPE_CHECKING:
    from patchmesh_forges.github.api import GitHub

_HUNK = re.compile(r"(?m)^@@ -[\d,]+ \+(\d+)(?:,(\d+))? @@")
_MAX_INLINE = 50


async def post_review(context: StepContext, job: PostReview) -> Posted:
    """Always as a comment: to approve or to block is for a person."""
    task, path = await task_of(context), job.pull.path("pulls")
    words, review = Describer(task, context.secrets), task.report(Review)
    findings = review.findings if review else ()

    async def post(github: "GitHub", inline: list[Finding]) -> Posted:
        comments = [
            {"path": _path(f), "line": f.line, "side": "RIGHT", "body": words.text(_remark(f))}
            for f in inline
        ]
        text = words.review(job, [finding for finding in findings if finding not in inline])
        more = {"commit_id": job.commit, "event": "COMMENT", "comments": comments}
        return await _post_once(context, github, f"{path}/reviews", text, more)

    async with open_github(context) as github:
        files = await github.all(f"{path}/files", ChangedFile)
        # The list is of the head as it is now, and says nothing of an earlier commit's lines.
        is_current = (await github.pull(job.pull)).head.sha == job.commit
        patches = {file.filename: file.patch for file in files if is_current}
        inline = [f for f in findings if isinstance(f, Finding) and _is_in_diff(f, patches)]
        try:
            return await post(github, inline[:_MAX_INLINE])
        except GitHubError as error:
            if error.status != 422 or not inline:
                raise
            return await post(github, [])  # the diff has changed since


async def tell(context: StepContext, job: PostStatusComment) -> Posted:
    text = Describer(await task_of(context), context.secrets).stop(job)
    try:
        async with open_github(context, longest_wait=60) as github:
            return await _post_once(
                context, github, f"{job.thread.path('issues')}/comments", text, {}
            )
    except PatchmeshError as error:  # it must not hide why the task has stopped
        return Posted("", str(error))


async def _post_once(
    context: StepContext, github: "GitHub", path: str, text: str, more: Mapping[str, object]
) -> Posted:
    mark = marker(f"{context.step.task} {context.step.name}")

    async def find() -> Comment | None:
        posted = await github.all(path, Comment)
        return next((each for each in posted if (each.body or "").startswith(mark)), None)

    create = partial(github.send, "POST", path, {"body": f"{mark}\n\n{text}", **more}, Comment)
    return Posted((await github.once(find, create)).html_url)


def _is_in_diff(finding: Finding, patches: Mapping[str, str]) -> bool:
    hunks = _HUNK.findall(patches.get(_path(finding), ""))
    return any(0 <= (finding.line or -1) - int(start) < int(size or 1) for start, size in hunks)


def _path(finding: Finding) -> str:
    return (finding.file or "").removeprefix("./")


def _remark(finding: Finding) -> str:
    return str(Finding(finding.message, severity=finding.severity)).strip() or "See this line."
