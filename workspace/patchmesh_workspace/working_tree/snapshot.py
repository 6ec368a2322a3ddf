"""The user's working tree, seen through a copy of their index so that the real one stays."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable, Sequence, Set
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from patchmesh_workspace.ecosystems.catalog import generated_names
from patchmesh_workspace.git.attributes import require_filters
from patchmesh_workspace.git.commands import git, line, listed, names, signed_by
from patchmesh_workspace.git.commit_filter import ENVIRONMENT_MARKERS, CommitFilter
from patchmesh_workspace.git.repository import Repository
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.system.user_files import read_start

_CONFIG = (
    "core.splitIndex=false",
    "core.safecrlf=false",
    "core.ignoreStat=false",
    "submodule.recurse=false",
)
_KEY_SEARCH_BYTES = 4 << 20


class WorkingTree:
    """A working tree with a private index, and the flags that the user's index has on files."""

    def __init__(self, root: Path, index: Path, config: Sequence[str]) -> None:
        self.root = root
        self.unmerged: set[str] = set()
        self.skip_worktree: set[str] = set()
        self.assume_unchanged: set[str] = set()
        self._env = {"GIT_INDEX_FILE": str(index)}
        self._config = (*_CONFIG, *config)

    async def git(self, *args: str, input: bytes = b"") -> bytes:
        return await git(self.root, *args, input=input, env=self._env, config=self._config)

    async def load(self) -> None:
        """Note the index's flags, and take in the changes that `git status` shows."""
        rows = names(await self.git("ls-files", "-z", "-v"))
        self.unmerged = {row[2:] for row in rows if row[0] in "Mm"}
        self.skip_worktree = {row[2:] for row in rows if row[0] in "Ss"}
        self.assume_unchanged = {row[2:] for row in rows if row[0].islower()}
        if rows:
            await self.git("add", "--update", "--sparse")

    async def reveal(self, paths: Set[str]) -> None:
        """Take in the changes to these files that skip-worktree or assume-unchanged hides."""
        skipped = paths & self.skip_worktree
        absent = await asyncio.to_thread(
            lambda: {path for path in skipped if not os.path.lexists(self.root / path)}
        )
        if flagged := listed((skipped | (paths & self.assume_unchanged)) - absent - self.unmerged):
            for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
                await self.git("update-index", flag, "-z", "--stdin", input=flagged)
            await self.git("add", "--update", "--sparse")

    async def changed(self, old: str, new: str) -> list[str]:
        return names(await self.git("diff-tree", "-r", "-z", "--name-only", old, new))

    async def tree(self, untracked: Iterable[str] = ()) -> str:
        """The tracked files as they are now, and these others."""
        if paths := listed(untracked):
            await self.git("update-index", "--add", "--replace", "-z", "--stdin", input=paths)
        return line(await self.git("write-tree"))

    async def commit(
        self, tree: str, parent: str | None, message: str, author: tuple[str, str], at: float
    ) -> str:
        args = ("commit-tree", "--no-gpg-sign", "-m", message, *(("-p", parent) if parent else ()))
        return line(await git(self.root, *args, tree, env=signed_by(author, at)))


@asynccontextmanager
async def working_tree(repository: Repository) -> AsyncIterator[WorkingTree]:
    await repository.require_working_tree()
    with tempfile.TemporaryDirectory(prefix="patchmesh-") as folder:
        index = Path(folder, "index")
        with suppress(FileNotFoundError):
            # With its time, by which git knows the entries that it cannot trust.
            await asyncio.to_thread(shutil.copy2, await repository.git_path("index"), index)
        tree = WorkingTree(repository.root, index, await _required_filters(repository.root))
        await tree.load()
        yield tree


async def _required_filters(root: Path) -> list[str]:
    """Settings that make a filter's failure an error. Git would go on with unfiltered content."""
    pattern = r"^filter\..+\.(clean|smudge|process)$"
    rows = names(await git(root, "config", "-z", "--get-regexp", pattern, ok=(0, 1)))
    commands = {key: value for key, _, value in (row.partition("\n") for row in rows)}
    settings = []
    for driver in {key.rpartition(".")[0] for key, command in commands.items() if command}:
        settings.append(f"{driver}.required=true")
        # A required filter must have both directions.
        keys = (f"{driver}.clean", f"{driver}.smudge")
        settings += (f"{key}=cat" for key in keys if not commands.get(key))
    return settings


class Snapshot(NamedTuple):
    commit: str
    left_out: list[str]


async def snapshot(repository: Repository, at: float) -> Snapshot:
    """A commit of the uncommitted work, on top of HEAD. No ref points at it.

    Edits that the user hides from git, which are often private settings, are left out and named.
    """
    head = await repository.find("HEAD")
    async with working_tree(repository) as work:
        tracked = Tree(await work.git("ls-tree", "-r", "-z", await work.tree()))
        untracked = names(await work.git("ls-files", "-z", "--others", "--exclude-standard"))
        admitted = await asyncio.to_thread(_admitted, work.root, tracked, untracked)
        tree = await work.tree(admitted)
        await work.reveal(work.skip_worktree | work.assume_unchanged)
        hidden = await work.changed(tree, await work.tree())
        left_out = sorted({*untracked, *hidden} - set(admitted))
        if head and tree == line(await work.git("rev-parse", f"{head}^{{tree}}")):
            return Snapshot(head, left_out)
        listing = ("diff-tree", "-r", "-z", "--name-only", "--diff-filter=d")
        start = head or line(await work.git("mktree"))
        await require_filters(work.git, names(await work.git(*listing, start, tree)))
        author = await repository.author()
        return Snapshot(await work.commit(tree, head, "Uncommitted work", author, at), left_out)


def _admitted(root: Path, tracked: Tree, untracked: list[str]) -> list[str]:
    # Git has applied the ignore rules.
    admission = CommitFilter(
        generated_names(), tracked, lambda _: b"", (), lambda path: os.path.lexists(root / path)
    )
    files = [path for path in untracked if not path.endswith("/")]  # not nested repositories
    for path in files:
        if set(path.split("/")).isdisjoint(ENVIRONMENT_MARKERS):
            admission.note_deliberate(path)

    def holds_key(path: str) -> bool:
        content = b"" if os.path.islink(root / path) else read_start(root / path, _KEY_SEARCH_BYTES)
        return bool(admission.why_not_content(path, content))

    return [path for path in files if not admission.why_not(path) and not holds_key(path)]
