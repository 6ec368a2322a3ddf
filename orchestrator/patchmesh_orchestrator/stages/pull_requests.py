"""A delivered branch's further way: to a pull request, through its CI, and into its target."""

import hashlib
from collections.abc import Callable
from itertools import count

from msgspec.structs import replace

from patchmesh_domain.events import Outcome
from patchmesh_domain.settings.flows import EXECUTOR
from patchmesh_domain.task.evidence import judge, some
from patchmesh_domain.task.forge import FROM_GITHUB, OWNER
from patchmesh_domain.task.project import Commit, Project
from patchmesh_domain.task.pull_requests import (
    MergeUpstream,
    PollPullRequest,
    Posted,
    PostStatusComment,
    Publish,
    Published,
    PullRequestRef,
    PullRequestStatus,
)
from patchmesh_domain.task.results import Merged
from patchmesh_orchestrator.engine.run import RUNNING, Run, Suspended
from patchmesh_orchestrator.stages import executor_steps as steps
from patchmesh_orchestrator.stages.candidate import Accepted

MAX_CATCH_UPS = 5


def deliver(run: Run, project: Project, accepted: Accepted) -> Outcome:
    task, replies_seen = run.task, accepted.work.replies_seen
    if not task.request.github.pr or accepted.work.commit is None:
        return steps.deliver(run, project, accepted)
    earlier = task.latest(Published)
    start, catch_ups = earlier.start if earlier else task.base or project.base, 0
    for number in count(1):
        outcome, commit = steps.deliver(run, project, accepted, start), accepted.work.commit
        assert commit
        job = Publish(project, commit, start, accepted.doubt)
        published = run.step(f"publish-{number}-{commit.sha[:10]}", EXECUTOR, job, Published)
        if published.behind:
            seen = PullRequestStatus("behind", published.branch, published.behind)
        elif published.pull and task.request.github.ci:
            merge = task.request.github.merge and outcome.status == "passed"
            seen = _watch(run, str(number), project, published.pull, commit, merge, replies_seen)
        else:
            return outcome
        if seen.state == "behind":
            catch_ups += 1
            caught = _catch_up(run, project, accepted, seen, catch_ups)
            if isinstance(caught, PullRequestStatus):
                seen = caught
            else:
                project, accepted = caught
                start = start if published.behind else seen.tip
                continue
        if seen.doubt:
            return replace(outcome, status="unverified", detail=seen.doubt)
        if seen.state in ("done", "merged"):
            return outcome
        reason = "ci" if seen.state == "red" else "merge"
        if run.ask(f"after-publish-{number}", Outcome("failed", reason, seen.detail), replies_seen):
            return outcome
        catch_ups = 0
    raise AssertionError("unreachable")


def _watch(
    run: Run,
    label: str,
    project: Project,
    pull: PullRequestRef,
    commit: Commit,
    merge: bool,
    replies_seen: int,
) -> PullRequestStatus:
    """Each look is a short step, and no worker is held between two."""
    last = None
    for number in count(1):
        name = f"ci-{label}.{number}-{commit.sha[:10]}"
        if len(run.task.replies) > replies_seen and not run.logged(name, PullRequestStatus):
            return PullRequestStatus("done", "a follow-up comes first")
        job = PollPullRequest(project, pull, commit, merge, replies_seen, last)
        last = run.step(name, EXECUTOR, job, PullRequestStatus, delay=last.again_in if last else 0)
        if not last.goes_on:
            return last
    raise AssertionError("unreachable")


def _catch_up(
    run: Run, project: Project, accepted: Accepted, behind: PullRequestStatus, times: int
) -> tuple[Project, Accepted] | PullRequestStatus:
    """Merge in a branch that has moved, and hold the result against that branch's own checks."""
    work, tip, branch = accepted.work, behind.tip, behind.detail
    assert work.commit
    if times > MAX_CATCH_UPS:
        return PullRequestStatus(
            "stuck", f"{branch} has moved again after each of {MAX_CATCH_UPS} merges."
        )
    job = MergeUpstream(project, work.commit, tip, branch)
    merged = run.step(f"catch-up-{work.commit.sha[:6]}-{tip[:6]}", EXECUTOR, job, Merged)
    if merged.conflicts or merged.commit is None:
        return PullRequestStatus(
            "stuck", f"{branch} has moved, and conflicts in {some(merged.conflicts)}."
        )
    moved = replace(project, base=tip, first_base=project.trusted)
    baseline = steps.check_base(run, moved, f"base-{tip[:10]}")
    moved = moved.with_installed_dependencies() if baseline.installed else moved
    evidence = steps.check(run, moved, merged.commit, baseline)
    asked = "\n".join([run.task.request.text, *run.task.replies[: work.replies_seen]])
    ruling = judge(evidence, asked, work.report.changed_tests, work.report.failures_unrelated)
    if ruling.gate == "shut":
        return PullRequestStatus(
            "stuck", f"{branch} has moved, and with it merged in: {ruling.why}"
        )
    work = work._replace(commit=merged.commit, report=replace(work.report, summary=""))
    return moved, Accepted(work, accepted.doubt or ruling.why)


def telling_github(flow: Callable[[Run], Outcome]) -> Callable[[Run], Outcome]:
    """Whoever asked on GitHub sees no terminal, so a stop is reported there."""

    def telling(run: Run) -> Outcome:
        try:
            outcome = flow(run)
        except Suspended as suspended:
            if suspended.outcome is not RUNNING:
                _tell(run, suspended.outcome)
            raise
        if outcome.status == "unchanged" and len(run.task.replies) <= outcome.replies_seen:
            _tell(run, outcome)
        return outcome

    return telling


def _tell(run: Run, outcome: Outcome) -> None:
    task, wish = run.task, run.task.request.github
    published = task.latest(Published)
    thread = (published and published.pull) or wish.reviewed or wish.issue
    if thread and (task.owner == OWNER or any(c.startswith(FROM_GITHUB) for c in task.causes)):
        stop = hashlib.sha256(repr((outcome, len(task.replies))).encode()).hexdigest()
        job = PostStatusComment(thread, outcome.status, outcome.reason, outcome.detail)
        run.step(f"tell-{stop[:8]}", EXECUTOR, job, Posted)
