"""Finds the git remote that a task pushes to, and the forge repository behind it."""

from collections.abc import Mapping
from typing import NamedTuple

from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.forges import FORGES
from patchmesh_domain.task.forge import ForgeOptions
from patchmesh_domain.task.forge_hosts import ForgeHost, HostedRepository, repository_at
from patchmesh_workspace.git.commands import git, line
from patchmesh_workspace.git.remote import LOGIN_VARIABLE, QUIET_FETCH, Remote
from patchmesh_workspace.git.repository import Repository, Source
from patchmesh_workspace.git.urls import is_url, parse_url

ANY_FORGE = " or ".join(spec.title for spec in FORGES.values())  # for messages


class Destination(NamedTuple):
    """A git remote, with its repository if it is on a forge."""

    remote: Remote
    hosted: HostedRepository | None


async def remotes_of(source: Source, env: Mapping[str, str]) -> dict[str, HostedRepository | None]:
    """Return each remote's repository on a forge, or None, by the remote's name."""
    if isinstance(source, Remote):
        return {"origin": repository_at(source.url, env)}
    remotes = {}
    for name in line(await git(source.root, "remote")).splitlines():
        # Git's `insteadOf` can rewrite a URL to a forge or away from it, so both forms count.
        configured = await git(source.root, "config", f"remote.{name}.url", ok=(0, 1))
        rewritten = await git(source.root, "remote", "get-url", "--", name)
        remotes[name] = repository_at(line(configured), env) or repository_at(line(rewritten), env)
    return remotes


async def destination_of(
    source: Source, env: Mapping[str, str], name: str | None = None, *, push: bool = True
) -> Destination:
    """Return the named remote, or else the only one, or else `origin`.

    `push` chooses between the remote's push URL and its fetch URL.
    """
    remotes = await remotes_of(source, env)
    if isinstance(source, Remote):
        return Destination(source, remotes["origin"])
    name = name or (next(iter(remotes)) if len(remotes) == 1 else "origin")
    if name not in remotes:
        raise UsageError(f"{source.root} has no remote `origin` for a pull request; add one")
    flags = ["--push"] if push else []
    address = line(await git(source.root, "remote", "get-url", *flags, "--", name))
    has_push_url = push and await git(source.root, "config", f"remote.{name}.pushurl", ok=(0, 1))
    hosted = repository_at(address, env) if has_push_url else remotes[name]
    if not is_url(address):
        return Destination(Remote(str(source.root / address), env), hosted)
    url = parse_url(address)
    # For a user name without a password, the user's own credential helper finds the password.
    login = {LOGIN_VARIABLE: url.login} if url.has_password else {}
    return Destination(Remote(url.address, {**env, **login}), hosted)


async def require_destination(
    source: Source, env: Mapping[str, str], options: ForgeOptions
) -> Destination:
    """Return the remote to push to, after checking that `options` can be carried out there."""
    remote, hosted = await destination_of(source, env)
    if hosted:
        ForgeHost(hosted.forge, env).require_token("open a pull request")
    elif options.ci:
        raise UsageError(f"--ci and --merge need {ANY_FORGE}, but the remote is {remote.url}")
    return Destination(remote, hosted)


async def fetch_missing(source: Source, remote: Remote, *commits: str) -> None:
    """Fetch any of `commits` that a local repository lacks. It gains objects, but no refs."""
    if not isinstance(source, Repository):
        return
    if missing := [commit for commit in commits if not await source.find(commit)]:
        await remote.git(source.root, *QUIET_FETCH, "--no-prune", "--", remote.url, *missing)
