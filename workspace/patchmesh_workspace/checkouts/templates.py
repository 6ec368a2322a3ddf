"""A repository's files, written out once and shared by the checkouts of nearby commits."""

import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from patchmesh_workspace.git.commands import WITHOUT_USER_CONFIG, git
from patchmesh_workspace.git.mirror import Mirror, init_repository
from patchmesh_workspace.system.integrity import SealedFolders, boot_id
from patchmesh_workspace.system.scratch import Scratch

_NEARBY_FILES = 300
_KEPT = 2
# Through an overlay or in a copy, only a file's size and modification time stay the same.
_CONFIG = """\
[core]
checkStat = minimal
trustCtime = false
[user]
name = patchmesh
email = patchmesh@localhost
[gc]
auto = 0
[advice]
detachedHead = false
"""


class Templates:
    def __init__(self, mirror: Mirror, scratch: Scratch) -> None:
        self._mirror = mirror
        self._scratch = scratch
        self._root = mirror.home / "templates"
        # Its files are not flushed to disk, so a template is not trusted after a restart.
        self._folders = SealedFolders(self._root, ".git/seal", mirror.schedule, scratch, boot_id())

    @asynccontextmanager
    async def near(self, base: str, commit: str | None = None) -> AsyncIterator[Path]:
        """A folder, named for its commit, that stays as it is while the block runs.

        Git can take its files to `commit`, but not its submodules, so those are right already.
        """
        modules = await self._submodules(base)
        if commit and commit != base and (own := await self._submodules(commit)) != modules:
            base, modules = commit, own
        extras = repr((modules, self._mirror.lacks(base))).encode()
        wanted = self._root / f"with-{hashlib.sha256(extras).hexdigest()[:16]}" / base

        async def make() -> Path:
            return await self._nearby(wanted) or await self._make(wanted, modules)

        path, hold = await self._folders.hold(wanted, make)
        try:
            os.utime(path)
            yield path
        finally:
            os.close(hold)

    async def _submodules(self, commit: str) -> list[tuple[str, str]]:
        """The path and commit of each that the mirror has, before those inside it."""
        found = []
        for path, inner in (await self._mirror.submodules(commit)).items():
            if self._mirror.has(inner):
                nested = await self._submodules(inner)
                found += [(path, inner), *((f"{path}/{below}", at) for below, at in nested)]
        return found

    async def _nearby(self, wanted: Path) -> Path | None:
        if wanted.exists():
            return wanted
        for path in self._newest_first()[:_KEPT]:
            alike = path.parent == wanted.parent and self._mirror.has(path.name)
            if alike and len(await self._mirror.changed(path.name, wanted.name)) <= _NEARBY_FILES:
                return path
        return None

    async def _make(self, wanted: Path, modules: list[tuple[str, str]]) -> Path:
        await self._mirror.require_sound()  # git would copy a damaged LFS object without a word
        for old in self._newest_first()[_KEPT - 1 :]:
            self._scratch.discard(old)
            with suppress(OSError):
                old.parent.rmdir()
        with self._scratch.folder() as folder:
            tree = folder / "tree"
            await self._write(tree, wanted.name)
            for path, commit in modules:
                # A crafted commit can have a link and a submodule at one path.
                if (tree / path).resolve() == tree.resolve() / path:
                    await self._write(tree / path, commit)
            await self._folders.seal(tree, wanted)
            return wanted

    async def _write(self, tree: Path, commit: str) -> None:
        await init_repository(tree, commit)
        with (tree / ".git/config").open("a") as config:
            config.write(_CONFIG)
        (tree / ".git/objects/info/alternates").write_text(f"{self._mirror.path}/objects\n")
        # Never a link that leads nowhere: tools that walk the tree, such as Node's, fail on one.
        if (self._mirror.path / "shallow").exists():
            (tree / ".git/shallow").symlink_to(self._mirror.path / "shallow")
        (tree / ".git/HEAD").write_text(f"{commit}\n")
        self._mirror.large_files.install_filter(tree / ".git")
        await git(tree, "read-tree", "--reset", "-u", commit, env=WITHOUT_USER_CONFIG)

    def _newest_first(self) -> list[Path]:
        return sorted(self._root.glob("with-*/*"), key=lambda path: -path.stat().st_mtime)
