"""Posts a review, or a comment on why a task has stopped. Each is posted only once."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from patchmesh_agents.executor.forge.connection import connect, find_or_create, load_task
from patchmesh_agents.executor.forge.descriptions import Describer
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.errors import PatchmeshError
from patchmesh_domain.task.pull_requests import Posted, PostReview, PostStatusComment
from patchmesh_domain.task.results import Finding, Review
from patchmesh_forges.forge import Comment, Forge, none_on_error
from patchmesh_forges.markup import marker

_HUNK_HEADER = re.compile(r"(?m)^@@ -[\d,]+ \+(\d+)(?:,(\d+))? @@")
_MAX_INLINE = 50


async def post_review(context: StepContext, job: PostReview) -> Posted:
    """Post the reviewer's findings as a comment. To approve or to block is left to people."""
    task = await load_task(context)
    describer, review = Describer(task, context.secrets), task.report(Review)
    findings = review.findings if review else ()

    async def post(forge: Forge, inline: list[Finding]) -> Posted:
        comments = [(_path(f), f.line or 0, describer.line_comment(f)) for f in inline]
        text = describer.review(job, [finding for finding in findings if finding not in inline])
        create = partial(forge.add_review, job.pull, job.commit, inline=comments)
        return await _post_once(context, text, partial(forge.reviews, job.pull), create)

    async with connect(context, job.pull.forge) as forge:
        diffs = await forge.diffs(job.pull)
        # The diffs are those of the current head, and say nothing about an earlier commit's lines.
        if (await forge.pull_request(job.pull)).head_commit != job.commit:
            diffs = {}
        inline = [f for f in findings if isinstance(f, Finding) and _is_in_diff(f, diffs)]
        del inline[_MAX_INLINE:]
        # If the diff has changed since it was read, all the findings go in the review's body.
        posted = await none_on_error(post(forge, inline), "invalid") if inline else None
        return posted or await post(forge, [])


async def post_status_comment(context: StepContext, job: PostStatusComment) -> Posted:
    """Comment on why the task has stopped. A failure is returned, so as not to hide that reason."""
    text = Describer(await load_task(context), context.secrets).status_comment(job)
    try:
        async with connect(context, job.thread.forge, longest_wait=60) as forge:
            create = partial(forge.add_comment, job.thread)
            return await _post_once(context, text, partial(forge.comments, job.thread), create)
    except PatchmeshError as error:
        return Posted("", str(error))


async def _post_once(
    context: StepContext,
    text: str,
    list_posts: Callable[[], Awaitable[Sequence[Comment]]],
    create: Callable[[str], Awaitable[Comment]],
) -> Posted:
    """Post `text` under this step's marker, unless a post with that marker exists."""
    mark = marker(f"{context.step.task} {context.step.name}")

    async def find() -> Comment | None:
        return next((post for post in await list_posts() if post.body.startswith(mark)), None)

    return Posted((await find_or_create(find, partial(create, f"{mark}\n\n{text}"))).url)


def _is_in_diff(finding: Finding, diffs: Mapping[str, str]) -> bool:
    hunks = _HUNK_HEADER.findall(diffs.get(_path(finding), ""))
    return any(0 <= (finding.line or -1) - int(start) < int(size or 1) for start, size in hunks)


def _path(finding: Finding) -> str:
    return (finding.file or "").removeprefix("./")
