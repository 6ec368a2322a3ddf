"""Acting on what happens on GitHub. An event says where to look, and the API how things are."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec import Struct

from patchmesh.client.bus_transport import BusTransport
from patchmesh_domain import events as ev
from patchmesh_domain.errors import UsageError
from patchmesh_domain.redaction import redact
from patchmesh_domain.settings.callers import Forbidden, InvalidState
from patchmesh_domain.settings.submission import Submission
from patchmesh_domain.task.forge import COMMAND, FROM_GITHUB, GitHubSettings, Thread
from patchmesh_domain.task.pull_requests import PollPullRequest, Published
from patchmesh_domain.task.state import Task
from patchmesh_forges.github import ci, feedback
from patchmesh_forges.github.hosts import GitHubHost, same
from patchmesh_forges.github.markup import visible
from patchmesh_forges.github.records import Comment, Issue, PullRequest, Repo, User
from patchmesh_orchestrator.decide import open_steps, to_step

if TYPE_CHECKING:
    from patchmesh_forges.github.api import GitHub

_COMMAND = re.compile(rf"(?is){COMMAND}(?:\s+(.*))?")
_BRANCH = re.compile(r"patchmesh/(?:[a-z0-9-]*-)?([0-9a-f]{8})(?:-\d{1,7})?")
_PULL_EVENTS = ("pull_request", "pull_request_review", "pull_request_review_comment")
_CI_EVENTS = ("check_run", "check_suite", "workflow_run", "status")


class _Named(Struct):
    name: str


class _Run(Struct):
    head_branch: str | None = None
    check_suite: _Run | None = None


class Event(Struct):
    action: str = ""
    repository: Repo | None = None
    sender: User | None = None
    issue: Issue | None = None
    comment: Comment | None = None
    label: _Named | None = None
    pull_request: PullRequest | None = None
    check_run: _Run | None = None
    check_suite: _Run | None = None
    workflow_run: _Run | None = None
    state: str = ""
    branches: list[_Named] = []

    @property
    def ci_branches(self) -> list[str]:
        run = (self.check_run and self.check_run.check_suite) or self.check_suite
        run = run or self.workflow_run
        return [run.head_branch or ""] if run else [branch.name for branch in self.branches]


class EventOutcome(NamedTuple):
    said: str
    task: str | None = None


async def act(
    kind: str,
    payload: bytes,
    settings: GitHubSettings,
    secrets: Mapping[str, str],
    mesh_for: Callable[[str], BusTransport],
) -> EventOutcome:
    """`mesh_for` gives a connection whose owner is OWNER, for a repository's URL."""
    if kind not in ("issues", "issue_comment", *_PULL_EVENTS, *_CI_EVENTS):
        return EventOutcome("ignored: no event that patchmesh acts on")
    try:
        event = msgspec.json.decode(payload, type=Event)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"that is not the JSON of a GitHub event: {error}") from None
    repo = event.repository
    if repo is None or not any(same(name, repo.full_name) for name in settings.repositories):
        return EventOutcome("ignored: the repository is not in [github] repositories")
    host = GitHubHost.of(secrets)
    host.require_token("act on GitHub's events")
    url = f"{host.web}/{repo.full_name}.git"
    async with host.open() as github:
        return await _EventHandler(github, mesh_for(url), repo.full_name, url, settings).take(
            kind, event
        )


