"""Finds the user's uncommitted edits in checkouts of a team's branch.

The team sees only commits, so the user is told about edits that it would miss.
"""

import shlex
from pathlib import Path

from patchmesh_domain.errors import UsageError
from patchmesh_domain.task.project import Project
from patchmesh_domain.task.results import Delivered
from patchmesh_domain.task.state import Task
from patchmesh_workspace.git.repository import Repository


async def uncommitted(task: Task) -> dict[str, list[str]]:
    """Return the uncommitted paths in each checkout of the task's branches, by folder."""
    project, root = task.latest(Project), Path(task.request.repo)
    if not (project and project.team_documents and task.request.at_working_tree and root.is_dir()):
        return {}
    branches = {delivered.branch for delivered in task.results(Delivered)}
    checkouts = await Repository(root).checkouts_of(branches)
    return {str(each.root): paths for each in checkouts if (paths := await each.uncommitted())}


async def require_committed_prd(task: Task) -> None:
    """Refuse to continue while the PRD has uncommitted edits, which the team would not see."""
    project = task.latest(Project)
    for folder, paths in (await uncommitted(task)).items():
        if project and project.team_documents and project.team_documents.prd in paths:
            raise UsageError(
                f"your edit of {project.team_documents.prd} counts once it is committed. "
                f"Undo it, or run: {commit_command(folder, project.team_documents.prd)}"
            )


def commit_command(folder: str, *paths: str) -> str:
    """Return the shell command that commits these paths, or all edits if none is given."""
    return shlex.join(["git", "-C", folder, "commit", "-m", "Edit by hand", *(paths or ["-a"])])
