"""Works out which of a task's results a working tree holds, and updates it to another one.

A task can deliver several results, through follow-ups and rewinds, and the user may apply each of
them. `apply` must merge only the difference from the last one. The files cannot show which that was
once the user has edited them, so it is recorded for each working tree. The record is then checked
against what the user has done since: merging with git, or undoing the changes.
"""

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
    """The result that was last applied to one working tree."""

    commit: str
    format: int = _FORMAT
    earlier: tuple[str, ...] = ()  # the results applied before it, oldest first
    in_head: str = ""  # the result or base that HEAD contained at the time
    unfinished: tuple[str, ...] = ()  # results that were being written when a process died


async def bring_to(
    source: TaskCommits, repository: Repository, target: str, path: Path
) -> list[str]:
    """Update the working tree to the result `target`, and return the files that changed.

    `path` is the working tree's record. It is written before the files, with `target` marked as
    unfinished, and again after them. So the next `apply` can complete one that crashed.
    """
    history, record = _History(source, repository, target), _read(path)
    await history.load()
    in_head = await history.in_head()
    if record and await history.is_current(record, in_head):
        earlier = tuple(dict.fromkeys((*record.earlier, record.commit)))
        start = await history.after_undoing(record, in_head)
        unfinished = await history.partly_written(record) if start == record.commit else ()
    else:
        earlier, start, unfinished = (), await history.detect_applied(in_head), ()
    changes = [*pairwise((start, *unfinished, target)), *await history.user_changes(start)]

    before = _Record(start, _FORMAT, earlier, in_head, unfinished)
    await _write(path, msgspec.structs.replace(before, unfinished=(*unfinished, target)))
    try:
        files = await merge_into(repository, changes)
    except PatchmeshError:
        await _write(path, before)
        raise
    # The files are already written. If this write fails, the first record still leads the next
    # `apply` to the same state.
    with suppress(UsageError):
        await _write(path, _Record(target, _FORMAT, (*earlier, start), in_head))
    return files


class _History:
    """A task's bases and results, including rewound ones, as they relate to one working tree."""

    def __init__(self, source: TaskCommits, repository: Repository, target: str) -> None:
        assert source.task.base
        self._commits = source
        self._repository = repository
        self._target = target
        self._base = source.task.base
        steps = sorted(source.task.steps.values(), key=lambda step: step.end_order)
        ended = [step.result for step in steps]
        self._results = [each.commit for each in ended if isinstance(each, Delivered)]
        self._bases = [each.base for each in ended if isinstance(each, Project)]

    async def load(self) -> None:
        """Copy the commits into the repository. Those of a rewound round may no longer exist."""
        await self._commits.give(self._repository, self._base)
        self._bases = [commit for commit in self._bases if await self._obtain(commit)]
        self._results = [commit for commit in self._results if await self._obtain(commit)]
        await self._commits.give(self._repository, self._target)

    async def in_head(self) -> str:
        """Return the latest result, or base of the target, that HEAD contains."""
        contains, latest = self._repository.contains, self._base
        bases = [base for base in self._bases if await contains(self._target, base)]
        for commit in (*bases, *self._results):
            if await contains("HEAD", commit) and not await contains(latest, commit):
                latest = commit
        return latest

    async def is_current(self, record: _Record, in_head: str) -> bool:
        """Whether the record is current, which it is not if git has since moved HEAD past it."""
        if not await self._obtain(record.commit):
            raise UsageError(
                f"nothing was applied, since the result that was applied here last, "
                f"{record.commit[:10]}, no longer exists; use `patchmesh checkout`"
            )
        return record.in_head == in_head or await self._repository.contains(record.commit, in_head)

    async def after_undoing(self, record: _Record, in_head: str) -> str:
        """Return the recorded result or, if the user has undone it, the commit the files match."""
        for commit in dict.fromkeys((in_head, *record.earlier)):
            is_candidate = commit != record.commit and await self._obtain(commit)
            if is_candidate and await has_change(self._repository, (record.commit, commit)):
                return commit
        return record.commit

    async def partly_written(self, record: _Record) -> tuple[str, ...]:
        """Return the results that an interrupted `apply` has partly written to the files."""
        available = [commit for commit in record.unfinished if await self._obtain(commit)]
        undone = [c for c in available if await has_change(self._repository, (c, record.commit))]
        return tuple(commit for commit in available if commit not in undone)

    async def detect_applied(self, in_head: str) -> str:
        """Return the last result whose changes are all in the files. Used with no valid record."""
        latest = in_head
        if self._results != [self._target]:
            for commit in self._results:
                if commit != latest and await has_change(self._repository, (latest, commit)):
                    latest = commit
        return latest

    async def user_changes(self, start: str) -> list[Change]:
        """Return the changes of the user's commits that `start` contains and the target lacks.

        A rewound round may have built on commits that are in HEAD. Going back from `start` to the
        target would remove them from the files, so they are applied again.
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
                contained = [result for result in self._results if await contains(commit, result)]
                changes.append((contained[-1] if contained else self._base, commit))
        return changes

    async def _obtain(self, commit: str) -> bool:
        """Copy a commit into the repository, and return whether it still exists."""
        try:
            await self._commits.give(self._repository, commit)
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
        for folder in path.parents[1:3]:  # the first `apply` creates these folders
            sync_folder(folder)

    try:
        await asyncio.to_thread(write)
    except OSError as error:
        raise UsageError(f"nothing was applied: cannot write {path}: {error.strerror}") from None