class _EventHandler:
    def __init__(
        self,
        github: GitHub,
        mesh: BusTransport,
        repository: str,
        url: str,
        settings: GitHubSettings,
    ) -> None:
        self._github = github
        self._mesh = mesh
        self._repository = repository
        self._url = url
        self._settings = settings

    async def take(self, kind: str, event: Event) -> EventOutcome:
        if kind in _CI_EVENTS:
            has_ended = event.action == "completed" or event.state not in ("", "pending")
            return await self._catch_up(event.ci_branches if has_ended else [])
        if event.pull_request:
            return await self._catch_up([event.pull_request.head.ref])
        issue, comment = event.issue, event.comment
        label = event.label.name if event.label and event.action == "labeled" else None
        is_label = same(label, self._settings.label)
        command = (
            comment and event.action == "created" and _COMMAND.fullmatch(visible(comment.body))
        )
        if issue is None or not (command or (is_label and issue.pull_request is None)):
            return EventOutcome("ignored: neither the label nor a command")
        if not await self._github.may_write(self._repository, event.sender):
            return EventOutcome("ignored: the sender has no write access")
        thread = Thread(self._repository, issue.number)
        if comment is None or not command:
            return EventOutcome("started", await self._start(thread))
        words = command[1] or ""
        if issue.pull_request is None:
            return await self._command_on_issue(thread, comment.id, words)
        if words.lower() == "review":
            key = f"{thread}-{comment.id}".lower()
            review = Submission(review=f"#{thread.number}", repo=self._url, key=key)
            return EventOutcome("reviewing", await self._submit(review))
        task = await self._task_on((await self._github.pull(thread)).head.ref, thread.number)
        return await self._command(task, comment.id, words)

    async def _start(self, issue: Thread) -> str:
        """An issue has one task, however often it is asked for."""
        link = f"{self._url.removesuffix('.git')}/issues/{issue.number}"
        merge, key = self._settings.merge == "always", str(issue).lower()
        return await self._submit(Submission(link, self._url, key=key, pr=True, merge=merge))

    async def _submit(self, submission: Submission) -> str:
        return await self._mesh.submit(submission.with_defaults(self._mesh.environment))

    async def _command_on_issue(self, issue: Thread, comment: int, words: str) -> EventOutcome:
        log = (await self._mesh.bus()).log
        if words.lower() in ("approve", "cancel", "review"):
            task = await log.load(self._mesh.id_for(str(issue).lower()))
            return await self._command(task if words.lower() != "review" else None, comment, words)
        task = await self._mesh.state(await self._start(issue))
        if comment <= task.request.github.last_comment:  # it is in the task's text
            return EventOutcome("started", task.id)
        return await self._command(task, comment, words)

    async def _command(self, task: Task | None, comment: int, words: str) -> EventOutcome:
        if task is None:
            return EventOutcome("ignored: there is no task for that")
        orders: dict[str, ev.Command] = {
            "": ev.Resumed(),
            "approve": ev.Approved(task.outcome.pause or ""),
            "cancel": ev.Cancelled(),
        }
        order = orders.get(words.lower(), ev.Replied(words))
        refusal = await self._send(task, f"{FROM_GITHUB}comment-{comment}", order)
        return EventOutcome(f"refused: {refusal}" if refusal else "passed on", task.id)

    async def _catch_up(self, branches: list[str]) -> EventOutcome:
        """Whoever sent the event, only writers' reviews and the repository's own CI count."""
        for branch in branches:
            if task := await self._task_on(branch):
                if await self._look_now(task):
                    return EventOutcome("looking", task.id)
                replies = await self._feedback(task)
                for cause, text in replies.items():
                    reply = ev.Replied(redact(text, self._mesh.environment))
                    if refusal := await self._send(task, cause, reply):
                        return EventOutcome(f"refused: {refusal}", task.id)
                return EventOutcome("passed on" if replies else "nothing new", task.id)
        return EventOutcome("ignored: there is no task for that")

    async def _look_now(self, task: Task) -> bool:
        """A task that is watching its pull request need not wait for its next turn."""
        for name, due in open_steps(task).steps.items():
            if isinstance(due.job, PollPullRequest):
                await (await self._mesh.bus()).enqueue(to_step(task, name, due))
                return True
        return False

    async def _feedback(self, task: Task) -> feedback.Replies:
        github, published = self._github, task.latest(Published)
        ours = published.pull if published else None
        if ours is None or (pull := await github.pull(ours)).state != "open":
            return {}
        reviews = await feedback.reviews_by_writers(github, ours)
        replies = await feedback.from_reviews(github, task, ours, reviews, self._settings)
        head = pull.head.sha
        checks = await ci.checks_of(github, ours.repository, head)
        return replies | await feedback.from_ci(github, task, ours, head, checks, self._settings)

    async def _task_on(self, branch: str, number: int | None = None) -> Task | None:
        """Anyone can give a branch such a name, so the task's own log must agree."""
        bus, found = await self._mesh.bus(), _BRANCH.fullmatch(branch)
        for row in await bus.tasks.starting_with(found[1], 10) if found else ():
            task = await bus.log.load(row.id)
            published = task.latest(Published) if task else None
            pull = published.pull if published and published.branch == branch else None
            if pull and same(pull.repository, self._repository) and number in (None, pull.number):
                return task
        return None

    async def _send(self, task: Task, cause: str, order: ev.Command) -> str:
        """Returns the refusal, if any. A cause that the log has already changes nothing."""
        if cause in task.causes:
            return task.causes[cause]
        try:
            current = await self._mesh.state(task.id)
            await self._mesh.attend(current, self._mesh.send_order(current, order, cause))
        except (InvalidState, Forbidden) as error:
            return str(error)
        return ""
