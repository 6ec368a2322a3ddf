"""Merging a task's changes into the user's working tree: all of them, or none.

Git merges the trees, and checks the results out into a temporary folder. A FileTransaction then
copies them into place. Git never writes the user's files itself, because it would reset their
permissions, drop content that a clean filter hides from it, and silently skip some files.
"""

import asyncio
import filecmp
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from patchmesh_domain.errors import PatchmeshError
from patchmesh_domain.text import list_names
from patchmesh_workspace.git.commands import GitError, attempt, line, listed, merge_trees, names
from patchmesh_workspace.git.repository import Repository
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.system.file_transaction import FileTransaction
from patchmesh_workspace.working_tree.snapshot import WorkingTree, working_tree

Change = tuple[str, str]  # the old commit and the new commit

_ABSENT, _FILE, _EXECUTABLE, _SUBMODULE = "000000", "100644", "100755", "160000"
_REGULAR = (_FILE, _EXECUTABLE)


class Conflict(PatchmeshError):
    """The changes cannot be applied because of the state of the files in `paths`."""

    def __init__(
        self,
        paths: Sequence[str],
        problem: str = "your files conflict with the task in",
        remedy: str = "set your changes aside",
    ) -> None:
        super().__init__(
            f"nothing was applied, since {problem} {list_names(paths, 30)}"
            f"; {remedy}, or use `patchmesh checkout`"
        )
        self.paths = paths


class _Edit(NamedTuple):
    """The change to one path, with git's modes and object ids."""

    path: str
    old_mode: str
    new_mode: str
    old_blob: str
    new_blob: str


async def merge_into(repository: Repository, changes: Sequence[Change]) -> list[str]:
    """Apply the changes to the working tree, in order. Returns the paths that changed."""
    try:
        async with working_tree(repository) as work:
            merged = ours = await _current_tree(work, changes)
            for old, new in changes:
                merged, conflicts = await merge_trees(work.root, old, merged, new)
                if conflicts:
                    raise Conflict(conflicts)
            if edits := await _edits(work, ours, merged):
                await asyncio.to_thread(_require_possible, work, edits)
                with (
                    tempfile.TemporaryDirectory(prefix="patchmesh-") as scratch,
                    FileTransaction(work.root, await repository.git_path(".")) as files,
                ):
                    await _Writer(work, files, Path(scratch), ours, merged).write(edits)
            return [edit.path for edit in edits]
    except GitError as error:
        raise GitError(f"nothing was applied, since {error}") from None
    except OSError as error:
        where = error.filename2 or error.filename or repository.root
        raise PatchmeshError(f"nothing was applied: {where}: {error.strerror}") from None


async def has_change(repository: Repository, change: Change) -> bool:
    """Whether the working tree already contains a change, so that applying it would do nothing."""
    async with working_tree(repository) as work:
        ours = await _current_tree(work, [change])
        return await merge_trees(work.root, change[0], ours, change[1]) == (ours, [])


async def _current_tree(work: WorkingTree, changes: Sequence[Change]) -> str:
    """Return the working tree as a git tree, with any file that the changes would overwrite.

    That includes untracked and ignored files and hidden edits, so that they cause a merge conflict.
    """
    edits = [edit for change in changes for edit in await _edits(work, *change)]
    paths = {edit.path for edit in edits if _SUBMODULE not in (edit.old_mode, edit.new_mode)}
    await work.reveal(paths)
    tracked = Tree(await work.git("ls-tree", "-r", "-z", await work.tree()))
    untracked = (path for path in paths if path not in tracked)
    return await work.tree(await asyncio.to_thread(lambda: {*_obstacles(work.root, untracked)}))


def _obstacles(root: Path, paths: Iterable[str]) -> Iterator[str]:
    """Yield the existing files that are at, above or below each path."""
    for path in map(PurePosixPath, paths):
        for candidate in (*reversed(path.parents[:-1]), path):
            if (root / candidate).is_symlink() or (root / candidate).is_file():
                # On a case-insensitive file system, a renamed file's new name also matches the old
                # one.
                if candidate.name in os.listdir(root / candidate.parent):
                    yield str(candidate)
                break
        else:
            inside = (root / path).rglob("*")
            yield from (str(p.relative_to(root)) for p in inside if p.is_symlink() or p.is_file())


async def _edits(work: WorkingTree, old: str, new: str) -> list[_Edit]:
    rows = names(await work.git("diff-tree", "-r", "-z", "--ignore-submodules=none", old, new))
    pairs = zip(rows[::2], rows[1::2], strict=True)
    return [_Edit(path, *info[1:].split()[:4]) for info, path in pairs]


def _require_possible(work: WorkingTree, edits: Sequence[_Edit]) -> None:
    """Raise if an edit is to a submodule, or to a file that is unmerged, absent or unwritable."""
    if paths := [e.path for e in edits if _SUBMODULE in (e.old_mode, e.new_mode)]:
        raise Conflict(paths, "only git can change the submodule", "merge the task's branch")
    if paths := [e.path for e in edits if e.path in work.unmerged]:
        raise Conflict(paths, "git has an unresolved conflict in", "resolve it")
    skipped = (e.path for e in edits if e.path in work.skip_worktree)
    if paths := [path for path in skipped if not os.path.lexists(work.root / path)]:
        remedy = "check them out with `git sparse-checkout add`"
        raise Conflict(paths, "the task changes files that are not checked out:", remedy)
    for edit in edits:
        folder = next(parent for parent in (work.root / edit.path).parents if parent.is_dir())
        if not os.access(folder, os.W_OK):
            raise PatchmeshError(f"nothing was applied, since you may not write to {folder}")


