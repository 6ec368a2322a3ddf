"""Which processes serve the mesh just now."""

import asyncio
import os
import socket
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from patchmesh_bus.connections import RedisStore, ServerUnavailable

_KEY = "patchmesh:processes"
_BEAT_SECONDS = 2
_GONE_SECONDS = 7


class Process(msgspec.Struct, frozen=True):
    name: str
    roles: tuple[str, ...]
    pid: int
    host: str
    metrics_url: str = ""

    @classmethod
    def this(cls, roles: Sequence[str], metrics_url: str = "") -> "Process":
        return cls("+".join(roles), tuple(roles), os.getpid(), socket.gethostname(), metrics_url)

    def is_known_dead(self) -> bool:
        """On this machine there is no need to wait for its entry to expire."""
        try:
            if self.host == socket.gethostname():
                os.kill(self.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False


class Presence:
    def __init__(self, store: RedisStore) -> None:
        self._store = store

    async def announce(self, process: Process) -> None:
        """Keep the process on the list, until cancelled."""
        member = msgspec.json.encode(process)

        async def beat() -> None:
            now = await self._now()
            await self._store.do(lambda r: r.zadd(_KEY, {member: now}))

        try:
            while True:
                with suppress(ServerUnavailable):
                    await beat()
                await asyncio.sleep(_BEAT_SECONDS)
        finally:
            with suppress(Exception):
                await self._store.client.zrem(_KEY, member)

    async def processes(self) -> list[Process]:
        now = await self._now()
        await self._store.do(lambda r: r.zremrangebyscore(_KEY, 0, now - _GONE_SECONDS))
        members = await self._store.do(lambda r: r.zrange(_KEY, 0, -1))
        found = [msgspec.json.decode(m, type=Process) for m in members if isinstance(m, bytes)]
        found = [process for process in found if not process.is_known_dead()]
        return sorted(found, key=lambda process: (process.name, process.host, process.pid))

    async def serves_elsewhere(self, role: str) -> bool:
        """Whether a process on another machine has the role."""
        here = socket.gethostname()
        return any(role in each.roles and each.host != here for each in await self.processes())

    async def _now(self) -> int:
        """Redis's clock, since the workers' clocks may differ."""
        seconds, _ = await self._store.do(lambda r: r.time())
        return int(seconds)
