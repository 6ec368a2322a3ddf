"""Which of a task's results a working tree has, and the way from there to another result."""

import asyncio
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec import Struct

from patchmesh.client.task_commits import TaskCommits
from patchmesh_domain.errors import PatchmeshError, UsageError
from patchmesh_domain.task.project import Project
from patchmesh_domain.task.results import Delivered
from patchmesh_workspace.git.commands import GitError, git, line
from patchmesh_workspace.git.repository import Repository
from patchmesh_workspace.system.durable_files import replacing
from patchmesh_workspace.system.file_transaction import sync_folder
from patchmesh_workspace.working_tree.apply import Change, has_change, merge_into

_FORMAT = 1


class _Record(Struct, frozen=True):
    """The result that one working tree has had. Its files cannot say, once they are edited."""

    commit: str
    format: int = _FORMAT
    earlier: tuple[str, ...] = ()  # what it had before, oldest first
    in_head: str = ""  # the result or base that HEAD contained at the time
    unfinished: tuple[str, ...] = ()  # what was being written when a process died


async def bring_to(work: TaskCommits, repository: Repository, target: str, path: Path) -> list[str]:
    """Make the working tree hold the result `target`, and return the files that changed.

    `path` is the working tree's record. It is written before the files and again after them.
    """
    history, record = _History(work, repository, target), _read(path)
    await history.load()
    in_head = await history.in_head()
    if record and await history.still_holds(record, in_head):
        earlier = tuple(dict.fromkeys((*record.earlier, record.commit)))
        start = await history.after_undoing(record, in_head)
        unfinished = await history.partly_written(record) if start == record.commit else ()
    else:
        earlier, start, unfinished = (), await history.recognized(in_head), ()
    changes = [*pairwise((start, *unfinished, target)), *await history.own_commits(start)]

    before = _Record(start, _FORMAT, earlier, in_head, unfinished)
    await _write(path, msgspec.structs.replace(before, unfinished=(*unfinished, target)))
    try:
        files = await merge_into(repository, changes)
    except PatchmeshError:
        await _write(path, before)
        raise
    with suppress(UsageError):  # the files are written, and the first record leads here too
        await _write(path, _Record(target, _FORMAT, (*earlier, start), in_head))
    return files


class _History:
    """A task's bases and results, rewound or not, as they relate to one working tree."""

    def __init__(self, work: TaskCommits, repository: Repository, target: str) -> None:
        assert work.task.base
        self._work = work
        self._repository = repository
        self._target = target
        self._base = work.task.base
        ended = [s.result for s in sorted(work.task.steps.values(), key=lambda step: step.place)]
        self._results = [each.commit for each in ended if isinstance(each, Delivered)]
        self._bases = [each.base for each in ended if isinstance(each, Project)]

    async def load(self) -> None:
        """Give the repository the commits. Those of a rewound round may be gone for good."""
        await self._work.give(self._repository, self._base)
        self._bases = [commit for commit in self._bases if await self._obtain(commit)]
        self._results = [commit for commit in self._results if await self._obtain(commit)]
        await self._work.give(self._repository, self._target)

    async def in_head(self) -> str:
        """The furthest result, or base of the target, that came into HEAD through git."""
        contains, found = self._repository.contains, self._base
        bases = [base for base in self._bases if await contains(self._target, base)]
        for commit in (*bases, *self._results):
            if await contains("HEAD", commit) and not await contains(found, commit):
                found = commit
        return found

    async def still_holds(self, record: _Record, in_head: str) -> bool:
        """False if the user has since gone past the record with git."""
        if not await self._obtain(record.commit):
            raise UsageError(
                f"nothing was applied, since the result that was applied here last, "
                f"{record.commit[:10]}, no longer exists; use `patchmesh checkout`"
            )
        return record.in_head == in_head or await self._repository.contains(record.commit, in_head)

    async def after_undoing(self, record: _Record, in_head: str) -> str:
        """The recorded result or, if the user has put the files back, the one that they are at."""
        for commit in dict.fromkeys((in_head, *record.earlier)):
            if (
                commit != record.commit
                and await self._obtain(commit)
                and await has_change(self._repository, (record.commit, commit))
            ):
                return commit
        return record.commit

    async def partly_written(self, record: _Record) -> tuple[str, ...]:
        """The results of which an interrupted `apply` has left something in the files."""
        available = [commit for commit in record.unfinished if await self._obtain(commit)]
        undone = [c for c in available if await has_change(self._repository, (c, record.commit))]
        return tuple(commit for commit in available if commit not in undone)

    async def recognized(self, in_head: str) -> str:
        """With no record to go by: the result whose changes are all in the files."""
        found = in_head
        if self._results != [self._target]:
            for commit in self._results:
                if commit != found and await has_change(self._repository, (found, commit)):
                    found = commit
        return found

    async def own_commits(self, start: str) -> list[Change]:
        """What HEAD has of other people's commits that are in `start` and not in the target.

        A rewound round may have built on them. Going back must not take them out of the files.
        """
        contains, changes = self._repository.contains, []
        if await contains(self._target, start):
            return []
        shared = await git(self._repository.root, "merge-base", "HEAD", start, ok=(0, 1, 128))
        for commit in dict.fromkeys(filter(None, (*self._bases, line(shared)))):
            if (
                commit not in self._results
                and await contains("HEAD", commit)
                and await contains(start, commit)
                and not await contains(self._target, commit)
            ):
                under = [result for result in self._results if await contains(commit, result)]
                changes.append((under[-1] if under else self._base, commit))
        return changes

    async def _obtain(self, commit: str) -> bool:
        try:
            await self._work.give(self._repository, commit)
        except GitError:
            return False
        return True


def _read(path: Path) -> _Record | None:
    try:
        record = msgspec.json.decode(path.read_bytes(), type=_Record)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    if record.format > _FORMAT:
        raise UsageError(f"{path} has format {record.format}; upgrade patchmesh to read it")
    return record


async def _write(path: Path, record: _Record) -> None:
    def write() -> None:
        with replacing(path) as draft:
            draft.write_bytes(msgspec.json.encode(record))
        for folder in path.parents[1:3]:  # the first `apply` makes them
            sync_folder(folder)

    try:
        await asyncio.to_thread(write)
    except OSError as error:
        raise UsageError(f"nothing was applied: cannot write {path}: {error.strerror}") from None
