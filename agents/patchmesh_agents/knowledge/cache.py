"""An on-disk cache of pages, searches and model answers, shared by the tasks on one machine."""

import asyncio
import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from patchmesh_domain.events import FORMAT

T = TypeVar("T")

DAY = 24 * 3600
_MAX_AGE_SECONDS = 30 * DAY
_MAX_BYTES = 500 * 1024 * 1024


class Cache:
    """Stores JSON values by key. An unreadable entry is a miss, and a failed write is ignored."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._folder = home / "knowledge"

    async def get(self, key: object, kind: type[T], max_age: float = _MAX_AGE_SECONDS) -> T | None:
        path = self._path(key)
        with suppress(OSError, ValueError, msgspec.DecodeError):
            if time.time() - path.stat().st_mtime < max_age:
                return msgspec.json.decode(await asyncio.to_thread(path.read_bytes), type=kind)
        return None

    async def put(self, key: object, value: object) -> None:
        with suppress(OSError):
            await asyncio.to_thread(self._write, self._path(key), msgspec.json.encode(value))

    def _path(self, key: object) -> Path:
        return self._folder / hashlib.sha256(ascii((FORMAT, key)).encode()).hexdigest()

    def _write(self, path: Path, content: bytes) -> None:
        """Write an entry atomically, then evict the oldest entries beyond the limits."""
        for folder in (self._home, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        temporary = path.with_suffix(f".{os.urandom(4).hex()}")
        temporary.write_bytes(content)
        temporary.replace(path)
        size = 0
        for entry in sorted(os.scandir(self._folder), key=lambda e: -e.stat().st_mtime):
            size += entry.stat().st_size
            if size > _MAX_BYTES or time.time() - entry.stat().st_mtime > _MAX_AGE_SECONDS:
                os.unlink(entry)
