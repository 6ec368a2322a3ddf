"""Pushing a task's branch, and keeping one pull request for it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from patchmesh_agents.executor.forge.connection import open_github, task_of
from patchmesh_agents.executor.forge.descriptions import Describer, with_description
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.errors import UsageError
from patchmesh_domain.task.forge import GitHubSettings
from patchmesh_domain.task.pull_requests import Publish, Published, PullRequestRef
from patchmesh_domain.task.request import TaskRequest
from patchmesh_domain.task.results import Delivered
from patchmesh_domain.task.state import Task
from patchmesh_domain.text import headline
from patchmesh_forges.github.ci import read_ci
from patchmesh_forges.github.hosts import GitHubHost
from patchmesh_forges.github.markup import as_title
from patchmesh_forges.github.records import PullRequest, Repo
from patchmesh_forges.github.remotes import bring, destination_of, require_destination
from patchmesh_workspace.git.delivery import add_branch
from patchmesh_workspace.git.remote import Remote
from patchmesh_workspace.git.repository import open_source

if TYPE_CHECKING:
    from patchmesh_forges.github.api import GitHub


async def require_way_out(
    context: StepContext, request: TaskRequest, base: str, settings: GitHubSettings
) -> None:
    """Find out now, before any model is paid, what would stop the result from being published."""
    source = open_source(request.repo, context.secrets)
    if pull := request.github.reviewed:
        GitHubHost.of(context.secrets).require_token("post a review")
        async with open_github(context) as github:
            await github.pull(pull)
        return
    if request.github.merge and request.terminal is None and settings.merge == "never":
        raise UsageError('a task from elsewhere is merged only with [github] merge = "on_request"')
    remote, name = await require_destination(source, context.secrets, request.github)
    mirror = await context.workspace.mirror(request.repo, base, context.secrets)
    await remote.push(mirror.path, f"patchmesh/{context.step.task}", base, "--dry-run")
    if name is None:
        return
    published = (await task_of(context)).latest(Published)
    async with open_github(context) as github:
        if published and published.pull:
            if (found := await github.pull(published.pull)).state != "open":
                what = "merged; start a new task" if found.merged_at else "closed; reopen it"
                raise UsageError(f"{found.html_url} is {what}")
            await _require_readable_ci(github, request, name, found.head.sha)
            return
        target, tip = await _target(remote, await github.repository(name), request.base_name)
        await _require_readable_ci(github, request, name, tip)
    await bring(source, remote, tip)
    if (
        not published
        and await mirror.merge_base(request.base, tip, context.secrets) != request.base
    ):
        raise UsageError(
            f"{request.base_name} has commits that {target} of {name} lacks, and the pull request "
            "would publish them; push it first, or start again with another --base"
        )


async def _require_readable_ci(
    github: GitHub, request: TaskRequest, name: str, commit: str
) -> None:
    if request.github.ci:
        await read_ci(github, name, commit)


async def follow_up_base(context: StepContext, request: TaskRequest, own: str) -> str:
    """The pull request's head, unless the task's `own` branch has all of that and more."""
    if (published := (await task_of(context)).latest(Published)) is None:
        return own
    source = open_source(request.repo, context.secrets)
    remote, _ = await destination_of(source, context.secrets)
    tip = await remote.find(f"refs/heads/{published.branch}") or own
    await bring(source, remote, tip)
    mirror = await context.workspace.mirror(request.repo, own, context.secrets)
    return own if await mirror.merge_base(own, tip, context.secrets) == tip else tip


async def publish(context: StepContext, job: Publish) -> Published:
    task, project, commit = await task_of(context), job.project, job.commit.sha
    earlier, delivered = task.latest(Published), task.latest(Delivered)
    assert delivered
    source = open_source(project.repo, context.secrets)
    remote, name = await destination_of(source, context.secrets)
    mirror = await context.mirror(project, job.commit)
    if task.request.is_local:
        branch = (earlier or delivered).branch
        await bring(source, remote, *(await remote.refs(f"refs/heads/{branch}*")).values())
        branch = await add_branch(remote, mirror, branch, commit, [project.base])
    else:
        branch = delivered.branch  # to deliver was to push
    if name is None:
        return Published(remote.url, branch, commit, job.start)
    if earlier and earlier.pull and branch != earlier.branch:
        tip = await remote.resolve(f"refs/heads/{earlier.branch}")
        await bring(source, remote, tip)
        return Published(name, earlier.branch, commit, job.start, earlier.pull, behind=tip)
    async with open_github(context) as github:
        pull = await _keep_pull(context, github, remote, name, branch, task, job)
    return Published(pull.repository, branch, commit, job.start, pull)


async def _keep_pull(
    context: StepContext,
    github: GitHub,
    remote: Remote,
    name: str,
    branch: str,
    task: Task,
    job: Publish,
) -> PullRequestRef:
    repo, draft = await github.repository(name), bool(job.doubt)
    path = f"/repos/{repo.full_name}/pulls"
    description = Describer(task, context.secrets).pull_request(repo.full_name, job.doubt)

    async def create() -> PullRequest:
        target, _ = await _target(remote, repo, task.request.base_name)
        title = as_title(headline(task.request.text))
        body = {"title": title, "head": branch, "base": target, "body": description, "draft": draft}
        return await github.send("POST", path, body, PullRequest)

    found = await github.once(partial(_pull_of, github, repo, branch), create)
    earlier = task.latest(Published)
    # A person's own choice of draft or ready stands until the verdict changes.
    is_news = not (earlier and earlier.pull and earlier.pull.draft == draft)
    if is_news and found.draft != draft and found.state == "open":
        await github.set_draft(found, draft)
    if (body := with_description(found.body or "", description)) != found.body:
        await github.send("PATCH", f"{path}/{found.number}", {"body": body}, PullRequest)
    return PullRequestRef(repo.full_name, found.number, found.html_url, draft)


async def _pull_of(github: GitHub, repo: Repo, branch: str) -> PullRequest | None:
    """A closed one counts: a person has decided on it."""
    head = f"{repo.full_name.partition('/')[0]}:{branch}"
    pulls = await github.all(f"/repos/{repo.full_name}/pulls", PullRequest, head=head, state="all")
    return min(pulls, key=lambda pull: pull.state != "open", default=None)


async def _target(remote: Remote, repo: Repo, base_name: str) -> tuple[str, str]:
    """The branch that the task started from or, if GitHub lacks it, the default; and its tip."""
    name = base_name.removeprefix("refs/heads/").removeprefix("refs/remotes/")
    names = (name, name.removeprefix("origin/"), repo.default_branch)
    tips = await remote.refs(*(f"refs/heads/{name}" for name in names))
    for name in names:
        if tip := tips.get(f"refs/heads/{name}"):
            return name, tip
    raise UsageError(f"{repo.full_name} has no branch for a pull request to go to; push one")
