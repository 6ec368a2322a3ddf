"""What CI says of a commit."""

from __future__ import annotations

import re
from collections.abc import Awaitable
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from patchmesh_domain.text import clip
from patchmesh_forges.github.hosts import TOKEN, GitHubError
from patchmesh_forges.github.records import CiRun, Status

if TYPE_CHECKING:
    from patchmesh_forges.github.api import GitHub

T = TypeVar("T")

# `halted`: it has no verdict, and gets none until somebody approves it or runs it again.
State = Literal["green", "red", "pending", "halted", "absent"]

_STATES: dict[str | None, State] = {
    "success": "green",
    **dict.fromkeys(("failure", "error", "timed_out", "startup_failure"), "red"),
    **dict.fromkeys(("cancelled", "stale", "action_required", "waiting"), "halted"),
    **dict.fromkeys(("neutral", "skipped"), "absent"),
}
_LOG_BYTES = 2**20
_SHOWN = 5000
_LOG_NOISE = re.compile(r"(?m)^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z |\x1b\[[\d;]*m")


class CiCheck(NamedTuple):
    name: str
    state: State
    said: str = ""
    job: int | None = None  # of GitHub Actions, which has its log


class CiReport(NamedTuple):
    checks: list[CiCheck]
    unreadable: list[str]  # the kinds of CI result that the token may not read


async def read_ci(github: GitHub, repository: str, commit: str) -> CiReport:
    """A commit's checks, as far as the token can read them. It is an error if it can read no CI.

    A fine-grained token cannot call the Checks API. It gets the jobs of GitHub Actions from the
    Actions API, and nothing of other apps' check runs.
    """
    actions, path = f"/repos/{repository}/actions/runs", f"/repos/{repository}/commits/{commit}"
    # Workflows are asked first: one whose later jobs have no check run yet is still pending.
    try:
        workflows = await _if_allowed(github.all(actions, CiRun, "workflow_runs", head_sha=commit))
        has_actions = True
    except GitHubError as error:
        if error.status != 404:
            raise
        workflows, has_actions = [], False
    runs = await _if_allowed(github.all(f"{path}/check-runs", CiRun, "check_runs"))
    statuses = await _if_allowed(github.all(f"{path}/status", Status, "statuses"))
    if runs is None and (workflows if has_actions else statuses) is None:
        raise GitHubError(
            f"{TOKEN} may not read the CI of {repository}; "
            "give it read access to Actions and to commit statuses",
            403,
        )
    sources = {"workflow runs": workflows, "other apps' checks": runs, "commit statuses": statuses}
    workflows = workflows or []
    suites = {run.check_suite_id for run in workflows}
    checks = [_check(run) for run in runs or () if _suite(run) not in suites]
    for workflow in workflows:
        if any(_supersedes(other, workflow) for other in workflows):
            continue
        if runs is None:
            jobs = await github.all(f"{actions}/{workflow.id}/jobs", CiRun, "jobs")
        else:
            jobs = [run for run in runs if _suite(run) == workflow.check_suite_id]
        own, whole = [_check(job)._replace(job=job.id) for job in jobs], _check(workflow)
        # The workflow itself is listed only when it says more than its jobs do.
        checks += own if any(job.state == whole.state for job in own) else [*own, whole]
    checks += (
        CiCheck(s.context, _STATES.get(s.state, "pending"), s.description or "")
        for s in statuses or ()
    )
    return CiReport(checks, [kind for kind, found in sources.items() if found is None])


async def checks_of(github: GitHub, repository: str, commit: str) -> list[CiCheck]:
    """Enough to find failures. To call a commit green, see what `read_ci` could not read."""
    return (await read_ci(github, repository, commit)).checks


def state_of(checks: list[CiCheck]) -> State:
    """Red only once none is running, so that one follow-up hears of every failure."""
    order: tuple[State, ...] = ("pending", "red", "halted", "green")
    return next((state for state in order if any(c.state == state for c in checks)), "absent")


async def output_of(github: GitHub, repository: str, check: CiCheck) -> str:
    log = ""
    if check.job:
        with suppress(GitHubError):  # logs expire
            path = f"/repos/{repository}/actions/jobs/{check.job}/logs"
            log = _LOG_NOISE.sub("", await github.ending(path, _LOG_BYTES))
    # What follows the last error is the job's cleaning up.
    before, error, after = log.rpartition("##[error]")
    log = before + error + (after.partition("\n")[0] if error else after)
    return f"{clip(check.said, _SHOWN // 2)}\n{log[-_SHOWN:]}".strip()


async def _if_allowed(request: Awaitable[T]) -> T | None:
    try:
        return await request
    except GitHubError as error:
        if error.status != 403:
            raise
        return None


def _suite(run: CiRun) -> int:
    return run.check_suite.id if run.check_suite else 0


def _supersedes(other: CiRun, run: CiRun) -> bool:
    """Whether a later run of the same workflow, on the same commit, counts in this one's place."""
    if other.workflow_id != run.workflow_id or other.conclusion in ("skipped", "cancelled"):
        return False
    # The runs for a push and for its pull request may do different things, so both count,
    # unless a concurrency group has cancelled the first.
    is_repeat = (other.event, other.head_branch) == (run.event, run.head_branch)
    return other.id > run.id and (is_repeat or run.conclusion == "cancelled")


def _check(run: CiRun) -> CiCheck:
    said = (run.output.title, run.output.summary, run.output.text) if run.output else ()
    job = run.id if run.app and run.app.slug == "github-actions" else None
    state = _STATES.get(run.conclusion or run.status, "pending")
    return CiCheck(run.name or "a workflow", state, "\n".join(filter(None, said)), job)
