"""The commits whose results a base can trust."""

from patchmesh_workspace.git.commands import line
from patchmesh_workspace.git.mirror import HISTORY_DEPTH, Mirror


async def lineage(mirror: Mirror, commit: str) -> list[str]:
    """Return a commit and its recent first parents: the earlier states of its own branch.

    A merged branch's commits are left out, since its review need not have seen each of them.
    """
    args = ("rev-list", "--first-parent", f"--max-count={HISTORY_DEPTH}", commit)
    return line(await mirror.git(*args)).split()
