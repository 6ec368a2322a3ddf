"""Where a repository's branches are pushed to."""

from collections.abc import Mapping
from typing import NamedTuple

from patchmesh_domain.errors import UsageError
from patchmesh_domain.task.forge import ForgeOptions
from patchmesh_forges.github.hosts import GitHubHost
from patchmesh_workspace.git.commands import QUIET_FETCH, git, line
from patchmesh_workspace.git.remote import LOGIN, Remote
from patchmesh_workspace.git.repository import Repository, Source
from patchmesh_workspace.git.urls import is_url, parse_url


class Destination(NamedTuple):
    remote: Remote
    repository: str | None  # owner/name, if it is on GitHub


async def remotes_of(source: Source, secrets: Mapping[str, str]) -> dict[str, str | None]:
    """Each remote's repository on GitHub, by the remote's name."""
    host = GitHubHost.of(secrets)
    if isinstance(source, Remote):
        return {"origin": host.repository_at(source.url)}
    found = {}
    for name in line(await git(source.root, "remote")).splitlines():
        # `insteadOf` can lead to GitHub or away from it.
        given = await git(source.root, "config", f"remote.{name}.url", ok=(0, 1))
        used = await git(source.root, "remote", "get-url", "--", name)
        found[name] = host.repository_at(line(given)) or host.repository_at(line(used))
    return found


async def destination_of(
    source: Source, secrets: Mapping[str, str], name: str | None = None, *, push: bool = True
) -> Destination:
    """The named remote, or `origin`, or the only one."""
    remotes = await remotes_of(source, secrets)
    if isinstance(source, Remote):
        return Destination(source, remotes["origin"])
    name = name or (next(iter(remotes)) if len(remotes) == 1 else "origin")
    if name not in remotes:
        raise UsageError(f"{source.root} has no remote `origin` for a pull request; add one")
    used = line(await git(source.root, "remote", "get-url", *["--push"] * push, "--", name))
    own = push and await git(source.root, "config", f"remote.{name}.pushurl", ok=(0, 1))
    repository = GitHubHost.of(secrets).repository_at(used) if own else remotes[name]
    if not is_url(used):
        return Destination(Remote(str(source.root / used), secrets), repository)
    url = parse_url(used)
    # A bare name in a URL is for the person's own git to find a password for.
    login = {LOGIN: url.login} if url.has_password else {}
    return Destination(Remote(url.address, {**secrets, **login}), repository)


async def require_destination(
    source: Source, secrets: Mapping[str, str], wish: ForgeOptions
) -> Destination:
    found = await destination_of(source, secrets)
    if found.repository:
        GitHubHost.of(secrets).require_token("open a pull request")
    elif wish.ci:
        raise UsageError(f"--ci and --merge need GitHub, and the remote is {found.remote.url}")
    return found


async def bring(source: Source, remote: Remote, *commits: str) -> None:
    """See that a local repository has a remote's commits. It gains objects, and no ref."""
    if not isinstance(source, Repository):
        return
    if lacking := [commit for commit in commits if not await source.find(commit)]:
        await remote.git(source.root, *QUIET_FETCH, "--no-prune", "--", remote.url, *lacking)
