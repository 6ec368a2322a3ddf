"""Temporary folders that are deleted in the background."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from patchmesh_workspace.system.locks import try_lock
from patchmesh_workspace.system.processes import call

# A command can leave folders that not even their owner may enter.
_REMOVE = 'rm -rf -- "$@" 2>/dev/null || { chmod -R u+rwX -- "$@"; rm -rf -- "$@"; } 2>/dev/null'


class Scratch:
    """Creates temporary folders under one root, which several processes may share.

    A folder is locked from its creation until it has been deleted. So an unlocked one was left by a
    crash, and any process may delete it with `sweep`.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._pending: list[tuple[Path, int]] = []
        self._remover: asyncio.Task[None] | None = None

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Yield a new, empty folder, and start deleting it when the block ends."""
        lock = None
        while lock is None:  # another process's sweep can take the folder before it is locked
            path = self._root / os.urandom(6).hex()
            path.mkdir(parents=True)
            lock = try_lock(path)
        try:
            yield path
        finally:
            self._remove(path, lock)

    def discard(self, path: Path) -> None:
        """Delete a folder, unless some process has it locked."""
        if (lock := try_lock(path)) is not None:
            self._root.mkdir(parents=True, exist_ok=True)
            self._remove(path.rename(self._root / os.urandom(6).hex()), lock)

    def sweep(self) -> None:
        """Delete every folder under the root that no process has locked."""
        for path in list(self._root.glob("*")):
            self.discard(path)

    async def close(self) -> None:
        """Wait for the pending deletions."""
        if self._remover:
            await self._remover

    def _remove(self, path: Path, lock: int) -> None:
        self._pending.append((path, lock))
        if self._remover is None or self._remover.done():
            self._remover = asyncio.create_task(self._delete_pending())

    async def _delete_pending(self) -> None:
        while self._pending:
            batch, self._pending = self._pending, []
            try:
                await call("sh", "-c", _REMOVE, "sh", *(path for path, _ in batch))
            finally:
                for _, lock in batch:
                    os.close(lock)
