"""Keeping the build output of a run on the base, so that later checkouts compile only what differs.

A later checkout behaves like a working tree in which the cache's commit was built, and which then
moved to another commit: each file that changed since is newer than the output, and no other is.
"""

import asyncio
import os
import re
import shlex
import stat
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from posixpath import dirname, join

import msgspec

from patchmesh_workspace.checkouts.changes import hides_lower
from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.checkouts.layout import KeptOutput, Layout
from patchmesh_workspace.ecosystems.catalog import collect
from patchmesh_workspace.ecosystems.record import BuildCache
from patchmesh_workspace.git.commands import GitError
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.system.files import FileAccessError
from patchmesh_workspace.system.integrity import SealedFolders, boot_id, walk
from patchmesh_workspace.system.locks import locked
from patchmesh_workspace.system.scratch import Scratch

_KEPT_CACHES = 4
_MAX_CHANGED_FILES = 1000  # beyond this a cache starts afresh, which also drops unused output
# Python compares modification times in whole seconds, so after a shorter run it could mistake an
# edited file for the one that it compiled. Such a run has little to save anyway.
_MIN_RUN_NANOSECONDS = 10**9


class _About(msgspec.Struct):
    """The description that is stored with a cache."""

    commit: str
    saved_at: int = 0
    size: int = 0
    # For each folder, whether it stays valid when a file beside or below it is deleted.
    folders: dict[str, bool] = {}
    # When each path last changed. A run need not rebuild everything, so some of the output can
    # come from earlier commits, and must stay older than these paths.
    changed_at: dict[str, int] = {}


class _Missing(Exception):
    """A cache was damaged, or has just been removed."""


class BuildCaches:
    """The build output that one checkout starts with, and may add to.

    Each mirror has its own caches, so a filtered mirror's hold nothing made from hidden files.
    Output is shared only between checkouts with the same `key`.
    """

    def __init__(self, mirror: Mirror, scratch: Scratch, key: str, commit: str, tree: Tree) -> None:
        self._mirror = mirror
        self._scratch = scratch
        self._key = key
        self._commit = commit
        self._tree = tree
        self._root = mirror.home / "builds"
        # Its files are not flushed to disk, so a cache is not trusted after a restart.
        self._folders = SealedFolders(self._root, "seal", mirror.schedule, scratch, boot_id())
        self._path: Path | None = None
        self._about = _About(commit)
        self._changed_at: dict[str, int] = {}
        self._opened_at = time.time_ns()

    @asynccontextmanager
    async def newest(self, base: str) -> AsyncIterator[KeptOutput | None]:
        """Yield the newest cache that suits the commit, if any, locked against deletion."""
        for path in self._newest_first():
            async with self._held(path) as about:
                if about and await self._suits(about, base):
                    self._path, self._about = path, about
                    yield KeptOutput(path, tuple(about.folders), about.size)
                    return
        yield None

    def _newest_first(self) -> list[Path]:
        return sorted(self._root.glob(f"{self._key}-*"), reverse=True)

    @asynccontextmanager
    async def _held(self, path: Path) -> AsyncIterator[_About | None]:
        async def missing() -> Path:
            raise _Missing

        about = None
        async with AsyncExitStack() as stack:
            with suppress(_Missing):
                await stack.enter_async_context(self._folders.hold(path, missing))
                about = msgspec.msgpack.decode((path / "about").read_bytes(), type=_About)
            yield about

    async def _suits(self, about: _About, base: str) -> bool:
        """Return whether the commit can use a cache. If so, note the paths that differ from it."""
        try:
            # Code on another branch, such as a stranger's pull request, could have forged output.
            if about.commit != base:
                await self._mirror.git("merge-base", "--is-ancestor", about.commit, base)
            same = about.commit == self._commit
            changed = [] if same else await self._mirror.changed(about.commit, self._commit)
        except GitError:
            return False
        deleted = [path for path in changed if path not in self._tree]
        for folder, survives_deletions in about.folders.items():
            parent = "" if folder.startswith("~/") else dirname(folder)
            if folder in self._tree or self._tree.has_folder(folder):
                return False
            if parent and not self._tree.has_folder(parent):
                return False
            if not survives_deletions and any(p.startswith(join(parent, "")) for p in deleted):
                return False
        changed_at = about.changed_at | dict.fromkeys(changed, self._opened_at)
        if len(changed_at) > _MAX_CHANGED_FILES or not all(map(str.isprintable, changed)):
            return False
        self._changed_at = changed_at
        return True

    async def set_times(self, checkout: Checkout, template: Path) -> None:
        """Give the files their times relative to the cache, before any command has run."""
        if self._path:
            same = template.name == self._commit
            written = [] if same else await self._mirror.changed(template.name, self._commit)
            old = (template / ".git/HEAD").stat().st_mtime_ns
            unchanged = {path: old for path in written if path in self._tree}
            checkout.set_times(unchanged | self._changed_at)
        self._opened_at = time.time_ns()

    async def save(self, checkout: Checkout, layout: Layout) -> None:
        """End the checkout, and store its build output on top of what is kept for its commit."""
        if time.time_ns() - self._opened_at < _MIN_RUN_NANOSECONDS:
            return
        found = await asyncio.to_thread(self._folders_in, layout)
        if not found:
            return
        # Saving one at a time makes the last `before_saving` command the one that counts.
        async with locked(self._mirror.home / "builds.lock"), AsyncExitStack() as stack:
            for folder, cache in found.items():
                within = shlex.quote("." if folder.startswith("~/") else f"./{dirname(folder)}")
                script = f"cd {within} && {{ {cache.before_saving}\n}}"
                if cache.before_saving and (await checkout.run(script, 60)).exit_code:
                    return
            try:
                await checkout.changes.collect()
            except FileAccessError:
                return
            await checkout.end()
            now = time.time_ns()
            # What was built from a file that the checks rewrote does not belong to the commit.
            rewritten = [path for path in checkout.changes.so_far if path in self._tree]
            if not all(map(str.isprintable, rewritten)):
                return
            changed_at = self._changed_at | dict.fromkeys(rewritten, now)
            # Without overlays, the checkout has a full copy of the cache that it started with.
            below = self._path if layout.isolation.checkouts_are_overlays else None
            about = self._about
            # Another run on this commit, such as that of the linters, may have saved meanwhile.
            for path in [path for path in self._newest_first()[:1] if path != self._path]:
                other = await stack.enter_async_context(self._held(path))
                if other and other.commit == self._commit:
                    below, about = path, other
            for name, at in about.changed_at.items():
                changed_at[name] = max(at, changed_at.get(name, 0))
            folders = about.folders | {name: c.survives_deletions for name, c in found.items()}
            with suppress(OSError):  # such as a full disk: the checks do not depend on a cache
                await self._store(layout, below, _About(self._commit, now, 0, folders, changed_at))

    def _folders_in(self, layout: Layout) -> dict[str, BuildCache]:
        """Return the cache folders that the checkout has written to."""
        found, dependencies = {}, layout.dependencies.folders + layout.dependencies.generated
        for cache in collect(lambda e: e.build_caches):
            for folder in folders_of(cache, self._tree):
                if layout.written_to(folder) and folder not in dependencies:
                    found[folder] = cache
        return found

    async def _store(self, layout: Layout, below: Path | None, about: _About) -> None:
        with self._scratch.folder() as scratch:
            draft = scratch / "cache"

            def fill() -> None:
                (draft / "tree").mkdir(parents=True)
                for folder in about.folders:
                    lower = KeptOutput(below).place(folder) if below else None
                    target = KeptOutput(draft).place(folder)
                    _merge(lower, layout.written_to(folder), target, self._about.saved_at)
                about.size = sum(status.st_size for _, status in walk(draft))
                (draft / "about").write_bytes(msgspec.msgpack.encode(about))

            await asyncio.to_thread(fill)
            if about.size <= layout.limits.disk:
                by_last_use = sorted(self._root.glob("*"), key=lambda p: -p.stat().st_mtime)
                for old in by_last_use[_KEPT_CACHES - 1 :]:
                    self._scratch.discard(old)
                await self._folders.seal(draft, self._root / f"{self._key}-{about.saved_at:020}")


