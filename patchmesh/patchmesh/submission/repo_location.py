"""Resolves `--repo` to a repository on this machine or at a URL."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from patchmesh_domain.errors import UsageError
from patchmesh_domain.task.request import require_text
from patchmesh_domain.text import printable
from patchmesh_forges.forge import ForgeError
from patchmesh_workspace.git.commands import GitError
from patchmesh_workspace.git.remote import LOGIN_VARIABLE, LoginRefused, Remote
from patchmesh_workspace.git.repository import Repository, Source
from patchmesh_workspace.git.urls import is_url, parse_url


class RepoLocation(NamedTuple):
    """Where a task's repository is, both for the mesh and for this process."""

    repo: str  # the path or URL that the mesh will use
    source: Source  # where this machine looks up refs
    secrets: Mapping[str, str]  # the environment, plus any login that was in the URL
    elsewhere: bool  # the executor is on another machine

    async def resolve(self, ref: str) -> str:
        """Return the commit that `ref` names. For a mesh elsewhere, it must have been pushed."""
        require_text(ref, "ref")
        with as_bad_input():
            commit = await self.source.resolve(ref)
        clone = self.source if self.elsewhere and isinstance(self.source, Repository) else None
        if clone and not await clone.branches_with(commit, "refs/remotes/origin"):
            raise UsageError(f"the mesh works from {self.repo}, which lacks {ref}; push it")
        return commit

    async def name_of(self, ref: str) -> str:
        with as_bad_input():
            return printable(await self.source.name_of(ref))


async def locate(
    repo: str | Path, secrets: Mapping[str, str], elsewhere: bool = False
) -> RepoLocation:
    """Find the repository at a path or URL.

    With `elsewhere`, the mesh cannot read this machine's files, so a path stands for its `origin`.
    """
    if "\0" in str(repo):
        raise UsageError("`repo` has a NUL character in it")
    if isinstance(repo, str) and is_url(repo):
        remote = await connect_remote(repo, secrets)
        return RepoLocation(remote.url, remote, remote.secrets, elsewhere)
    try:
        repository = await Repository.containing(Path(os.path.expanduser(repo)))
    except OSError as error:
        raise UsageError(f"cannot open {printable(str(repo)[:200])}: {error.strerror}") from None
    require_text(str(repository.root), "repository's path")
    if not elsewhere:
        return RepoLocation(str(repository.root), repository, secrets, elsewhere)
    origin = await repository.origin()
    if not origin or not is_url(origin):
        raise UsageError(
            f"the mesh is on another machine, and {repository.root} has no `origin` with a URL "
            "for it to use; give --repo URL"
        )
    remote = await connect_remote(origin, secrets)
    return RepoLocation(remote.url, repository, remote.secrets, elsewhere)


async def connect_remote(address: str, secrets: Mapping[str, str]) -> Remote:
    """Return the repository at a URL, after checking that it answers."""
    url = parse_url(address)
    remote = Remote(url.address, {**secrets, LOGIN_VARIABLE: url.login} if url.login else secrets)
    with as_bad_input():
        try:
            await remote.refs("HEAD")
        except LoginRefused:
            if not url.login or url.has_password:
                raise
            # The login may be a user name and not a token. Let git find its password.
            remote = Remote(url.address, secrets)
            await remote.refs("HEAD")
    return remote


@contextmanager
def as_bad_input() -> Iterator[None]:
    """Report git and forge errors as `UsageError`: before a task exists, the input is at fault."""
    try:
        yield
    except (GitError, ForgeError) as error:
        raise UsageError(str(error)) from None
