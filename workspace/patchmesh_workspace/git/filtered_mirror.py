"""What a role with a read scope gets in place of a mirror.

A view is a repository of its own, and each commit in it has no parent and only the files that the
role may read. So no git command in a sandbox can reach the others.
"""

import os
from collections.abc import Callable
from pathlib import Path

from patchmesh_workspace.git.commands import FALLBACK_AUTHOR, line, signed_by
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.git.repository import Repository, Source
from patchmesh_workspace.system.scratch import Scratch


class _Whole(Repository):
    async def submodule(self, path: str, name: str, url: str) -> Repository:
        return self  # a mirror has its submodules' commits too


class FilteredMirror(Mirror):
    def __init__(
        self, whole: Mirror, reads: Callable[[str], bool], home: Path, scratch: Scratch
    ) -> None:
        super().__init__(whole.repo, home, scratch)
        self._whole = whole
        whole.views.add(self)
        self._reads = reads
        self._made: dict[str, str] = {}

    async def of(self, commit: str) -> str:
        """The commit that stands here for one of the whole mirror's."""
        await self.verify()
        if not (commit in self._made and self.has(self._made[commit])):
            self._made[commit] = await self._filter(commit)
            await self.fetch(self._made[commit])
        return self._made[commit]

    async def _filter(self, commit: str) -> str:
        whole = self._whole
        rows = (await whole.git("ls-tree", "-r", "-z", commit)).split(b"\0")[:-1]
        kept = [row + b"\0" for row in rows if self._reads(os.fsdecode(row.partition(b"\t")[2]))]
        update = ("update-index", "-z", "--index-info")
        tree = await whole.build_tree(None, *update, input=b"".join(kept))
        signed = signed_by(FALLBACK_AUTHOR, 0)
        return line(await whole.git("commit-tree", tree, input=b"Your files\n", **signed))

    def _source(self, secrets: object) -> Source:
        return _Whole(self._whole.path)
