"""Detecting damage to cached folders, as after a power cut, at a bounded cost."""

import asyncio
import hashlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from patchmesh_workspace.system.descriptors import closing_fd
from patchmesh_workspace.system.locks import locked, try_lock
from patchmesh_workspace.system.scratch import Scratch

_INTERVAL_FACTOR = 100  # so that verifying a cache takes at most about 1% of the time
_MAX_INTERVAL_SECONDS = 600


class Schedule:
    """Decides when each cached folder is due for verification.

    A folder is verified on its first use in a process. The next verification is due after 100 times
    as long as the last one took, and within ten minutes.
    """

    def __init__(self) -> None:
        self._next: dict[Path, float] = {}

    def is_due(self, path: Path) -> bool:
        return time.monotonic() >= self._next.get(path, 0)

    def expire(self, path: Path) -> None:
        """Make the folder's verification due now."""
        self._next.pop(path, None)

    @contextmanager
    def verifying(self, path: Path) -> Iterator[None]:
        """Time a verification, and schedule the next one unless the block raises."""
        started = time.monotonic()
        yield
        now = time.monotonic()
        self._next = {other: due for other, due in self._next.items() if due > now}
        self._next[path] = now + min((now - started) * _INTERVAL_FACTOR, _MAX_INTERVAL_SECONDS)


class SealedFolders:
    """A cache of folders that never change once they are built.

    Each folder contains a seal: a digest of its files' paths, sizes, modes and modification times.
    A folder that no longer matches its seal is discarded and built again.
    """

    def __init__(
        self, root: Path, seal: str, schedule: Schedule, scratch: Scratch, salt: str = ""
    ) -> None:
        """`seal` is the seal's path inside each folder. Changing `salt` invalidates all seals."""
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

    @asynccontextmanager
    async def hold(self, path: Path, make: Callable[[], Awaitable[Path]]) -> AsyncIterator[Path]:
        """Yield an intact folder, marked as just used and locked against removal.

        If `path` is missing or damaged, `make` is called under the cache's exclusive lock. It
        returns the folder to use, which may differ from `path`.
        """
        while True:
            if (lock := try_lock(path, shared=True)) is None:
                async with locked(self._root):
                    path = await make()
                continue
            with closing_fd(lock):
                if await self.is_intact(path):
                    os.utime(path)
                    yield path
                    return
                async with locked(self._root):
                    with suppress(FileNotFoundError):  # another process may have replaced it
                        if os.path.samestat(os.fstat(lock), os.stat(path)):
                            set_aside(path, self._scratch)

    async def is_intact(self, path: Path) -> bool:
        """Return whether a folder matches its seal, or did so recently."""
        if not self._schedule.is_due(path):
            return True
        with suppress(FileNotFoundError), self._schedule.verifying(path):
            if (path / self._seal).read_bytes() == await asyncio.to_thread(self._digest, path):
                return True
        self._schedule.expire(path)
        return False

    def _digest(self, folder: Path) -> bytes:
        rows = [
            # Each checkout updates the modification time of git's index.
            f"{path}\0{info.st_size} {info.st_mode} {path == '.git/index' or info.st_mtime_ns}"
            for path, info in walk(folder)
            if path != self._seal
        ]
        return hashlib.sha256(os.fsencode("\0".join([self._salt, *sorted(rows)]))).digest()


def walk(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the relative path and status of everything but folders. No link is followed."""
    todo = [""]
    while todo:
        prefix = todo.pop()
        with suppress(FileNotFoundError, PermissionError), os.scandir(f"{folder}/{prefix}") as scan:
            for entry in scan:
                if entry.is_dir(follow_symlinks=False):
                    todo.append(f"{prefix}{entry.name}/")
                else:
                    with suppress(FileNotFoundError):
                        yield prefix + entry.name, entry.stat(follow_symlinks=False)


def set_aside(path: Path, scratch: Scratch) -> None:
    """Move a folder to where the next `Scratch.sweep` deletes it.

    It is not deleted now, because a running sandbox may have it mounted.
    """
    with scratch.folder() as folder, suppress(FileNotFoundError):
        path.rename(folder.with_suffix(".damaged"))


def boot_id() -> str:
    """Return an id that changes whenever Linux restarts, or "" on other systems.

    After a restart, a file that was never flushed can have the right size but wrong content.
    """
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    return ""
