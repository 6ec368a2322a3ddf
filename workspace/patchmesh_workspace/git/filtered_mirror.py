"""A mirror that contains only the files that a role with a read scope may read."""

import os
from collections.abc import Callable
from pathlib import Path

from patchmesh_workspace.git.commands import FALLBACK_AUTHOR, commit_identity, line
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.git.repository import Repository, Source
from patchmesh_workspace.system.scratch import Scratch


class _MirrorSource(Repository):
    """The full mirror, as the repository that a filtered mirror fetches from."""

    async def submodule(self, path: str, name: str, url: str) -> Repository:
        return self  # a mirror has its submodules' commits too


class FilteredMirror(Mirror):
    """A separate repository with filtered copies of the full mirror's commits.

    Each copy has no parent, and only the paths for which `reads` is true. The other files are not
    in this repository at all, so no git command in a sandbox can reach them.
    """

    def __init__(
        self, full: Mirror, reads: Callable[[str], bool], home: Path, scratch: Scratch
    ) -> None:
        super().__init__(full.repo, home, scratch)
        self._full = full
        full.views.add(self)
        self._reads = reads
        self._filtered: dict[str, str] = {}

    async def of(self, commit: str) -> str:
        """Return the id of the filtered copy of a commit, creating the copy if needed."""
        await self.verify()
        if not (commit in self._filtered and self.has(self._filtered[commit])):
            self._filtered[commit] = await self._filter(commit)
            await self.fetch(self._filtered[commit])
        return self._filtered[commit]

    async def _filter(self, commit: str) -> str:
        full = self._full
        rows = (await full.git("ls-tree", "-r", "-z", commit)).split(b"\0")[:-1]
        kept = [row + b"\0" for row in rows if self._reads(os.fsdecode(row.partition(b"\t")[2]))]
        update = ("update-index", "-z", "--index-info")
        tree = await full.build_tree(None, *update, input=b"".join(kept))
        signed = commit_identity(FALLBACK_AUTHOR, 0)
        return line(await full.git("commit-tree", tree, input=b"Your files\n", **signed))

    def _source(self, secrets: object) -> Source:
        return _MirrorSource(self._full.path)
