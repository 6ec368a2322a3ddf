"""Reading a commit's submodules. `.gitmodules` comes from the repository, and is untrusted."""

import re
from contextlib import suppress
from typing import NamedTuple

from patchmesh_domain.errors import UsageError
from patchmesh_workspace.git.commands import GitError, GitRunner, names
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.git.urls import parse_url


class Submodule(NamedTuple):
    """A submodule's path in the tree, with its name and URL from `.gitmodules`."""

    path: str
    name: str
    url: str


async def declared(git: GitRunner, commit: str, tree: Tree) -> list[Submodule]:
    """Return every submodule of the tree. One that `.gitmodules` omits has an empty URL."""
    values: dict[str, str] = {}
    if tree.submodules:
        with suppress(GitError):
            args = ("config", "--no-includes", "-z", "--list", f"--blob={commit}:.gitmodules")
            values = dict(item.partition("\n")[::2] for item in names(await git(*args)))
    keys = (re.fullmatch(r"submodule\.(.+)\.path", key) for key in values)
    named = {values[key[0]]: key[1] for key in keys if key}
    return [
        Submodule(path, name := named.get(path, path), values.get(f"submodule.{name}.url", ""))
        for path in tree.submodules
    ]


def locate(parent: str, url: str) -> str | None:
    """Resolve a submodule's URL against its parent's. Returns None if it is unsafe to fetch.

    A URL is safe if it is on the parent's host, or uses https or ssh. That excludes local
    repositories, and unencrypted connections to other hosts.
    """
    if url.startswith(("./", "../")):
        address = parent.rstrip("/") + "/"
        for part in url.split("/"):
            if part == "..":
                address = re.sub(r"[^/:]+/$", "", address)
            elif part not in ("", "."):
                address += f"{part}/"
        url = address.removesuffix("/")
    try:
        parsed = parse_url(url)
    except UsageError:
        return None
    same_host = parsed.host and parsed.host == parse_url(parent).host
    return parsed.address if same_host or parsed.scheme in ("https", "ssh") else None
