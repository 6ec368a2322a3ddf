"""Git LFS support. A commit stores small pointer files, and a checkout has the real contents."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_domain.task.project import FileChange
from patchmesh_workspace.git.commands import GitError, GitRunner
from patchmesh_workspace.system.durable_files import replacing

_HEADER = b"version https://git-lfs.github.com/spec/v1\n"
_POINTER = re.escape(_HEADER) + rb"(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize \d+\n"
_FILTER = """\
[filter "lfs"]
smudge = sh .git/lfs_filter.sh smudge
clean = sh .git/lfs_filter.sh clean
"""


class LargeFiles:
    """A store of LFS contents, named by SHA-256 and laid out as git-lfs does it."""

    def __init__(self, storage: Path) -> None:
        self.folder = storage / "objects"

    @classmethod
    def of(cls, mirror: Path) -> "LargeFiles":
        """Return the store of the mirror at this path."""
        return cls(mirror / "lfs")

    def path(self, oid: str) -> Path:
        return self.folder / oid[:2] / oid[2:4] / oid

    def without(self, oids: Iterable[str]) -> list[str]:
        """Return the object ids that this store does not have."""
        return [oid for oid in oids if not self.path(oid).exists()]

    def add(self, content: bytes) -> str:
        """Store the content, and return its object id."""
        oid = hashlib.sha256(content).hexdigest()
        self._put(oid, len(content), lambda draft: draft.write_bytes(content))
        return oid

    def copy(self, source: "LargeFiles", oids: Iterable[str]) -> None:
        """Copy those objects that `source` has. If one is damaged, raise after copying the rest."""
        damaged = []
        for path in filter(Path.is_file, map(source.path, oids)):
            if is_intact(path):
                self._put(path.name, path.stat().st_size, partial(shutil.copyfile, path))
            else:
                damaged.append(path)
        if damaged:
            raise GitError(f"the LFS object {damaged[0]} is damaged")

    def clean(self, change: FileChange) -> FileChange:
        """Store a file's content and return the change with a pointer, like the clean filter."""
        content = change.content
        if change.kind == "link" or not content or is_pointer(content):
            return change
        if re.match(_POINTER, content):
            raise EnvironmentProblem(
                f"the LFS pointer {os.fsdecode(change.path)} was edited as if it were the content; "
                "run `git lfs pull`, and tell the coder with `reply` to restore the file"
            )
        fields = f"oid sha256:{self.add(content)}\nsize {len(content)}\n"
        return replace(change, content=_HEADER + fields.encode())

    def install_filter(self, git_folder: Path) -> None:
        """Configure a repository to read LFS contents from this store, through lfs_filter.sh.

        git-lfs itself cannot be used, because it needs write access to the store.
        """
        shutil.copyfile(Path(__file__).with_name("lfs_filter.sh"), git_folder / "lfs_filter.sh")
        self.folder.mkdir(parents=True, exist_ok=True)
        (git_folder / "lfs_objects").symlink_to(self.folder)
        with (git_folder / "config").open("a") as config:
            config.write(_FILTER)

    def _put(self, oid: str, size: int, write: Callable[[Path], object]) -> None:
        """Write an object durably, since the store may be in the user's own repository."""
        if not (path := self.path(oid)).exists() or path.stat().st_size != size:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft:
                write(draft)


def is_intact(path: Path) -> bool:
    """Whether a stored file's SHA-256 matches its name."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == path.name


def is_pointer(content: bytes) -> bool:
    return bool(re.fullmatch(_POINTER, content))


async def pointed_at(git: GitRunner, *revisions: str) -> list[str]:
    """Return the LFS object ids of all pointer files that are reachable from the revisions."""
    small = ("--objects", "--no-object-names", "--filter=blob:limit=1k")
    objects = await git("cat-file", "--batch", input=await git("rev-list", *small, *revisions))
    return sorted({oid.decode() for oid in re.findall(rb" blob \d+\n" + _POINTER, objects)})
