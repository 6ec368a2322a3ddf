"""Whether code accepts what one of these roles gives to Finish."""

from collections.abc import Iterator

from patchmesh_agents.extensions.frontmatter import Document, Unusable
from patchmesh_agents.extensions.roles import read_role
from patchmesh_domain.task.project import Project
from patchmesh_domain.task.steps import Assignment
from patchmesh_domain.team import scopes as matrix
from patchmesh_domain.team.documents import Papers, integrity, needless, stale
from patchmesh_domain.team.reports import FAULTLESS, LeadReport, PmReport, QaReport, SyncReport
from patchmesh_workspace.git.batch_read import read_files
from patchmesh_workspace.git.mirror import Mirror


async def faults_in_papers(
    job: Assignment,
    report: PmReport | LeadReport | SyncReport,
    papers: Papers,
    mirror: Mirror,
    commit: str,
) -> list[str]:
    """`papers` are those of `commit`, which has the role's work."""
    before = job.project.papers
    assert before
    if isinstance(report, PmReport):
        known = ["tech-lead", "doc-sync", *papers.modules]
        unknown = [each.to for each in report.instructions if each.to not in known]
        found = [f"nobody is called {to!r}; use {', '.join(known)}" for to in unknown]
        return found if report.question else [*found, *papers.prd_faults]
    if isinstance(report, LeadReport):
        tree = await mirror.tree(commit)
        found = [f"write {path}" for path in (matrix.REVIEW, matrix.RUNBOOK) if path not in tree]
        return found + ["give `checks` in patchmesh.toml"] * _has_no_check(job.project, papers)
    found = [*integrity(papers), *stale(papers, report.same_meaning)]
    if not (job.duty and job.duty.told):
        found += needless(before, papers)
    changed = await mirror.changed(job.project.base, commit)
    roles = [path for path in changed if papers.scope("doc-sync").locate(path)[0] == "roles"]
    files = await read_files(mirror, commit, roles)
    return [*found, *_faults_in_roles(roles, files, {*before.modules, *papers.modules})]


def faults_in_qa(report: QaReport, module: str, wrote: bool, ran: bool) -> list[str]:
    found = [] if wrote else [f"write your report to {matrix.report_of_qa(module)}"]
    if report.verdict in FAULTLESS and not ran:
        found.append("reading is not testing: run the module with Bash")
    if report.verdict == "manual_test" and not report.script.strip():
        found.append("give the script for the person's test")
    return found


def _has_no_check(project: Project, papers: Papers) -> bool:
    return not (project.checks or any(line.startswith("check:") for line in papers.commands))


def _faults_in_roles(
    changed: list[str], files: dict[str, bytes | None], modules: set[str]
) -> Iterator[str]:
    own = {matrix.role_file(role, name) for role in matrix.MODULE_ROLES for name in modules}
    for path in changed:
        try:
            if path not in own:
                raise Unusable("it is no module's role file; put it back as it was")
            if path in files:
                read_role(path, Document.parse(files[path]))
        except Unusable as reason:
            yield f"{path}: {reason}"
