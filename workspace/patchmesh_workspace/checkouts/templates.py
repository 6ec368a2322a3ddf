"""Templates: read-only working trees from which checkouts are made.

Writing out a large repository is slow. So one template is shared by the checkouts of all commits
that differ little from it, and each checkout then has git update only the differing files.
"""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from patchmesh_workspace.git.commands import WITHOUT_USER_CONFIG, git
from patchmesh_workspace.git.mirror import Mirror, init_repository
from patchmesh_workspace.system.integrity import SealedFolders, boot_id
from patchmesh_workspace.system.scratch import Scratch

_NEARBY_FILES = 300
_MAX_TEMPLATES = 2
# Through an overlay or in a copy, only a file's size and modification time stay the same.
_CONFIG = """\
[core]
checkStat = minimal
trustCtime = false
editor = true
[user]
name = patchmesh
email = patchmesh@localhost
[gc]
auto = 0
[advice]
detachedHead = false
"""


class Templates:
    """The cached templates of one mirror."""

    def __init__(self, mirror: Mirror, scratch: Scratch) -> None:
        self._mirror = mirror
        self._scratch = scratch
        self._root = mirror.home / "templates"
        # Its files are not flushed to disk, so a template is not trusted after a restart.
        self._folders = SealedFolders(self._root, ".git/seal", mirror.schedule, scratch, boot_id())

    @asynccontextmanager
    async def near(self, base: str, commit: str) -> AsyncIterator[Path]:
        """Yield a template that is close to `base`, and keep it from being deleted meanwhile.

        The folder's name is its commit. Git can update a checkout's files to `commit`, but not its
        submodules, so the template already has the submodules of `commit`.
        """
        modules = await self._submodules(base)
        if commit != base and (of_commit := await self._submodules(commit)) != modules:
            base, modules = commit, of_commit
        is_shallow = (self._mirror.path / "shallow").exists()
        extras = repr((modules, self._mirror.lacks(base), is_shallow)).encode()
        wanted = self._root / f"with-{hashlib.sha256(extras).hexdigest()[:16]}" / base

        async def make() -> Path:
            return await self._nearby(wanted) or await self._make(wanted, modules)

        async with self._folders.hold(wanted, make) as path:
            yield path

    async def _submodules(self, commit: str) -> list[tuple[str, str]]:
        """Return the path and commit of each submodule that the mirror has, outermost first."""
        modules = []
        for path, inner in (await self._mirror.submodules(commit)).items():
            if self._mirror.has(inner):
                nested = await self._submodules(inner)
                modules += [(path, inner), *((f"{path}/{below}", at) for below, at in nested)]
        return modules

    async def _nearby(self, wanted: Path) -> Path | None:
        if wanted.exists():
            return wanted
        for path in self._newest_first()[:_MAX_TEMPLATES]:
            alike = path.parent == wanted.parent and self._mirror.has(path.name)
            if alike and len(await self._mirror.changed(path.name, wanted.name)) <= _NEARBY_FILES:
                return path
        return None

    async def _make(self, wanted: Path, modules: list[tuple[str, str]]) -> Path:
        await self._mirror.require_sound()  # git would silently copy a damaged LFS object
        for old in self._newest_first()[_MAX_TEMPLATES - 1 :]:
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
        # Avoid a dangling link: tools that walk the tree, such as Node's, fail on one.
        if (self._mirror.path / "shallow").exists():
            (tree / ".git/shallow").symlink_to(self._mirror.path / "shallow")
        (tree / ".git/HEAD").write_text(f"{commit}\n")
        self._mirror.large_files.install_filter(tree / ".git")
        await git(tree, "read-tree", "--reset", "-u", commit, env=WITHOUT_USER_CONFIG)

    def _newest_first(self) -> list[Path]:
        return sorted(self._root.glob("with-*/*"), key=lambda path: -path.stat().st_mtime)
