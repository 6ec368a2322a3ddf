"""A step's work as a commit that any worker can fetch."""

from patchmesh_agents.worker.step_context import Lease
from patchmesh_domain.task.forge import without_closing_keywords
from patchmesh_domain.task.project import Commit, Project
from patchmesh_domain.text import clip, printable


async def commit_tree(
    lease: Lease, project: Project, tree: str, title: str, summary: str
) -> Commit | None:
    """Always on the project's base, so that a branch gets one commit for each request."""
    mirror, step = await lease.mirror(project), lease.step
    if tree == await mirror.tree_id(project.base):
        return None
    message = commit_message(lease, title, summary)
    sha = await mirror.commit(tree, project.base, message, project.author, step.queued_at)
    return Commit(sha, await lease.bus.blobs.put(await mirror.pack(project.base, sha)))


def commit_message(lease: Lease, title: str, summary: str) -> str:
    body = without_closing_keywords(clip(printable(summary).strip(), 10_000))
    return f"{title}\n\n{body}\n\nPatchmesh-Task: {lease.step.task}\n"
