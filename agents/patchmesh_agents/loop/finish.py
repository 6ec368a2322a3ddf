"""Whether code accepts what an agent gives to Finish."""

import re
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from patchmesh_agents.history import History
from patchmesh_agents.loop.agent_workspace import Desk
from patchmesh_agents.roles.builtin import plannable_roles
from patchmesh_agents.team.documents import read_papers
from patchmesh_agents.team.finish_checks import faults_in_papers, faults_in_qa
from patchmesh_agents.team.proposals import as_patches
from patchmesh_agents.team.write_scope import strays
from patchmesh_agents.worker.commits import commit_tree
from patchmesh_agents.worker.step_context import Lease
from patchmesh_domain.errors import UsageError
from patchmesh_domain.task.plans import Plan, faults
from patchmesh_domain.task.project import Commit, FileChange, Omission, with_folders
from patchmesh_domain.task.results import CodeReport, Finished, Report
from patchmesh_domain.task.steps import Assignment
from patchmesh_domain.team.reports import ModuleReport, Proposals, QaReport, TeamReport
from patchmesh_domain.team.scopes import report_of_qa
from patchmesh_domain.text import printable
from patchmesh_workspace.system.files import Refused

_LISTED_PATHS = 1000
_MARKER = re.compile(rb"^(<{7}|>{7}) ", re.M)
_NOTHING_CHANGED = (
    "no file has changed. Make the change with your tools or, if the task needs none, "
    "set no_change_needed and say why."
)


async def hand_over(
    lease: Lease, job: Assignment, report: Report, history: History, desk: Desk
) -> Finished | str:
    """The step's result, or why the agent must go on."""
    if isinstance(report, Plan):
        requirements = job.specification.requirements if job.specification else ()
        if found := faults(report, plannable_roles(job.project), requirements, job.finished):
            return _listed("the plan is not valid", found)
    if isinstance(report, TeamReport):
        return await _of_the_team(lease, job, report, history, desk)
    if not isinstance(report, CodeReport):
        return Finished(report, heard=history.heard, start=job.start)
    if marked := [path for path in job.conflicts if _has_markers(desk, path)]:
        return f"conflict markers remain in {', '.join(marked[:20])}."
    commit = await _commit(lease, job, report.summary, desk.changes)
    if commit == job.start and not (
        _stands(job, report, history) or (job.planned and report.plan_problem)
    ):
        return _NOTHING_CHANGED
    return await _finished(lease, job, report, commit, history.heard, desk)


async def _of_the_team(
    lease: Lease, job: Assignment, report: TeamReport, history: History, desk: Desk
) -> Finished | str:
    project, mirror, changes = job.project, await lease.mirror(job.project), desk.changes
    assert project.scope
    found, papers = list[str](), None
    if isinstance(report, Proposals):
        changes, found = await as_patches(report, job, mirror, lease.step.task[:8])
    commit = await _commit(lease, job, report.summary, changes)
    if isinstance(report, QaReport):
        module = project.scope.module
        wrote = any(c.path == report_of_qa(module).encode() and c.content for c in changes)
        found = faults_in_qa(report, module, wrote, "Bash" in history.used)
    elif isinstance(report, ModuleReport):
        if commit == job.start and not (_stands(job, report, history) or report.spec_problem):
            return _NOTHING_CHANGED
    elif not isinstance(report, Proposals):
        assert project.papers
        sha = commit.sha if commit else project.base
        try:
            papers = await read_papers(mirror, sha, project.papers.prd)
        except UsageError as error:
            return str(error)
        papers = replace(papers, record=project.papers.record)
        found = await faults_in_papers(job, report, papers, mirror, sha)
    if found:
        return _listed("first mend this", found)
    done = await _finished(lease, job, report, commit, history.heard, desk)
    left_out = tuple(strays(project.scope, desk.checkout)[:_LISTED_PATHS])
    return replace(done, left_out=left_out, papers=papers)


def _stands(job: Assignment, report: CodeReport | ModuleReport, history: History) -> bool:
    """In a revision the coder may stand by its work, once told. That uses the revision up."""
    argues = history.fumbles or report.changed_tests or report.failures_unrelated
    return report.no_change_needed or bool(job.revision and argues)


def _listed(heading: str, found: Sequence[str]) -> str:
    return "\n- ".join([f"{heading}:", *found[:30]])


async def _finished(
    lease: Lease, job: Assignment, report: Report, commit: Commit | None, heard: int, desk: Desk
) -> Finished:
    old, new = (each.sha if each else job.project.base for each in (job.start, commit))
    paths = await (await lease.mirror(job.project)).changed(old, new)
    listed = tuple(path.encode(errors="replace").decode() for path in paths[:_LISTED_PATHS])
    committed = with_folders(paths)
    omissions = tuple(
        Omission(printable(each.path), printable(each.reason), each.routine)
        for each in sorted(desk.omissions.all, key=lambda each: each.routine)[:_LISTED_PATHS]
        if each.path not in committed
    )
    return Finished(report, commit, heard, job.start, listed, omissions=omissions)


async def _commit(
    lease: Lease, job: Assignment, summary: str, changes: Sequence[FileChange]
) -> Commit | None:
    if not changes:
        return job.start
    mirror = await lease.mirror(job.project)
    start = job.start.sha if job.start else job.project.base
    tree = await mirror.write_tree(start, changes)
    if job.start and tree == await mirror.tree_id(start):
        return job.start
    return await commit_tree(lease, job.project, tree, job.title, f"{job.preface}{summary}")


def _has_markers(desk: Desk, path: str) -> bool:
    with suppress(OSError, Refused):
        return bool(_MARKER.search(desk.checkout.files.read(path)))
    return False
