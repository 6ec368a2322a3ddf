"""What a commit says of its submodules. `.gitmodules` is the repository's word, and untrusted."""

import re
from contextlib import suppress
from typing import NamedTuple

from patchmesh_domain.errors import UsageError
from patchmesh_workspace.git.commands import GitError, GitRunner, names
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.git.urls import parse_url


class Submodule(NamedTuple):
    path: str
    name: str
    url: str


async def declared(git: GitRunner, commit: str, tree: Tree) -> list[Submodule]:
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
    """A submodule's address, unless it is a local repository or a plain port of another host."""
    if url.startswith(("./", "../")):
        address = parent.rstrip("/") + "/"
        for part in url.split("/"):
            if part == "..":
                address = re.sub(r"[^/:]+/$", "", address)
            elif part not in ("", "."):
                address += f"{part}/"
        url = address.removesuffix("/")
    try:
        found = parse_url(url)
    except UsageError:
        return None
    same_host = found.host and found.host == parse_url(parent).host
    return found.address if same_host or found.scheme in ("https", "ssh") else None
