"""Combines a commit's workflow runs, check runs and statuses into one list of CI checks."""

from patchmesh_forges.forge import CiCheck, CiReport, CiState, ForgeError, none_on_error
from patchmesh_forges.github.records import CiRun, Status
from patchmesh_forges.rest import RestClient

# Any other status or conclusion counts as pending.
_STATES: dict[str | None, CiState] = {
    "success": "green",
    **dict.fromkeys(("failure", "error", "timed_out", "startup_failure"), "red"),
    **dict.fromkeys(("cancelled", "stale", "action_required", "waiting"), "halted"),
    **dict.fromkeys(("neutral", "skipped"), "absent"),
}


async def read_ci(api: RestClient, repository: str, commit: str) -> CiReport:
    """Fetch a commit's checks, as far as the token can read them.

    A fine-grained token cannot call the Checks API. With one, the jobs of GitHub Actions come from
    the Actions API instead, and other apps' check runs are reported as unreadable.
    """
    actions, path = f"/repos/{repository}/actions/runs", f"/repos/{repository}/commits/{commit}"
    # Workflows are read first: one whose later jobs have no check run yet is still pending.
    try:
        listing = api.get_all(actions, CiRun, "workflow_runs", head_sha=commit)
        workflows, has_actions = await none_on_error(listing, "forbidden"), True
    except ForgeError as error:
        if error.kind != "not_found":
            raise
        workflows, has_actions = [], False
    runs = await none_on_error(api.get_all(f"{path}/check-runs", CiRun, "check_runs"), "forbidden")
    statuses = await none_on_error(api.get_all(f"{path}/status", Status, "statuses"), "forbidden")
    if runs is None and (workflows if has_actions else statuses) is None:
        problem = f"{api.host.spec.token_variable} may not read the CI of {repository}"
        advice = "give it read access to Actions and to commit statuses"
        raise ForgeError(f"{problem}; {advice}", "forbidden")
    sources = {"workflow runs": workflows, "other apps' checks": runs, "commit statuses": statuses}
    workflows = workflows or []
    suites = {run.check_suite_id for run in workflows}
    checks = [_as_check(run) for run in runs or () if _suite_id(run) not in suites]
    for workflow in workflows:
        if any(_supersedes(other, workflow) for other in workflows):
            continue
        if runs is None:
            jobs = await api.get_all(f"{actions}/{workflow.id}/jobs", CiRun, "jobs")
        else:
            jobs = [run for run in runs if _suite_id(run) == workflow.check_suite_id]
        checks += [_as_check(job)._replace(job=job.id) for job in jobs]
        # The workflow itself is listed only when none of its jobs accounts for its state.
        if all(_as_check(job).state != _as_check(workflow).state for job in jobs):
            checks.append(_as_check(workflow))
    for status in statuses or ():
        state = _STATES.get(status.state, "pending")
        checks.append(CiCheck(status.context, state, status.description or ""))
    return CiReport(checks, [kind for kind, results in sources.items() if results is None])


def _suite_id(run: CiRun) -> int:
    return run.check_suite.id if run.check_suite else 0


def _supersedes(other: CiRun, run: CiRun) -> bool:
    """Whether `other` is a later run of the same workflow that counts in place of `run`."""
    if other.workflow_id != run.workflow_id or other.conclusion in ("skipped", "cancelled"):
        return False
    # The runs for a push and for its pull request may do different things, so both count,
    # unless a concurrency group has cancelled the first.
    is_repeat = (other.event, other.head_branch) == (run.event, run.head_branch)
    return other.id > run.id and (is_repeat or run.conclusion == "cancelled")


def _as_check(run: CiRun) -> CiCheck:
    output = (run.output.title, run.output.summary, run.output.text) if run.output else ()
    job = run.id if run.app and run.app.slug == "github-actions" else None
    state = _STATES.get(run.conclusion or run.status, "pending")
    return CiCheck(run.name or "a workflow", state, "\n".join(filter(None, output)), job)
