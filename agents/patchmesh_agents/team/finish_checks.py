"""Checks the work of a team role when it calls Finish. Problems are returned to the model."""

from collections.abc import Iterator

from patchmesh_agents.extensions.frontmatter import InvalidDefinition, MarkdownFile
from patchmesh_agents.extensions.roles import read_role
from patchmesh_domain.task.steps import Assignment
from patchmesh_domain.team import scopes
from patchmesh_domain.team.documents import TeamDocuments, integrity, needless, stale
from patchmesh_domain.team.reports import FAULTLESS, LeadReport, PmReport, QaReport, SyncReport
from patchmesh_workspace.git.batch_read import read_files
from patchmesh_workspace.git.mirror import Mirror


async def document_problems(
    job: Assignment,
    report: PmReport | LeadReport | SyncReport,
    documents: TeamDocuments,
    mirror: Mirror,
    commit: str,
) -> list[str]:
    """Check the work of the PM, the tech lead or doc-sync. `documents` are read from `commit`."""
    before = job.project.team_documents
    assert before
    if isinstance(report, PmReport):
        known = ["tech-lead", "doc-sync", *documents.modules]
        unknown = [each.to for each in report.instructions if each.to not in known]
        problems = [f"there is no recipient {to!r}; use {', '.join(known)}" for to in unknown]
        return problems if report.question else [*problems, *documents.prd_faults]
    if isinstance(report, LeadReport):
        tree = await mirror.tree(commit)
        problems = [f"write {path}" for path in (scopes.REVIEW, scopes.RUNBOOK) if path not in tree]
        if not (job.project.checks or any(c.startswith("check:") for c in documents.commands)):
            problems.append("give `checks` in patchmesh.toml")
        return problems
    problems = [*integrity(documents), *stale(documents, report.same_meaning)]
    if not (job.team_assignment and job.team_assignment.allow_extra_edits):
        problems += needless(before, documents)
    changed = await mirror.changed(job.project.base, commit)
    roles = [path for path in changed if documents.scope("doc-sync").locate(path)[0] == "roles"]
    files = await read_files(mirror, commit, roles)
    return [*problems, *_role_file_problems(roles, files, {*before.modules, *documents.modules})]


def qa_problems(report: QaReport, module: str, wrote: bool, ran: bool) -> list[str]:
    """Check QA's work. `wrote` says that it wrote its report, and `ran` that it used Bash."""
    problems = [] if wrote else [f"write your report to {scopes.report_of_qa(module)}"]
    if report.verdict in FAULTLESS and not ran:
        problems.append("reading is not testing: run the module with Bash")
    if report.verdict == "manual_test" and not report.script.strip():
        problems.append("give the script for the user's test")
    return problems


def _role_file_problems(
    changed: list[str], files: dict[str, bytes | None], modules: set[str]
) -> Iterator[str]:
    allowed = {scopes.role_file(role, name) for role in scopes.MODULE_ROLES for name in modules}
    for path in changed:
        try:
            if path not in allowed:
                raise InvalidDefinition("it is not a module's role file; restore it")
            if path in files:
                read_role(path, MarkdownFile.parse(files[path]))
        except InvalidDefinition as reason:
            yield f"{path}: {reason}"
