"""Whether code accepts what an agent gives to Finish."""

import re
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from patchmesh_agents.history import History
from patchmesh_agents.loop.agent_workspace import AgentWorkspace
from patchmesh_agents.roles.builtin import plannable_roles
from patchmesh_agents.team.documents import read_team_documents
from patchmesh_agents.team.finish_checks import faults_in_papers, faults_in_qa
from patchmesh_agents.team.proposals import as_patches
from patchmesh_agents.team.write_scope import strays
from patchmesh_agents.worker.commits import commit_tree
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.errors import UsageError
from patchmesh_domain.task.plans import Plan, faults
from patchmesh_domain.task.project import Commit, FileChange, Omission, with_folders
from patchmesh_domain.task.results import CodeReport, Finished, Report
from patchmesh_domain.task.steps import Assignment
from patchmesh_domain.team.reports import ModuleReport, Proposals, QaReport, TeamReport
from patchmesh_domain.team.scopes import report_of_qa
from patchmesh_domain.text import printable
from patchmesh_workspace.system.files import FileAccessError

_LISTED_PATHS = 1000
_MARKER = re.compile(rb"^(<{7}|>{7}) ", re.M)
_NOTHING_CHANGED = (
    "no file has changed. Make the change with your tools or, if the task needs none, "
    "set no_change_needed and say why."
)


async def accept_finish(
    context: StepContext,
    job: Assignment,
    report: Report,
    history: History,
    agent_workspace: AgentWorkspace,
) -> Finished | str:
    """The step's result, or why the agent must go on."""
    if isinstance(report, Plan):
        requirements = job.specification.requirements if job.specification else ()
        if found := faults(report, plannable_roles(job.project), requirements, job.finished):
            return _listed("the plan is not valid", found)
    if isinstance(report, TeamReport):
        return await _of_the_team(context, job, report, history, agent_workspace)
    if not isinstance(report, CodeReport):
        return Finished(report, replies_seen=history.replies_seen, start=job.start)
    if marked := [path for path in job.conflicts if _has_markers(agent_workspace, path)]:
        return f"conflict markers remain in {', '.join(marked[:20])}."
    commit = await _commit(context, job, report.summary, agent_workspace.changes)
    if commit == job.start and not (
        _stands(job, report, history) or (job.planned and report.plan_problem)
    ):
        return _NOTHING_CHANGED
    return await _finished(context, job, report, commit, history.replies_seen, agent_workspace)


async def _of_the_team(
    context: StepContext,
    job: Assignment,
    report: TeamReport,
    history: History,
    agent_workspace: AgentWorkspace,
) -> Finished | str:
    project, mirror, changes = (
        job.project,
        await context.mirror(job.project),
        agent_workspace.changes,
    )
    assert project.scope
    found, team_documents = list[str](), None
    if isinstance(report, Proposals):
        changes, found = await as_patches(report, job, mirror, context.step.task[:8])
    commit = await _commit(context, job, report.summary, changes)
    if isinstance(report, QaReport):
        module = project.scope.module
        wrote = any(c.path == report_of_qa(module).encode() and c.content for c in changes)
        found = faults_in_qa(report, module, wrote, "Bash" in history.used)
    elif isinstance(report, ModuleReport):
        if commit == job.start and not (_stands(job, report, history) or report.spec_problem):
            return _NOTHING_CHANGED
    elif not isinstance(report, Proposals):
        assert project.team_documents
        sha = commit.sha if commit else project.base
        try:
            team_documents = await read_team_documents(mirror, sha, project.team_documents.prd)
        except UsageError as error:
            return str(error)
        team_documents = replace(team_documents, record=project.team_documents.record)
        found = await faults_in_papers(job, report, team_documents, mirror, sha)
    if found:
        return _listed("first mend this", found)
    done = await _finished(context, job, report, commit, history.replies_seen, agent_workspace)
    left_out = tuple(strays(project.scope, agent_workspace.checkout)[:_LISTED_PATHS])
    return replace(done, left_out=left_out, team_documents=team_documents)


def _stands(job: Assignment, report: CodeReport | ModuleReport, history: History) -> bool:
    """In a revision the coder may stand by its work, once told. That uses the revision up."""
    argues = history.invalid_replies or report.changed_tests or report.failures_unrelated
    return report.no_change_needed or bool(job.revision and argues)


def _listed(heading: str, found: Sequence[str]) -> str:
    return "\n- ".join([f"{heading}:", *found[:30]])


async def _finished(
    context: StepContext,
    job: Assignment,
    report: Report,
    commit: Commit | None,
    replies_seen: int,
    agent_workspace: AgentWorkspace,
) -> Finished:
    old, new = (each.sha if each else job.project.base for each in (job.start, commit))
    paths = await (await context.mirror(job.project)).changed(old, new)
    listed = tuple(path.encode(errors="replace").decode() for path in paths[:_LISTED_PATHS])
    committed = with_folders(paths)
    omissions = tuple(
        Omission(printable(each.path), printable(each.reason), each.routine)
        for each in sorted(agent_workspace.omissions.all, key=lambda each: each.routine)[
            :_LISTED_PATHS
        ]
        if each.path not in committed
    )
    return Finished(report, commit, replies_seen, job.start, listed, omissions=omissions)


async def _commit(
    context: StepContext, job: Assignment, summary: str, changes: Sequence[FileChange]
) -> Commit | None:
    if not changes:
        return job.start
    mirror = await context.mirror(job.project)
    start = job.start.sha if job.start else job.project.base
    tree = await mirror.write_tree(start, changes)
    if job.start and tree == await mirror.tree_id(start):
        return job.start
    return await commit_tree(context, job.project, tree, job.title, f"{job.preface}{summary}")


def _has_markers(agent_workspace: AgentWorkspace, path: str) -> bool:
    with suppress(OSError, FileAccessError):
        return bool(_MARKER.search(agent_workspace.checkout.files.read(path)))
    return False
