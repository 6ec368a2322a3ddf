"""What a person has changed, and not committed, in a checkout of a team's branch."""

import shlex
from pathlib import Path

from patchmesh_domain.errors import UsageError
from patchmesh_domain.task.project import Project
from patchmesh_domain.task.results import Delivered
from patchmesh_domain.task.state import Task
from patchmesh_workspace.git.repository import Repository


async def uncommitted(task: Task) -> dict[str, list[str]]:
    """By folder."""
    project, root = task.latest(Project), Path(task.request.repo)
    if not (project and project.team_documents and task.request.at_working_tree and root.is_dir()):
        return {}
    branches = {delivered.branch for delivered in task.results(Delivered)}
    checkouts = await Repository(root).checkouts_of(branches)
    return {str(each.root): paths for each in checkouts if (paths := await each.uncommitted())}


async def require_committed_prd(task: Task) -> None:
    """The team would go on from the old one, and the person would not know."""
    project = task.latest(Project)
    for folder, paths in (await uncommitted(task)).items():
        if project and project.team_documents and project.team_documents.prd in paths:
            raise UsageError(
                f"your edit of {project.team_documents.prd} counts once it is committed. "
                f"Undo it, or run: {commit_command(folder, project.team_documents.prd)}"
            )


def commit_command(folder: str, *paths: str) -> str:
    return shlex.join(["git", "-C", folder, "commit", "-m", "Edit by hand", *(paths or ["-a"])])
