"""Noticing that a cached folder is damaged, as after a power cut, at a bounded cost."""

import asyncio
import hashlib
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from patchmesh_workspace.system.locks import locked, try_lock
from patchmesh_workspace.system.scratch import Scratch

_REST_FACTOR = 100  # so at most about 1% of the time goes on verifying a cache
_LONGEST_REST_SECONDS = 600


class Schedule:
    """When each cache is verified: at a process's first use, and then as often as is cheap."""

    def __init__(self) -> None:
        self._next: dict[Path, float] = {}

    def is_due(self, path: Path) -> bool:
        return time.monotonic() >= self._next.get(path, 0)

    def expire(self, path: Path) -> None:
        self._next.pop(path, None)

    @contextmanager
    def verifying(self, path: Path) -> Iterator[None]:
        started = time.monotonic()
        yield
        now = time.monotonic()
        self._next = {other: due for other, due in self._next.items() if due > now}
        self._next[path] = now + min((now - started) * _REST_FACTOR, _LONGEST_REST_SECONDS)


class SealedFolders:
    """Cached folders that never change once made. A seal is a digest of their sizes and times."""

    def __init__(
        self, root: Path, seal: str, schedule: Schedule, scratch: Scratch, salt: str = ""
    ) -> None:
        """`seal` is a file's path in each folder. A seal made with another `salt` is broken."""
        self._root = root
        self._seal = seal
        self._schedule = schedule
        self._scratch = scratch
        self._salt = salt

    async def seal(self, folder: Path, destination: Path) -> None:
        """Seal a finished folder, and move it into place."""
        with self._schedule.verifying(destination):
            (folder / self._seal).write_bytes(await asyncio.to_thread(self._digest, folder))
        destination.parent.mkdir(exist_ok=True)
        folder.rename(destination)

    async def hold(self, path: Path, make: Callable[[], Awaitable[Path]]) -> tuple[Path, int]:
        """An intact folder, and a descriptor that keeps it in place until it is closed.

        If `path` is missing or damaged, `make` runs under a lock and names the folder to use.
        """
        while True:
            if (hold := try_lock(path, shared=True)) is None:
                async with locked(self._root):
                    path = await make()
                continue
            try:
                if await self._is_intact(path):
                    return path, os.dup(hold)
                async with locked(self._root):
                    with suppress(FileNotFoundError):  # another process may have replaced it
                        if os.path.samestat(os.fstat(hold), os.stat(path)):
                            set_aside(path, self._scratch)
            finally:
                os.close(hold)

    async def _is_intact(self, path: Path) -> bool:
        if self._schedule.is_due(path):
            with suppress(_Broken, FileNotFoundError), self._schedule.verifying(path):
                if (path / self._seal).read_bytes() != await asyncio.to_thread(self._digest, path):
                    raise _Broken
                return True
            return False
        return True

    def _digest(self, folder: Path) -> bytes:
        rows = [
            # Each checkout renews the time of git's index.
            f"{path}\0{about.st_size} {about.st_mode} {path == '.git/index' or about.st_mtime_ns}"
            for path, about in walk(folder)
            if path != self._seal
        ]
        return hashlib.sha256(os.fsencode("\0".join([self._salt, *sorted(rows)]))).digest()


class _Broken(Exception):
    pass


def walk(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Everything but folders, by its path from `folder`. No link is followed."""
    todo = [""]
    while todo:
        prefix = todo.pop()
        with (
            suppress(FileNotFoundError, PermissionError),
            os.scandir(f"{folder}/{prefix}") as found,
        ):
            for entry in found:
                if entry.is_dir(follow_symlinks=False):
                    todo.append(f"{prefix}{entry.name}/")
                    continue
                try:
                    about = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                yield prefix + entry.name, about


def set_aside(path: Path, scratch: Scratch) -> None:
    """Move a folder to where the next sweep deletes it. A running sandbox may have it mounted."""
    with scratch.folder() as folder, suppress(FileNotFoundError):
        path.rename(folder.with_suffix(".damaged"))


def boot_id() -> str:
    """Changes when Linux restarts, after which a file can have its size and not its content."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    return ""
