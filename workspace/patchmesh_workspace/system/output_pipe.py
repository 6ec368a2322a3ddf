"""Collecting a command's output through a named pipe, up to a size limit."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

_CHUNK = 64 * 1024


class OutputPipe:
    """A named pipe that the event loop reads into a buffer.

    If more than `limit` bytes arrive between two calls of `take`, the pipe sets `flooded`, calls
    `on_flood` and closes.
    """

    def __init__(self, path: Path, limit: int, on_flood: Callable[[], None] = lambda: None) -> None:
        os.mkfifo(path, 0o600)
        self._reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        # Holding the write end open prevents an end-of-file between two writers.
        self._writer: int | None = os.open(path, os.O_WRONLY)
        self._limit = limit
        self._on_flood = on_flood
        self._chunks: list[bytes] = []
        self._size = 0
        self.flooded = False
        self.closed = False
        asyncio.get_running_loop().add_reader(self._reader, self._read)

    def take(self) -> bytes:
        """Return what has been written since the last call."""
        for _ in range(20):  # drains a full pipe, but ends even if a child keeps writing
            if self.closed or not self._read():
                break
        data, self._chunks, self._size = b"".join(self._chunks), [], 0
        return data

    def abandon(self) -> None:
        """Discard all further output, but keep reading so that a background server can log."""
        if self._writer is not None:
            os.close(self._writer)
            self._writer = None

    def close(self) -> None:
        self.abandon()
        if not self.closed:
            self.closed = True
            asyncio.get_running_loop().remove_reader(self._reader)
            os.close(self._reader)

    def _read(self) -> bool:
        """Read one chunk, and return whether there may be more to read now."""
        try:
            chunk = os.read(self._reader, _CHUNK)
        except BlockingIOError:
            return False
        self._size += len(chunk)
        if self._writer is not None:
            self._chunks.append(chunk)
            if self._size > self._limit:
                self.flooded = True
                self._on_flood()
        if not chunk or self._size > self._limit:
            self.close()
        return not self.closed
