"""Locks between the processes of one machine. The kernel frees them when a process dies."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path


def try_lock(path: Path, *, shared: bool = False) -> int | None:
    """A descriptor that holds a lock on a folder until it is closed, or None."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(fd), os.stat(path)):  # not removed in the meantime
            return fd
    except (BlockingIOError, FileNotFoundError):
        pass
    os.close(fd)
    return None


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[int]:
    while True:
        path.mkdir(parents=True, exist_ok=True)
        if (fd := try_lock(path)) is not None:
            break
        await asyncio.sleep(0.01)
    try:
        yield fd
    finally:
        os.close(fd)
