"""A worker's own copy of a repository's objects. No agent can write to it."""

import asyncio
import fcntl
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from weakref import WeakSet

import msgspec

from patchmesh_domain.task.project import Commit, FileChange, FileStat
from patchmesh_domain.text import printable
from patchmesh_workspace.git import lfs, submodules
from patchmesh_workspace.git.attributes import AttributeReader, Attributes
from patchmesh_workspace.git.commands import (
    WITHOUT_USER_CONFIG,
    GitError,
    git,
    line,
    listed,
    names,
    signed_by,
)
from patchmesh_workspace.git.commit_filter import why_git_refuses
from patchmesh_workspace.git.mirror_check import is_sound
from patchmesh_workspace.git.repository import Source, open_source
from patchmesh_workspace.git.scratch_index import ScratchIndex
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.system.durable_files import replacing
from patchmesh_workspace.system.files import FileAccessError
from patchmesh_workspace.system.integrity import Schedule, set_aside
from patchmesh_workspace.system.locks import locked
from patchmesh_workspace.system.scratch import Scratch

log = logging.getLogger("patchmesh.workspace")

HISTORY_DEPTH = 100
_WHOLE_HISTORY = 2**31 - 1
_KEPT_TREES = 8
_KEPT_SUBMODULE_LISTS = 2000


class MirrorEmptied(GitError):
    """The mirror was found damaged in the middle of some work, which can be tried again."""


class _Parcel(msgspec.Struct):
    """A pack, with the contents that its LFS pointers stand for."""

    pack: bytes
    large_files: list[bytes]
    format: int = 1


