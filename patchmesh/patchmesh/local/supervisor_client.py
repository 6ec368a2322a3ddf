"""A connection to the supervisor. A mesh that a command started lasts while one is open."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from patchmesh.local.programs import require_program
from patchmesh.local.protocol import (
    Leave,
    StartProcesses,
    SupervisorRequest,
    SupervisorResponse,
    socket_address,
)
from patchmesh_domain.errors import EnvironmentProblem, PatchmeshError, UsageError
from patchmesh_workspace.system.disk_space import shortage
from patchmesh_workspace.system.locks import try_lock

_START_SECONDS = 30
_LOG_BYTES = 10 * 1024 * 1024


class MeshStopped(PatchmeshError):
    def __init__(self) -> None:
        super().__init__("the local mesh has stopped; `patchmesh resume` goes on with a task")


class SupervisorClient:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._answers: asyncio.Queue[bytes] = asyncio.Queue()
        self._turn = asyncio.Lock()
        self._unanswered = 0
        self.closed = asyncio.create_task(self._listen(reader))

    @classmethod
    async def find(cls, home: Path) -> "SupervisorClient | None":
        """A link to the mesh, if one is running."""
        try:
            with socket_address(home) as address:
                return await cls._greet(_connect(address))
        except (FileNotFoundError, ConnectionError, MeshStopped):
            return None

    @classmethod
    async def open(cls, home: Path) -> "SupervisorClient":
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            if link := await cls.find(home):
                return link
            if (lock := try_lock(home / "mesh")) is not None:
                try:
                    connection = _start_supervisor(home, lock)
                finally:
                    os.close(lock)
                return await cls._greet(connection)
            await asyncio.sleep(0.02)  # a mesh is starting or stopping
        raise UsageError(f"a process of an earlier mesh still has {home / 'mesh'} open; end it")

    @classmethod
    async def _greet(cls, connection: socket.socket) -> "SupervisorClient":
        link = cls(*await asyncio.open_unix_connection(sock=connection, limit=1 << 22))
        try:
            await link.ask(StartProcesses())
        except BaseException:
            await link.leave()
            raise
        return link

    async def ask(self, ask: SupervisorRequest) -> SupervisorResponse:
        async with self._turn:
            if self.closed.done():
                raise MeshStopped
            self._writer.write(msgspec.json.encode(ask) + b"\n")
            self._unanswered += 1
            while self._unanswered:  # more than one, if an earlier caller was cancelled
                if not (line := await self._answers.get()):
                    raise MeshStopped
                self._unanswered -= 1
        answer = msgspec.json.decode(line, type=SupervisorResponse)
        if answer.error:
            raise UsageError(answer.error)
        return answer

    async def working(self) -> SupervisorResponse:
        """The mesh as it is now, or else why it stands still."""
        answer = await self.ask(StartProcesses())
        if answer.trouble:
            raise EnvironmentProblem(answer.trouble)
        return answer

    async def leave(self, *, stop: bool = False) -> None:
        try:
            with suppress(PatchmeshError):
                await self.ask(Leave(stop))
            await self.closed
        finally:
            self._writer.close()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(ConnectionError):
            while line := await reader.readline():
                self._answers.put_nowait(line)
        self._answers.put_nowait(b"")


def _connect(address: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def _start_supervisor(home: Path, lock: int) -> socket.socket:
    """The first connection is made before it starts, so it never finds itself unwanted."""
    from patchmesh.local.credentials import process_environment

    for server in ("nats-server", "redis-server"):
        require_program(server)
    if problem := shortage(home / "mesh"):
        raise EnvironmentProblem(problem)
    log = home / "mesh/log"
    if log.exists() and log.stat().st_size > _LOG_BYTES:
        log.replace(log.with_suffix(".old"))
    (home / "mesh/socket").unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, socket_address(home) as address:
        listener.bind(address)
        listener.listen(1024)
        connection = _connect(address)
        fds = (listener.fileno(), lock)
        with log.open("ab") as output:
            # -P: the folder that it starts in must not be searched for modules.
            argv = [sys.executable, "-P", "-m", "patchmesh.local.supervisor", *map(str, fds)]
            supervisor = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=home,
                env=process_environment(os.environ) | {"PATCHMESH_HOME": str(home)},
                pass_fds=fds,
                start_new_session=True,
            )
    supervisor.returncode = 0  # it outlives this object on purpose, so nobody waits for it
    return connection
