"""Replacing files atomically, and flushing them to disk so that they survive a power cut."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from patchmesh_workspace.system.descriptors import closing_fd


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` if the block succeeds.

    Readers see the old file or the new one, never a part of either. If `durable`, the same is true
    after a power cut, because the file is flushed before the rename and its folder after it.
    """
    draft = path.with_name(f".patchmesh-{os.urandom(6).hex()}")
    try:
        yield draft
        if durable:
            flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if durable:
        flush(path.parent)


def flush(path: Path | str, *, drive_cache: bool = False) -> None:
    """Call fsync on a file or folder.

    On macOS, fsync leaves the data in the drive's own cache. `drive_cache` flushes that too.
    """
    with closing_fd(os.open(path, os.O_RDONLY)) as descriptor:
        if sys.platform == "darwin" and drive_cache:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fsync(descriptor)
