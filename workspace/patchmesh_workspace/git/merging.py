"""A three-way merge of git trees that needs no working tree or index."""

import re
from collections.abc import Mapping
from pathlib import Path

from patchmesh_workspace.git.commands import (
    FALLBACK_AUTHOR,
    GitError,
    attempt,
    commit_identity,
    git,
    line,
    names,
)


async def merge_trees(
    where: Path, old: str, ours: str, theirs: str, env: Mapping[str, str] | None = None
) -> tuple[str, list[str]]:
    """Return the merged tree's id, and the paths that conflict.

    `old` is the merge base, and must be a commit. `ours` and `theirs` may be commits or trees.
    """
    # Before git 2.40, the only way to name a merge's base is to make it the parent of both sides.
    signed = {**(env or {}), **commit_identity(FALLBACK_AUTHOR, 0)}
    commit = ("commit-tree", "--no-gpg-sign", "-p", old)
    sides = [
        line(await git(where, *commit, "-m", side, f"{tree}^{{tree}}", env=signed))
        for side, tree in (("ours", ours), ("theirs", theirs))
    ]
    merge = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", *sides)
    result = await attempt(where, *merge, env=env)
    if result.code == 129:
        raise GitError("merging needs git 2.38 or later")
    if not result.output:
        raise GitError(f"git merge-tree failed: {result.errors[:600]}")
    tree, *conflicts = names(result.output)
    if result.code and not conflicts:  # a renamed folder's conflict names no file
        args = ("diff-tree", "-r", "-z", "--name-only", old, theirs)
        conflicts = names(await git(where, *args, env=env))
    return tree, sorted({re.sub("~[0-9a-f]{40,64}$", "", path) for path in conflicts})