class Mirror:
    def __init__(self, repo: str, home: Path, scratch: Scratch) -> None:
        self.repo = repo
        self.home = home
        self.path = home / "mirror.git"
        self.large_files = lfs.LargeFiles.of(self.path)
        self.own = {**WITHOUT_USER_CONFIG, "GIT_DIR": str(self.path), "GIT_LITERAL_PATHSPECS": "1"}
        self.schedule = Schedule()  # for it, and for the templates and installs made from it
        self.views: WeakSet[Mirror] = WeakSet()
        self._scratch = scratch
        self._attributes = AttributeReader(self.git, scratch)
        self._trees: dict[str, Tree] = {}
        self._submodules: dict[str, dict[str, str]] = {}

    async def git(self, *args: str, input: bytes = b"", **env: str) -> bytes:
        return await git(
            env.get("GIT_WORK_TREE", self.path), *args, input=input, env=self.own | env
        )

    @property
    def generation(self) -> tuple[int, int] | None:
        """Changes when any process rebuilds the mirror."""
        with suppress(FileNotFoundError):
            about = (self.path / "HEAD").stat()
            return about.st_ino, about.st_mtime_ns
        return None

    async def verify(self, *, thorough: bool = False) -> bool:
        """Check the mirror if that is due, and empty it if it is damaged. Returns False if so.

        Its commits are then fetched again as they are asked for, from the repository or the mesh.
        """
        if not (thorough or self.schedule.is_due(self.path)) or not (self.path / "have").exists():
            return True
        with self.schedule.verifying(self.path):
            if await is_sound(self.path, self.own, thorough=thorough):
                return True
        self.schedule.expire(self.path)
        async with locked(self.home):  # a fetch or a pruning may have been under way
            if not self.path.exists():
                return False  # another step has just emptied it
            if await is_sound(self.path, self.own, thorough=True):
                return True
            log.warning("%s is damaged, and will be rebuilt", self.path)
            set_aside(self.path, self._scratch)
        return False

    async def require_sound(self) -> None:
        """Verify it now. Raises if that empties it."""
        self.schedule.expire(self.path)
        if not await self.verify():
            raise MirrorEmptied(
                "the cached copy of the repository was damaged; it is fetched again"
            )

    async def of(self, commit: str) -> str:
        """The commit under the name that it has here."""
        return commit

    async def fetch(self, commit: str, secrets: Mapping[str, str] | None = None) -> None:
        """Fetched, never cloned: a local clone would share its files with the user's."""
        if not self.has(commit):
            self.schedule.expire(self.path)  # damage would spoil the fetch
        await self.verify()
        if not self.has(commit):
            async with self._fetching(commit) as lock:
                if not self.has(commit):
                    await self._gather(self._source(secrets or {}), commit, HISTORY_DEPTH, lock)

    async def complete(self, commit: str, secrets: Mapping[str, str]) -> list[str]:
        """Try again for what a fetched commit lacks. Returns what it still lacks."""
        if self.lacks(commit):
            async with self._fetching(commit) as lock:
                await self._gather(self._source(secrets), commit, HISTORY_DEPTH, lock)
        return self.lacks(commit)

    def has(self, commit: str) -> bool:
        """Asking counts as a use, which keeps the commit from being pruned."""
        try:
            os.utime(self._mark(commit))
        except FileNotFoundError:
            return False
        return True

    def lacks(self, commit: str) -> list[str]:
        """The submodules and LFS contents of a commit that could not be had."""
        return names(self._mark(commit).read_bytes()) if self.has(commit) else []

    async def merge_base(self, one: str, other: str, secrets: Mapping[str, str]) -> str | None:
        for commit in (one, other):
            await self.fetch(commit, secrets)
        with suppress(GitError):
            return line(await self.git("merge-base", one, other))
        async with self._fetching(one) as lock:
            for commit in (one, other):
                await self._source(secrets).fetch_into(self.path, commit, _WHOLE_HISTORY, lock)
        with suppress(GitError):
            return line(await self.git("merge-base", one, other))
        return None

    @asynccontextmanager
    async def _fetching(self, commit: str) -> AsyncIterator[int]:
        async with locked(self.home) as lock:
            if not (self.path / "have").exists():
                set_aside(self.path, self._scratch)  # if one was begun
                await init_repository(self.path, commit, "--bare")
                (self.path / "have").mkdir()
            for stale in (self.path / "shallow.lock", *self.path.glob("refs/bases/*.lock")):
                stale.unlink(missing_ok=True)
            try:
                yield lock
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # a credential cache that git started has it too

    async def _gather(self, source: Source, commit: str, depth: int, lock: int) -> None:
        """Fetch a commit, with its submodules and LFS contents as far as they can be had."""
        if not self.has(commit):
            await source.fetch_into(self.path, commit, depth, lock)
        tree = await self.tree(commit)
        lacking = []
        for path, name, url in await submodules.declared(self.git, commit, tree):
            inner = tree.submodules[path]
            # Nothing would fetch it again for a commit that is here, so it is never pruned.
            (self.path / "submodules").mkdir(exist_ok=True)
            (self.path / "submodules" / inner).touch()
            if not self.has(inner) or self.lacks(inner):
                with suppress(GitError):
                    if clone := await source.submodule(path, name, url):
                        await self._gather(clone, inner, 1, lock)
            lacking += self.lacks(inner) if self.has(inner) else [f"submodule {path}"]
        if await self._uses_lfs(commit, tree):
            pointed = await lfs.pointed_at(self.git, f"{commit}^{{tree}}")
            if wanted := self.large_files.without(pointed):
                with suppress(GitError):
                    await source.fetch_large_files(self.path, commit, wanted)
            lacking += [f"LFS object {oid}" for oid in self.large_files.without(pointed)]
        if lacking:  # durably, since an empty mark says that nothing is lacking
            with replacing(self._mark(commit)) as draft:
                draft.write_bytes(listed(lacking))
        else:
            self._mark(commit).write_bytes(b"")

    async def _uses_lfs(self, commit: str, tree: Tree) -> bool:
        for path in [path for path in tree.paths if path.endswith(".gitattributes")]:
            if b"filter=lfs" in (await self.read(commit, path) or b""):
                return True
        return False

    async def obtain(
        self,
        commit: Commit,
        download: Callable[[str], Awaitable[bytes]],
        secrets: Mapping[str, str],
    ) -> None:
        """A commit with no pack is a person's own, which the repository has."""
        await (self.unpack(commit, download) if commit.pack else self.fetch(commit.sha, secrets))

    async def unpack(self, commit: Commit, download: Callable[[str], Awaitable[bytes]]) -> None:
        if not self.has(commit.sha):
            pack = await download(commit.pack)
            if not pack.startswith(b"PACK"):
                parcel = msgspec.msgpack.decode(pack, type=_Parcel)
                pack = parcel.pack
                for content in parcel.large_files:
                    await asyncio.to_thread(self.large_files.add, content)
            await self.git("unpack-objects", "-q", input=pack)
            self._mark(commit.sha).touch()

    async def pack(self, base: str, commit: str) -> bytes:
        """What another mirror that has `base` needs to `unpack` the commit."""
        pack = await self.objects(base, commit)
        if not (added := await self.large_files_added(base, commit)):
            return pack
        contents = [await asyncio.to_thread(self.large_files.path(oid).read_bytes) for oid in added]
        return msgspec.msgpack.encode(_Parcel(pack, contents))

    async def objects(self, base: str, commit: str) -> bytes:
        wanted = f"{commit}\n^{base}\n".encode()
        return await self.git("pack-objects", "-q", "--revs", "--stdout", input=wanted)

    async def large_files_added(self, base: str, commit: str) -> list[str]:
        if not self.large_files.folder.exists():
            return []
        pointed = await lfs.pointed_at(self.git, commit, f"^{base}")
        return [oid for oid in pointed if self.large_files.path(oid).exists()]

    async def tree(self, commit: str) -> Tree:
        if (tree := self._trees.pop(commit, None)) is None:
            tree = Tree(await self.git("ls-tree", "-r", "-z", commit))
        self._trees[commit] = tree
        if len(self._trees) > _KEPT_TREES:
            del self._trees[next(iter(self._trees))]
        return tree

    async def submodules(self, commit: str) -> dict[str, str]:
        """Kept apart from the trees, which a project's many submodules would crowd out."""
        if (found := self._submodules.get(commit)) is None:
            found = self._submodules[commit] = (await self.tree(commit)).submodules
            if len(self._submodules) > _KEPT_SUBMODULE_LISTS:
                del self._submodules[next(iter(self._submodules))]
        return found

    async def read(self, commit: str, path: str) -> bytes | None:
        """A file of a commit. Symbolic links are followed, but only inside that commit."""
        if "\n" in path or "\0" in path or path.startswith(("./", "../")):
            return None
        asked = os.fsencode(f"{commit}:{path}\n")
        answer = await self.look_up(commit, "--batch", asked)
        header, _, body = answer.partition(b"\n")
        return body[:-1] if header.split()[1:2] == [b"blob"] and b":" not in header else None

    async def look_up(self, commit: str, mode: str, asked: bytes) -> bytes:
        """`git cat-file` for paths of a commit. Raises if the commit itself is missing."""
        if not self.has(commit):
            await self.git("cat-file", "-e", commit)
        return await self.git("cat-file", mode, "--follow-symlinks", input=asked)

    async def attributes(self, start: str, changes: Sequence[FileChange], path: str) -> Attributes:
        """A path's attributes, in `start` with the changes made."""
        return await self._attributes.of(await self.tree(start), changes, path)

    async def refusals(self, start: str, changes: Sequence[FileChange]) -> dict[str, str]:
        """The paths for which `write_tree` would refuse these changes, with the reasons."""
        changes = [change for change in changes if not change.left_out]
        refused = await self._attributes.refusals(await self.tree(start), changes)
        for change in changes:
            path = os.fsdecode(change.path)
            if change.kind != "gone" and (reason := why_git_refuses(path, change.kind == "link")):
                refused[path] = reason
        return refused

    async def write_tree(self, start: str, changes: Sequence[FileChange]) -> str:
        """The tree of `start` with the changes made. Their contents are as a checkout has them.

        Raises `FileAccessError` if a change cannot be stored as the git attributes require.

        Git sees only plain copies of the changed files. In a checkout it would also obey the
        hooks, filters and nested repositories that an agent had put there.
        """
        for path, reason in (await self.refusals(start, changes)).items():
            raise FileAccessError(f"{printable(path)} cannot be committed: {reason}")
        changes = [change for change in changes if not change.left_out]
        written = [change for change in changes if change.kind != "gone"]
        deleted = [change for change in changes if change.kind == "gone"]
        async with self.scratch_index(start) as index:

            async def run_on(files: Sequence[FileChange], *args: str) -> bytes:
                paths = b"".join(change.path + b"\0" for change in files)
                return await index.git(*args, "-z", "--stdin", input=paths) if paths else b""

            await run_on(deleted, "update-index", "--force-remove")
            await index.write_files(written)
            filters = names(await run_on(written, "check-attr", "filter"))[2::3]
            large = [c for c, name in zip(written, filters, strict=True) if name == "lfs"]
            pointers = [await asyncio.to_thread(self.large_files.clean, c) for c in large]
            await index.write_files(pointers)
            await run_on(written, "update-index", "--add", "--replace")
            return await index.write_tree()

    async def mix(self, commit: str, other: str, paths: Sequence[str]) -> str:
        """The tree of `commit`, with these paths as `other` has them."""
        wanted = set(paths)
        fields = names(await self.git("diff-tree", "-r", "-z", commit, other))
        rows = zip(map(str.split, fields[::2]), fields[1::2], strict=True)
        entries = "".join(f"{row[1]} {row[3]}\t{path}\0" for row, path in rows if path in wanted)
        update = ("update-index", "--replace", "-z", "--index-info")
        return await self.build_tree(commit, *update, input=os.fsencode(entries))

    async def build_tree(self, start: str | None, *command: str, input: bytes) -> str:
        """Return the tree that results from running one git command on an index of `start`."""
        async with self.scratch_index(start) as index:
            await index.git(*command, input=input)
            return await index.write_tree()

    @asynccontextmanager
    async def scratch_index(self, start: str | None) -> AsyncIterator[ScratchIndex]:
        """Yield a temporary index that holds the commit or tree `start`, or nothing if None."""
        with self._scratch.folder() as folder:
            index = ScratchIndex(self.git, folder)
            if start is not None:
                await index.git("read-tree", start)
            yield index

    async def tree_id(self, commit: str) -> str:
        return line(await self.git("rev-parse", f"{commit}^{{tree}}"))

    async def commit(
        self, tree: str, parent: str, message: str, author: tuple[str, str], at: float
    ) -> str:
        """The same arguments give the same commit, on any worker."""
        env = signed_by(author, at)
        commit = line(
            await self.git("commit-tree", tree, "-p", parent, input=message.encode(), **env)
        )
        self._mark(commit).touch()
        return commit

    async def diff(self, old: str, new: str, *flags: str) -> bytes:
        return await self.git("diff-tree", "-r", "-p", "-M", *flags, old, new)

    async def changed(self, old: str, new: str) -> list[str]:
        return names(await self.git("diff-tree", "-r", "-z", "--name-only", old, new))

    async def stat(self, old: str, new: str) -> tuple[FileStat, ...]:
        listing = await self.git("diff-tree", "-r", "-z", "--numstat", old, new)
        rows = (row.split("\t", 2) for row in listing.decode(errors="replace").split("\0")[:-1])
        return tuple(
            FileStat(path, None, None) if added == "-" else FileStat(path, int(added), int(removed))
            for added, removed, path in rows
        )

    def _source(self, secrets: Mapping[str, str]) -> Source:
        return open_source(self.repo, secrets)

    def _mark(self, commit: str) -> Path:
        return self.path / "have" / commit


async def init_repository(path: Path, like_commit: str, *flags: str) -> None:
    hashes = "sha1" if len(like_commit) == 40 else "sha256"
    args = ("init", "-q", "--template=", f"--object-format={hashes}", *flags, str(path))
    await git(path.parent, *args, env=WITHOUT_USER_CONFIG)
