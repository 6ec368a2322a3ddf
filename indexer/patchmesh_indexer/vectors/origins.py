"""Identifies the repository behind a folder or URL, so that its checkouts share their vectors."""

import os
import re

from patchmesh_workspace.git.commands import attempt, line
from patchmesh_workspace.git.urls import is_url

_LOGIN = re.compile(r"^(\w+://)?([^/]*@)?")


async def origin_of(repo: str) -> str:
    """Return a normalized name that is the same for a repository's clones and worktrees."""
    if not is_url(repo):
        repo = await _upstream(os.path.realpath(os.path.expanduser(repo)))
    if is_url(repo):
        repo = _LOGIN.sub("", repo).replace(":", "/")
    return repo.rstrip("/").removesuffix(".git").rstrip("/")


async def _upstream(folder: str) -> str:
    """Return a folder's `origin` remote, or else its git directory, or else the folder itself."""
    shared = await attempt(folder, "rev-parse", "--path-format=absolute", "--git-common-dir")
    if shared.code:
        return folder
    origin = line((await attempt(folder, "config", "--local", "remote.origin.url")).output)
    if is_url(origin):
        return origin
    return os.path.realpath(origin if os.path.isabs(origin) else line(shared.output))
