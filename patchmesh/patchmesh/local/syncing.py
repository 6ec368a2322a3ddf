"""Flushing the files of a NATS store to the disk, from outside the server."""

import asyncio
import fcntl
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CONSUMERS = "obs"  # the folder, in each stream's, that holds the state of its consumers
_CLOCK_TICK_NS = 20_000_000  # two writes that are this close can leave the same modification time

Version = tuple[int, int, int]  # inode, size and modification time


class StoreSyncer:
    """Calls fsync on the files and folders of a store that have changed since the last time."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._synced: dict[str, Version] = {}
        self._lock = asyncio.Lock()
        self._started = self._finished = 0

    async def sync(self) -> None:
        """Return once all earlier writes are on the disk. Concurrent callers share one pass."""
        needed = self._started + 1
        async with self._lock:
            if self._finished < needed:
                self._started += 1
                await self._sync_changes()
                self._finished = self._started

    async def _sync_changes(self) -> None:
        settled = time.time_ns() - _CLOCK_TICK_NS
        found = await asyncio.to_thread(lambda: dict(_versions(str(self._store))))
        changed = [path for path, version in found.items() if self._synced.get(path) != version]
        if not self._finished:
            await asyncio.to_thread(self._sync_parents)
        # In parallel, so that the file system commits its journal once for all of them.
        await asyncio.gather(*(asyncio.to_thread(_fsync, path) for path in changed))
        self._synced = {path: version for path, version in found.items() if version[2] < settled}

    def _sync_parents(self) -> None:
        """They may be as new as the store. One that cannot be opened is not ours, and so is old."""
        for parent in self._store.parents:
            with suppress(OSError):
                _fsync(str(parent))


def _versions(path: str) -> Iterator[tuple[str, Version]]:
    """Of `path` and all below it, except consumers: those are discarded when a mesh starts."""
    with suppress(FileNotFoundError, NotADirectoryError):
        status = os.stat(path)
        yield path, (status.st_ino, status.st_size, status.st_mtime_ns)
        for name in os.listdir(path):
            if name != CONSUMERS:
                yield from _versions(f"{path}/{name}")


def _fsync(path: str) -> None:
    with suppress(FileNotFoundError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if sys.platform == "darwin":  # its fsync leaves the data in the drive's cache
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            else:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)
