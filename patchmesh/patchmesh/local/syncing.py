"""Flushing a NATS store's files to disk from outside the server, which rarely does so itself."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from patchmesh_workspace.system.durable_files import flush

CONSUMERS = "obs"  # the folder, in each stream's, that holds the state of its consumers
_CLOCK_TICK_NS = 20_000_000  # two writes that are this close can leave the same modification time

Version = tuple[int, int, int]  # inode, size and modification time


class StoreSyncer:
    """Calls fsync on those files and folders of a store that have changed since its last pass."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._synced: dict[str, Version] = {}
        self._lock = asyncio.Lock()
        self._started = self._finished = 0

    async def sync(self) -> None:
        """Return once all earlier writes are on disk. Concurrent callers share one pass.

        A pass that is already running may have missed the caller's write, so the caller needs one
        that starts after this call.
        """
        needed = self._started + 1
        async with self._lock:
            if self._finished < needed:
                self._started += 1
                await self._sync_changes()
                self._finished = self._started

    async def _sync_changes(self) -> None:
        settled = time.time_ns() - _CLOCK_TICK_NS
        versions = await asyncio.to_thread(lambda: dict(_versions(str(self._store))))
        changed = [path for path, version in versions.items() if self._synced.get(path) != version]
        if not self._finished:
            await asyncio.to_thread(self._sync_parents)
        # In parallel, so that the file system commits its journal once for all of them.
        await asyncio.gather(*(asyncio.to_thread(_fsync, path) for path in changed))
        # A very recent file can change again with the same time, so the next pass flushes it too.
        self._synced = {path: version for path, version in versions.items() if version[2] < settled}

    def _sync_parents(self) -> None:
        """Flush the store's parent folders, which may be new. One that is unreadable is not."""
        for parent in self._store.parents:
            with suppress(OSError):
                _fsync(str(parent))


def _versions(path: str) -> Iterator[tuple[str, Version]]:
    """Yield the version of `path` and of everything below it.

    Consumers are skipped, because they are discarded whenever a mesh starts.
    """
    with suppress(FileNotFoundError, NotADirectoryError):
        status = os.stat(path)
        yield path, (status.st_ino, status.st_size, status.st_mtime_ns)
        for name in os.listdir(path):
            if name != CONSUMERS:
                yield from _versions(f"{path}/{name}")


def _fsync(path: str) -> None:
    with suppress(FileNotFoundError):
        flush(path, drive_cache=True)
