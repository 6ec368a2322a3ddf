"""The list of the mesh's running processes, kept current by heartbeats."""

import asyncio
import os
import socket
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from patchmesh_bus.connections import RedisStore, ServerUnavailable

_KEY = "patchmesh:processes"
_HEARTBEAT_SECONDS = 2
_EXPIRY_SECONDS = 7


class Process(msgspec.Struct, frozen=True):
    """A process of the mesh, and the roles that it serves."""

    name: str
    roles: tuple[str, ...]
    pid: int
    host: str
    metrics_url: str = ""

    @classmethod
    def this(cls, roles: Sequence[str], metrics_url: str = "") -> "Process":
        """Describe the current process."""
        return cls("+".join(roles), tuple(roles), os.getpid(), socket.gethostname(), metrics_url)

    def is_known_dead(self) -> bool:
        """Whether it ran on this machine and has exited, even if its entry is still there."""
        try:
            if self.host == socket.gethostname():
                os.kill(self.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False


class Presence:
    """A Redis sorted set of processes, scored by the time of their last heartbeat."""

    def __init__(self, store: RedisStore) -> None:
        self._store = store

    async def announce(self, process: Process) -> None:
        """Send heartbeats for a process until cancelled, and then remove it from the list."""
        member = msgspec.json.encode(process)
        try:
            while True:
                with suppress(ServerUnavailable):
                    await self._heartbeat(member)
                await asyncio.sleep(_HEARTBEAT_SECONDS)
        finally:
            with suppress(Exception):
                await self._store.client.zrem(_KEY, member)

    async def processes(self) -> list[Process]:
        """Return the processes that have sent a heartbeat recently."""
        now = await self._now()
        await self._store.do(lambda r: r.zremrangebyscore(_KEY, 0, now - _EXPIRY_SECONDS))
        members = await self._store.do(lambda r: r.zrange(_KEY, 0, -1))
        listed = [msgspec.json.decode(m, type=Process) for m in members if isinstance(m, bytes)]
        alive = [process for process in listed if not process.is_known_dead()]
        return sorted(alive, key=lambda process: (process.name, process.host, process.pid))

    async def serves_elsewhere(self, role: str) -> bool:
        """Whether a process on another machine has the role."""
        here = socket.gethostname()
        return any(role in each.roles and each.host != here for each in await self.processes())

    async def _heartbeat(self, member: bytes) -> None:
        now = await self._now()
        await self._store.do(lambda r: r.zadd(_KEY, {member: now}))

    async def _now(self) -> int:
        """Return the time on Redis's clock, since the workers' clocks may differ."""
        seconds, _ = await self._store.do(lambda r: r.time())
        return int(seconds)
