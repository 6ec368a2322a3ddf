"""Folder locks (flock) between processes of one machine. A process's death releases its locks."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from patchmesh_workspace.system.descriptors import closing_fd


def try_lock(path: Path, *, shared: bool = False) -> int | None:
    """Lock a folder without waiting, and return a descriptor that holds the lock until closed.

    Returns None if the folder does not exist, or if someone else holds a conflicting lock.
    """
    try:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return None
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(fd), os.stat(path)):  # not removed in the meantime
            return fd
    os.close(fd)
    return None


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[int]:
    """Create the folder if needed, wait for an exclusive lock on it, and yield the descriptor."""
    while True:
        path.mkdir(parents=True, exist_ok=True)
        if (fd := try_lock(path)) is not None:
            break
        await asyncio.sleep(0.01)
    with closing_fd(fd):
        yield fd
