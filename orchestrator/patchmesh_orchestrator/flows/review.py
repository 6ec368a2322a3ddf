"""The review flow: runs the checks and the reviewer on a user's change. It changes no branch."""

from patchmesh_domain.events import Outcome
from patchmesh_domain.settings.flows import EXECUTOR
from patchmesh_domain.task.gate import judge_for_review
from patchmesh_domain.task.project import Commit
from patchmesh_domain.task.pull_requests import Posted, PostReview
from patchmesh_domain.task.results import CodeReport
from patchmesh_orchestrator.engine.run import Run
from patchmesh_orchestrator.stages.brief import Brief
from patchmesh_orchestrator.stages.candidate import Candidate
from patchmesh_orchestrator.stages.executor_steps import check, check_base
from patchmesh_orchestrator.stages.gates import Checked, review_by


def review_change(run: Run, brief: Brief, sha: str) -> Outcome:
    """Review the commit `sha` and, if it is a pull request's head, post the review there."""
    outcome = _verdict(run, brief, sha)
    if (pull := run.task.request.github.reviewed) and outcome.status != "unchanged":
        job = PostReview(pull, sha, outcome.status, outcome.reason)
        run.step("post-review", EXECUTOR, job, Posted)
    return outcome


def _verdict(run: Run, brief: Brief, sha: str) -> Outcome:
    project = brief.project
    if not project.under_review:
        return Outcome("unchanged", detail="There is no change to review.")
    commit = Commit(sha, pack="")
    evidence = check(run, project, commit, check_base(run, project))
    ruling = judge_for_review(evidence, run.task.request.text)
    work = Candidate(CodeReport(""), commit, replies_seen=0)
    review = review_by(run, brief, "reviewer", "1", work, Checked(evidence, ruling))
    if ruling.gate == "shut":
        return Outcome("failed", "checks", ruling.why)
    if review.verdict != "pass":
        return Outcome("failed", "rejected" if review.verdict == "reject" else "revise")
    if ruling.why:
        return Outcome("unverified", detail=ruling.why)
    return Outcome("passed", declared=ruling.waivers.declarations)
