"""Reading and writing a checkout's files from the host, without ever leaving its folder.

A sandboxed command can replace any path with a symbolic link at any moment. So a path is opened one
component at a time, relative to its parent's descriptor, and the kernel never follows a link.
`Files.resolve` follows links itself, and rejects those that lead outside.
"""

import asyncio
import errno
import os
import shutil
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from patchmesh_domain.errors import PatchmeshError
from patchmesh_domain.task.plans import is_plain_path
from patchmesh_domain.task.project import FileChange
from patchmesh_workspace.system.descriptors import closing_fd

MAX_FILE_BYTES = 50 * 1024 * 1024
_MAX_LINKS = 40
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_NOFOLLOW | os.O_NONBLOCK  # a named pipe must not hang the worker


class FileAccessError(PatchmeshError):
    """A file cannot be read, written or committed. The message is meant for the agent."""


class Files:
    """Access to the files under one folder, safe against symbolic links that lead out of it."""

    def __init__(
        self, folder: Path, seen_as: Path | None = None, within: int | None = None
    ) -> None:
        """`seen_as` is the folder's path inside the sandbox, which absolute paths start with.

        `within` is the descriptor of the folder that `folder` is relative to.
        """
        self._root = os.open(folder, os.O_RDONLY | os.O_DIRECTORY, dir_fd=within)
        self._closing = threading.Lock()
        self._prefix = f"{seen_as or folder}/"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        # A cancelled step's thread may still be running. It must not use the descriptor's number
        # after the kernel has reassigned it.
        with self._closing:
            root, self._root = self._root, -1
        os.close(root)

    def subfolder(self, path: str) -> "Files":
        """Return access to one folder, which must be closed. No link is followed to reach it."""
        with self._parent(f"{path}/.") as (folder, name):
            return Files(Path(name), Path(self._prefix, path), within=folder)

    def resolve(self, path: str) -> str:
        """Return the path relative to the root, with links and `..` resolved. It need not exist."""
        if "\0" in path or len(path) > 4096:
            raise FileAccessError("that is not a valid path")
        resolved: list[str] = []
        todo = self._parts(path, path)
        links = 0
        while todo:
            name = todo.pop()
            if name.lower() == ".git":
                raise FileAccessError(f"{path} is inside .git, which is off limits")
            if name == "..":
                if not resolved:
                    raise FileAccessError(f"{path} is outside the repository")
                resolved.pop()
            elif (target := self._link("/".join([*resolved, name]))) is None:
                resolved.append(name)
            elif (links := links + 1) > _MAX_LINKS:
                raise FileAccessError(f"{path} is a loop of symbolic links")
            else:
                todo += self._parts(target, path)
                resolved = [] if target.startswith("/") else resolved
        return "/".join(resolved) or "."

    def read(self, path: str) -> bytes:
        with self._parent(self.resolve(path)) as (folder, name):
            return _read(folder, name, path)[0]

    def write(self, path: str, content: bytes) -> None:
        """Write a file in place, so that an existing one keeps its mode. Creates its folders."""
        with self._parent(self.resolve(path), create=True) as (folder, name):
            _write(folder, name, content, 0o666)

    def exists(self, path: str) -> bool:
        """Whether anything is at exactly this path. No link is followed."""
        return bool(self._mode(path))

    def is_file(self, path: str) -> bool:
        """Whether a regular file or a link is at exactly this path."""
        return stat.S_IFMT(self._mode(path)) in (stat.S_IFREG, stat.S_IFLNK)

    def entry(self, path: str) -> FileChange:
        """Return what git would see at exactly this path: a file, a link, or nothing ("gone")."""
        key = os.fsencode(path)
        with suppress(FileNotFoundError, NotADirectoryError), self._parent(path) as (folder, name):
            mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
            if stat.S_ISLNK(mode):
                return FileChange(key, "link", os.fsencode(os.readlink(name, dir_fd=folder)))
            if stat.S_ISREG(mode):
                content, mode = _read(folder, name, path)
                return FileChange(key, "executable" if mode & stat.S_IXUSR else "file", content)
        return FileChange(key, "gone")

    async def apply(self, changes: Sequence[FileChange]) -> None:
        """Write and delete files as the changes say. Deletions come first, to free their paths."""
        if changes:
            await asyncio.to_thread(self._apply, sorted(changes, key=lambda c: c.kind != "gone"))

    def _apply(self, changes: Sequence[FileChange]) -> None:
        for change in changes:
            path = os.fsdecode(change.path)
            if not is_plain_path(path):
                raise FileAccessError(f"{path} is not a path inside the repository")
            with suppress(FileNotFoundError, NotADirectoryError), self._parent(path) as (at, name):
                if not stat.S_ISDIR(os.stat(name, dir_fd=at, follow_symlinks=False).st_mode):
                    os.unlink(name, dir_fd=at)
                elif change.kind != "gone":
                    shutil.rmtree(name, dir_fd=at)
            if change.kind != "gone":
                with self._parent(path, create=True) as (at, name):
                    if change.kind == "link":
                        os.symlink(change.content, name, dir_fd=at)
                    else:
                        _write(at, name, change.content, 0o666 if change.kind == "file" else 0o777)

    def _parts(self, path: str, asked: str) -> list[str]:
        """Return the path's components in reverse order. `asked` is the path to name in errors."""
        if path.startswith("/"):
            if not f"{path}/".startswith(self._prefix):
                raise FileAccessError(
                    f"{asked} is outside the repository; use a path from its root"
                )
            path = path[len(self._prefix) :]
        return [part for part in reversed(path.split("/")) if part not in ("", ".")]

    def _mode(self, path: str) -> int:
        with suppress(OSError), self._parent(path) as (folder, name):
            return os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
        return 0

    def _link(self, path: str) -> str | None:
        with suppress(OSError), self._parent(path) as (folder, name):
            return os.readlink(name, dir_fd=folder)
        return None

    @contextmanager
    def _parent(self, path: str, create: bool = False) -> Iterator[tuple[int, str]]:
        """Yield a descriptor of the path's folder and the path's last name, following no link."""
        *folders, last = path.split("/")
        with self._closing:
            fd = os.dup(self._root)
        try:
            for name in folders:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=fd)
                try:
                    inner = os.open(name, _FOLDER, dir_fd=fd)
                except OSError as error:
                    if error.errno == errno.ELOOP:
                        raise NotADirectoryError(errno.ENOTDIR, "Not a directory") from None
                    raise
                os.close(fd)
                fd = inner
            yield fd, last
        finally:
            os.close(fd)


def _read(folder: int, name: str, path: str) -> tuple[bytes, int]:
    with closing_fd(os.open(name, os.O_RDONLY | _FILE, dir_fd=folder)) as fd:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise FileAccessError(f"{path} is {kind}")
        if status.st_size > MAX_FILE_BYTES:
            raise FileAccessError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MB")
        with open(fd, "rb", closefd=False) as file:
            return file.read(status.st_size), status.st_mode


def _write(folder: int, name: str, content: bytes, mode: int) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | _FILE
    with open(os.open(name, flags, mode, dir_fd=folder), "wb") as file:
        file.write(content)
