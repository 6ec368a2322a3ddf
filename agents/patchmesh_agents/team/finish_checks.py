"""Whether code accepts what one of these roles gives to Finish."""

from collections.abc import Iterator

from patchmesh_agents.extensions.frontmatter import InvalidFrontMatter, MarkdownFile
from patchmesh_agents.extensions.roles import read_role
from patchmesh_domain.task.project import Project
from patchmesh_domain.task.steps import Assignment
from patchmesh_domain.team import scopes as matrix
from patchmesh_domain.team.documents import TeamDocuments, integrity, needless, stale
from patchmesh_domain.team.reports import FAULTLESS, LeadReport, PmReport, QaReport, SyncReport
from patchmesh_workspace.git.batch_read import read_files
from patchmesh_workspace.git.mirror import Mirror


async def faults_in_papers(
    job: Assignment,
    report: PmReport | LeadReport | SyncReport,
    team_documents: TeamDocuments,
    mirror: Mirror,
    commit: str,
) -> list[str]:
    """`team_documents` are those of `commit`, which has the role's work."""
    before = job.project.team_documents
    assert before
    if isinstance(report, PmReport):
        known = ["tech-lead", "doc-sync", *team_documents.modules]
        unknown = [each.to for each in report.instructions if each.to not in known]
        found = [f"nobody is called {to!r}; use {', '.join(known)}" for to in unknown]
        return found if report.question else [*found, *team_documents.prd_faults]
    if isinstance(report, LeadReport):
        tree = await mirror.tree(commit)
        found = [f"write {path}" for path in (matrix.REVIEW, matrix.RUNBOOK) if path not in tree]
        return found + ["give `checks` in patchmesh.toml"] * _has_no_check(
            job.project, team_documents
        )
    found = [*integrity(team_documents), *stale(team_documents, report.same_meaning)]
    if not (job.team_assignment and job.team_assignment.told):
        found += needless(before, team_documents)
    changed = await mirror.changed(job.project.base, commit)
    roles = [
        path for path in changed if team_documents.scope("doc-sync").locate(path)[0] == "roles"
    ]
    files = await read_files(mirror, commit, roles)
    return [*found, *_faults_in_roles(roles, files, {*before.modules, *team_documents.modules})]


def faults_in_qa(report: QaReport, module: str, wrote: bool, ran: bool) -> list[str]:
    found = [] if wrote else [f"write your report to {matrix.report_of_qa(module)}"]
    if report.verdict in FAULTLESS and not ran:
        found.append("reading is not testing: run the module with Bash")
    if report.verdict == "manual_test" and not report.script.strip():
        found.append("give the script for the person's test")
    return found


def _has_no_check(project: Project, team_documents: TeamDocuments) -> bool:
    return not (
        project.checks or any(line.startswith("check:") for line in team_documents.commands)
    )


def _faults_in_roles(
    changed: list[str], files: dict[str, bytes | None], modules: set[str]
) -> Iterator[str]:
    own = {matrix.role_file(role, name) for role in matrix.MODULE_ROLES for name in modules}
    for path in changed:
        try:
            if path not in own:
                raise InvalidFrontMatter("it is no module's role file; put it back as it was")
            if path in files:
                read_role(path, MarkdownFile.parse(files[path]))
        except InvalidFrontMatter as reason:
            yield f"{path}: {reason}"