class _Writer:
    """Updates the user's files from the tree `ours` to the tree `merged`.

    A file has "hidden content" if it differs from what git would check out for it: for example, it
    has other line endings, or lines that a clean filter strips. That content must be preserved.
    """

    def __init__(
        self, work: WorkingTree, files: FileTransaction, scratch: Path, ours: str, merged: str
    ) -> None:
        self._work = work
        self._files = files
        self._ours, self._merged = ours, merged
        self._before, self._after = scratch / "before", scratch / "after"
        self._with_hidden_content: set[str] = set()  # the paths that have hidden content

    async def write(self, edits: Sequence[_Edit]) -> None:
        existing = [edit.path for edit in edits if edit.old_mode in _REGULAR]
        await self._convert(self._ours, existing, self._before)
        self._with_hidden_content = await asyncio.to_thread(self._differing, existing)
        for edit in edits:
            if edit.path in self._with_hidden_content and edit.new_mode not in _REGULAR:
                await self._require_nothing_hidden(edit)

        deleted = [edit.path for edit in edits if edit.new_mode == _ABSENT]
        for path in deleted:
            await asyncio.to_thread(self._files.delete, path)
        written, renamed = [e for e in edits if e.new_mode != _ABSENT], await self._renames()
        # Attributes go first, since they decide how the other files are converted.
        attributes = [e for e in written if PurePosixPath(e.path).name == ".gitattributes"]
        for group in (attributes, [edit for edit in written if edit not in attributes]):
            await self._convert(self._merged, [edit.path for edit in group], self._after)
            for edit in group:
                await self._write(edit, renamed.get(edit.path))
        await self._verify([edit for edit in written if edit.new_mode in _REGULAR])
        await asyncio.to_thread(self._files.finish, deleted)

    async def _convert(self, tree: str, paths: Sequence[str], folder: Path) -> None:
        """Write files as a checkout would: with their filters, encoding and line endings."""
        if paths:
            await self._work.git("read-tree", tree)
            args = ("checkout-index", f"--prefix={folder}/", "--ignore-skip-worktree-bits")
            await self._work.git(*args, "-z", "--stdin", input=listed(paths))

    def _differing(self, paths: Iterable[str]) -> set[str]:
        root = self._work.root
        return {p for p in paths if not filecmp.cmp(root / p, self._before / p, shallow=False)}

    async def _renames(self) -> dict[str, str]:
        """Return the old path of each renamed file, by its new path."""
        args = ("diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status")
        rows = names(await self._work.git(*args, self._ours, self._merged))
        return dict(zip(rows[2::3], rows[1::3], strict=True))

    async def _write(self, edit: _Edit, renamed_from: str | None) -> None:
        if edit.path in self._with_hidden_content and edit.new_mode in _REGULAR:
            await self._carry_over_hidden(edit)
        replaces = renamed_from if edit.old_mode == _ABSENT else edit.path
        executable = None if edit.old_mode == edit.new_mode else edit.new_mode == _EXECUTABLE
        source = self._after / edit.path
        await asyncio.to_thread(self._files.write, edit.path, source, replaces, executable)

    async def _require_nothing_hidden(self, edit: _Edit) -> None:
        actual = _with_lf((self._work.root / edit.path).read_bytes())
        known = ((self._before / edit.path).read_bytes(), await self._blob(edit.old_blob))
        if actual not in map(_with_lf, known):
            problem = "the task would overwrite content that a git filter or encoding hides in"
            raise Conflict([edit.path], problem, "set that content aside")

    async def _carry_over_hidden(self, edit: _Edit) -> None:
        """Merge the file's own line endings, and lines that a filter hides, into the new one."""
        root = self._work.root
        actual, before, after = root / edit.path, self._before / edit.path, self._after / edit.path
        crlf = _is_crlf(actual.read_bytes())
        if crlf != _is_crlf(before.read_bytes()) and b"\0" not in after.read_bytes():
            for path in (before, after):
                content = _with_lf(path.read_bytes())
                path.write_bytes(content.replace(b"\n", b"\r\n") if crlf else content)
        result = await attempt(root, "merge-file", "-p", *map(str, (actual, before, after)))
        if result.code:
            await self._require_nothing_hidden(edit)
        else:
            after.write_bytes(result.output)

    async def _verify(self, edits: Sequence[_Edit]) -> None:
        """Check that git reads the merged content back. Git only warns of a failed conversion."""
        if not edits:
            return
        paths = listed(edit.path for edit in edits)
        await self._work.git("update-index", "-z", "--stdin", input=paths)
        seen = {e.path: e for e in await _edits(self._work, self._merged, await self._work.tree())}
        wrong = [e.path for e in edits if e.path in seen and await self._is_wrong(seen[e.path])]
        if wrong:
            problem = "the task's content does not survive the git filter or encoding of"
            raise Conflict(wrong, problem, "see `git check-attr -a`")

    async def _is_wrong(self, difference: _Edit) -> bool:
        wanted, path = _with_lf(await self._blob(difference.old_blob)), difference.path
        if wanted == _with_lf(await self._blob(difference.new_blob)):
            return False
        # A clean filter may hide some of what the task wrote, though the file has it.
        attribute = line(await self._work.git("check-attr", "working-tree-encoding", "--", path))
        is_verbatim = wanted == _with_lf((self._work.root / path).read_bytes())
        return not (is_verbatim and attribute.endswith(": unspecified"))

    async def _blob(self, name: str) -> bytes:
        return await self._work.git("cat-file", "blob", name)


def _with_lf(content: bytes) -> bytes:
    return content.replace(b"\r\n", b"\n")


def _is_crlf(content: bytes) -> bool:
    return 2 * content.count(b"\r\n") > content.count(b"\n")
