"""Running the NATS server of a local mesh, and protecting its store."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from patchmesh.local.child_process import ChildProcess
from patchmesh.local.programs import require_program
from patchmesh.local.recovery import discard_consumers, repair_streams
from patchmesh.local.syncing import StoreSyncer
from patchmesh_workspace.system.disk_space import shortage

log = logging.getLogger("patchmesh.supervisor")

SYNC_SECONDS = 0.5
PROBE_SECONDS = 2.0  # between probes; each has twice this long to be answered
_FAILED_PROBES = 3  # in a row, so that a busy machine is not mistaken for a broken server
_DISK_SECONDS = 0.1


class NatsServer(ChildProcess):
    """A nats-server process whose store is repaired before each start, and flushed regularly.

    The server is restarted if it stops storing messages. It is kept stopped while its disk is full,
    since one failed write can make it hang permanently. `trouble` then has the message for the
    user.
    """

    def __init__(self, config: str, url: str, folder: Path, keep_fds: tuple[int, ...]) -> None:
        argv = [require_program("nats-server"), "-c", config, "-js", "--store_dir", str(folder)]
        super().__init__("nats-server", argv, {}, keep_fds=keep_fds)
        self.trouble = ""
        self.answers_syncs = False
        self._url = url
        self._folder = folder
        self._store = folder / "jetstream"
        self._syncer = StoreSyncer(self._store)

    async def stop(self, *signals: int) -> None:
        await super().stop(*signals)
        await self._sync()

    def _prepare(self) -> None:
        if not self.deaths:
            discard_consumers(self._store)
        repair_streams(self._store)

    async def _watch(self, process: asyncio.subprocess.Process) -> object:
        endings = (process.wait(), self._until_disk_is_full(), self._until_storing_fails())
        watchers: list[asyncio.Task[object]] = [asyncio.create_task(each) for each in endings]
        tasks = [*watchers, asyncio.create_task(self._keep_syncing())]
        try:
            done, _ = await asyncio.wait(watchers, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await _cancel(tasks)
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        await self._sync()
        while trouble := shortage(self._folder):
            self.trouble = trouble
            await asyncio.sleep(_DISK_SECONDS)
        self.trouble = ""
        first = next(watcher for watcher in watchers if watcher in done)
        return first.exception() or first.result()

    async def _until_disk_is_full(self) -> str:
        while not (trouble := shortage(self._folder)):  # noqa: ASYNC110
            await asyncio.sleep(_DISK_SECONDS)
        self.trouble = trouble
        return "its disk was full"

    async def _until_storing_fails(self) -> str:
        """Answer sync requests and probe the server. Returns the reason once it stops storing."""
        # Imported here, so that the client library loads while the server is starting.
        from patchmesh_bus.connections import connect_when_listening
        from patchmesh_bus.nats.durability import answer_sync_requests

        client = await connect_when_listening(self._url)
        try:
            async with asyncio.TaskGroup() as answers:
                await answer_sync_requests(client, self._syncer.sync, answers)
                self.answers_syncs, failures = True, 0
                while failures < _FAILED_PROBES:
                    await asyncio.sleep(PROBE_SECONDS)
                    from patchmesh_bus.health import storage_fault  # late, to keep launches fast

                    fault = await storage_fault(client.jetstream(), 2 * PROBE_SECONDS)
                    failures = failures + 1 if fault else 0
                return f"it stopped storing messages: {fault}"
        finally:
            await client.close()

    async def _keep_syncing(self) -> None:
        while True:
            await asyncio.sleep(SYNC_SECONDS)
            await self._sync()

    async def _sync(self) -> None:
        try:
            await self._syncer.sync()
        except OSError as error:
            log.error("cannot write %s to disk: %s", self._store, error)


async def _cancel(tasks: list[asyncio.Task[object]]) -> None:
    """Cancel tasks until they end. On Python 3.11, nats-py can swallow a cancellation."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=0.5)
