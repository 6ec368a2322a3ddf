"""Storage for long-term memory: one message per repository, which every change replaces."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

from nats.js import JetStreamContext

from patchmesh_bus.nats.append_log import AppendLog, WriteConflict
from patchmesh_bus.nats.blobs import Blobs
from patchmesh_bus.nats.streams import MEMORY, subject
from patchmesh_domain.memory import Lesson, Memory


class Memories:
    """Reads and updates the lessons that tasks have learned about each repository."""

    def __init__(self, js: JetStreamContext, blobs: Blobs) -> None:
        self._js = js
        self._blobs = blobs

    async def lessons(self, repo: str) -> tuple[Lesson, ...]:
        """Return a repository's lessons, newest first."""
        _, memory = await self._read(repo)
        return memory.lessons

    async def store(self, repo: str, lesson: Lesson) -> None:
        await self._change(repo, lambda memory: memory.learn(lesson))

    async def forget(self, repo: str, tasks: set[str]) -> None:
        """Delete the lessons that these tasks stored."""
        await self._change(repo, lambda memory: memory.forget(tasks))

    async def _change(self, repo: str, change: Callable[[Memory], Memory]) -> None:
        """Read, modify and write the memory, starting again if another process wrote first."""
        while True:
            seq, memory = await self._read(repo)
            with suppress(WriteConflict):
                if (changed := change(memory)) != memory:
                    await self._log(repo).append(changed, seq)
                return

    async def _read(self, repo: str) -> tuple[int, Memory]:
        return await self._log(repo).last() or (0, Memory())

    def _log(self, repo: str) -> AppendLog[Memory]:
        address = subject("memory", hashlib.sha256(repo.encode()).hexdigest())
        return AppendLog(self._js, self._blobs, MEMORY, address, Memory)
