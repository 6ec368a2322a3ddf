"""Reading the user's working tree through a copy of their git index, which stays unchanged."""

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
from patchmesh_workspace.git.commands import commit_identity, git, line, listed, names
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
    """The user's working tree with a private index.

    `unmerged`, `skip_worktree` and `assume_unchanged` are the paths that have those flags in the
    user's own index.
    """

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
        """Record the index's flags, and stage the changes to tracked files."""
        rows = names(await self.git("ls-files", "-z", "-v"))
        self.unmerged = {row[2:] for row in rows if row[0] in "Mm"}
        self.skip_worktree = {row[2:] for row in rows if row[0] in "Ss"}
        self.assume_unchanged = {row[2:] for row in rows if row[0].islower()}
        if rows:
            await self.git("add", "--update", "--sparse")

    async def reveal(self, paths: Set[str]) -> None:
        """Stage the changes to these files that skip-worktree or assume-unchanged hides."""
        skipped = paths & self.skip_worktree
        absent = await asyncio.to_thread(
            lambda: {path for path in skipped if not os.path.lexists(self.root / path)}
        )
        if flagged := listed((skipped | (paths & self.assume_unchanged)) - absent - self.unmerged):
            for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
                await self.git("update-index", flag, "-z", "--stdin", input=flagged)
            await self.git("add", "--update", "--sparse")

    async def changed(self, old: str, new: str, *flags: str) -> list[str]:
        return names(await self.git("diff-tree", "-r", "-z", "--name-only", *flags, old, new))

    async def tree(self, untracked: Iterable[str] = ()) -> str:
        """Stage these untracked files too, and return the id of the index's tree."""
        if paths := listed(untracked):
            await self.git("update-index", "--add", "--replace", "-z", "--stdin", input=paths)
        return line(await self.git("write-tree"))


@asynccontextmanager
async def working_tree(repository: Repository) -> AsyncIterator[WorkingTree]:
    """Yield the repository's working tree, with its changes staged in a temporary index."""
    await repository.require_working_tree()
    with tempfile.TemporaryDirectory(prefix="patchmesh-") as folder:
        index = Path(folder, "index")
        with suppress(FileNotFoundError):
            # `copy2` keeps the index's modification time, which git uses to detect racily clean
            # entries.
            await asyncio.to_thread(shutil.copy2, await repository.git_path("index"), index)
        tree = WorkingTree(repository.root, index, await _required_filters(repository.root))
        await tree.load()
        yield tree


async def _required_filters(root: Path) -> list[str]:
    """Return settings that make a failing filter an error. By default git ignores the failure."""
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
    """A commit of the user's uncommitted work, and the paths that were left out of it."""

    commit: str
    left_out: list[str]


async def snapshot(repository: Repository, at: float) -> Snapshot:
    """Commit the uncommitted work on top of HEAD, without moving or creating any ref.

    Edits that the user hides from git, which are often private settings, are left out and listed.
    """
    head = await repository.find("HEAD")
    async with working_tree(repository) as work:
        tracked = Tree(await work.git("ls-tree", "-r", "-z", await work.tree()))
        untracked = names(await work.git("ls-files", "-z", "--others", "--exclude-standard"))
        admitted = await asyncio.to_thread(_committable, work.root, tracked, untracked)
        tree = await work.tree(admitted)
        await work.reveal(work.skip_worktree | work.assume_unchanged)
        hidden = await work.changed(tree, await work.tree())
        left_out = sorted({*untracked, *hidden} - set(admitted))
        if head and tree == line(await work.git("rev-parse", f"{head}^{{tree}}")):
            return Snapshot(head, left_out)
        start = head or line(await work.git("mktree"))
        await require_filters(work.git, await work.changed(start, tree, "--diff-filter=d"))
        parents = ("-p", head) if head else ()
        args = ("commit-tree", "--no-gpg-sign", "-m", "Uncommitted work", *parents, tree)
        identity = commit_identity(await repository.author(), at)
        return Snapshot(line(await git(work.root, *args, env=identity)), left_out)


def _committable(root: Path, tracked: Tree, untracked: list[str]) -> list[str]:
    """Return the untracked files that may be committed: no build output, environments or keys."""
    # Git has already applied the ignore rules, so the filter is given none.
    commit_filter = CommitFilter(
        generated_names(), tracked, lambda _: b"", (), lambda path: os.path.lexists(root / path)
    )
    files = [path for path in untracked if not path.endswith("/")]  # not nested repositories
    for path in files:
        if set(path.split("/")).isdisjoint(ENVIRONMENT_MARKERS):
            commit_filter.note_deliberate(path)

    def holds_key(path: str) -> bool:
        content = b"" if os.path.islink(root / path) else read_start(root / path, _KEY_SEARCH_BYTES)
        return bool(commit_filter.why_not_content(path, content))

    return [path for path in files if not commit_filter.why_not(path) and not holds_key(path)]
