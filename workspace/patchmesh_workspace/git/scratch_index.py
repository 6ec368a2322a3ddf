"""A temporary git index, for building a tree or looking up attributes without a checkout."""

from collections.abc import Sequence
from pathlib import Path

from patchmesh_domain.task.project import FileChange
from patchmesh_workspace.git.commands import GitRunner, line
from patchmesh_workspace.system.files import Files


class ScratchIndex:
    """An index file and a work tree in a scratch folder. Both start empty."""

    def __init__(self, git: GitRunner, folder: Path) -> None:
        self._git = git
        self._work_tree = folder / "files"
        self._work_tree.mkdir()
        self._env = {"GIT_INDEX_FILE": str(folder / "index"), "GIT_WORK_TREE": str(self._work_tree)}

    async def git(self, *args: str, input: bytes = b"") -> bytes:
        """Run a git command with this index and work tree."""
        return await self._git(*args, input=input, **self._env)

    async def write_files(self, changes: Sequence[FileChange]) -> None:
        """Write files into the work tree. The index does not change."""
        with Files(self._work_tree) as files:
            await files.apply(changes)

    async def write_tree(self) -> str:
        """Store the index as a tree, and return the tree's id."""
        return line(await self.git("write-tree"))
