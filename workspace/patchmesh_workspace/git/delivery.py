"""Taking a commit from a mirror to the repository that the task came from."""

import asyncio
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import count

from patchmesh_workspace.git.commands import DURABLE, git
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.git.remote import Remote
from patchmesh_workspace.git.repository import Repository, Source


async def add_branch(
    source: Source,
    mirror: Mirror,
    wanted: str,
    commit: str,
    bases: Sequence[str],
    avoid: Collection[str] = (),
) -> str:
    """Point a branch at the commit and return its name. Doing it twice changes nothing.

    If the branch is checked out, or has commits that this one lacks, it stays as it is and the
    next free name is taken. `bases` are the commits that it builds on, nearest first.
    """
    if isinstance(source, Repository):
        await copy_objects(source, mirror, commit, bases)
        done = await source.branches_with(commit, f"refs/heads/{wanted}*")
    else:
        await source.push_large_files(mirror.path, await mirror.large_files_added(bases[0], commit))
        done = await _pushed(source, mirror, wanted, commit, bases[0])
    for branch in done:
        if re.fullmatch(rf"{re.escape(wanted)}(-\d+)?", branch) and branch not in avoid:
            return branch
    for branch in (name for name in _names(wanted) if name not in avoid):
        if isinstance(source, Repository):
            moved = await source.move_branch(branch, commit)
        else:
            moved = await source.push(mirror.path, branch, commit)
        if moved:
            return branch
    raise AssertionError("unreachable")


async def copy_objects(
    repository: Repository, mirror: Mirror, commit: str, bases: Sequence[str]
) -> None:
    """Give a repository the commit's objects, and no ref."""
    present = [base for base in bases if await repository.find(base)]
    # No ref holds a snapshot of uncommitted work, so git may have collected it.
    known = present[0] if present else f"{bases[-1]}^@"
    if added := await mirror.large_files_added(known, commit):
        await asyncio.to_thread((await repository.large_files()).copy, mirror.large_files, added)
    objects = await mirror.objects(known, commit)
    await git(repository.root, "unpack-objects", "-q", input=objects, config=DURABLE)


async def _pushed(remote: Remote, mirror: Mirror, wanted: str, commit: str, base: str) -> list[str]:
    """The branches that have the commit, though someone may have built on it since."""
    return [
        ref.removeprefix("refs/heads/")
        for ref, tip in (await remote.refs(f"refs/heads/{wanted}*")).items()
        if tip != base and await mirror.merge_base(tip, commit, remote.secrets) == commit
    ]


def _names(wanted: str) -> Iterator[str]:
    yield wanted
    yield from (f"{wanted}-{number}" for number in count(2))