def folders_of(cache: BuildCache, tree: Tree) -> Iterator[str]:
    """Yield the untracked folders in which a commit would have this kind of cache."""
    is_marker = re.compile(f"(?:.*/)?(?:{cache.marker})", re.VERBOSE).fullmatch
    parents = {dirname(path) for path in tree.paths if is_marker(path)}
    in_home = cache.folder.startswith("~/")
    for folder in {cache.folder if in_home else join(parent, cache.folder) for parent in parents}:
        if folder.isprintable() and folder not in tree and not tree.has_folder(folder):
            yield folder


def _merge(lower: Path | None, upper: Path | None, target: Path, since: int) -> None:
    """Link the files of a kept folder, and of an overlay's upper layer above it, into `target`.

    A file in both that was written after `since` was built by two runs. It gets the earlier time,
    so that what either run built from it stays up to date.
    """
    target.mkdir(parents=True)
    kept = {} if upper and hides_lower(str(upper)) else _listing(lower)
    written = _listing(upper)
    for name in kept.keys() | written.keys():
        old, new = kept.get(name), written.get(name)
        entry = new or kept[name]
        if entry.is_dir(follow_symlinks=False):
            _merge(Path(old) if old else None, Path(new) if new else None, target / name, since)
        elif entry.is_symlink() or entry.is_file():  # not a whiteout, which records a deletion
            os.link(entry.path, target / name, follow_symlinks=False)
            if old and new:
                before, after = (e.stat(follow_symlinks=False).st_mtime_ns for e in (old, new))
                if since < before < after:
                    os.utime(target / name, ns=(before, before), follow_symlinks=False)


def _listing(folder: Path | None) -> Mapping[str, os.DirEntry[str]]:
    with suppress(FileNotFoundError, NotADirectoryError):
        if folder and stat.S_ISDIR(folder.lstat().st_mode):
            with os.scandir(folder) as entries:
                return {entry.name: entry for entry in entries}
    return {}
