"""Short-lived folders. They are deleted in the background, and after a crash by the next user."""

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
    def __init__(self, root: Path) -> None:
        self._root = root
        self._rubbish: list[tuple[Path, int]] = []
        self._remover: asyncio.Task[None] | None = None

    @contextmanager
    def folder(self) -> Iterator[Path]:
        lock = None
        while lock is None:  # another process's sweep can get there first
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
        for path in list(self._root.glob("*")):
            self.discard(path)

    async def close(self) -> None:
        if self._remover:
            await self._remover

    def _remove(self, path: Path, lock: int) -> None:
        self._rubbish.append((path, lock))
        if self._remover is None or self._remover.done():
            self._remover = asyncio.create_task(self._empty())

    async def _empty(self) -> None:
        while self._rubbish:
            batch, self._rubbish = self._rubbish, []
            try:
                await call("sh", "-c", _REMOVE, "sh", *(path for path, _ in batch))
            finally:
                for _, lock in batch:
                    os.close(lock)
