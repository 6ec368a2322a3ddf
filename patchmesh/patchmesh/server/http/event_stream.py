"""A task as server-sent events."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import aclosing, suppress

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from patchmesh.client.api_schemas import Following
from patchmesh.client.task_handle import TaskHandle
from patchmesh_domain.errors import PatchmeshError
from patchmesh_domain.events import ACTIVE, Progress
from patchmesh_domain.task.state import Task

_LOOK_SECONDS = 0.5
_LOOKS_PER_PING = 20
_UNSENT_PROGRESS = 256


class EventStream(Response):
    """Only an entry has an id, so a reader that comes back misses none and gets none twice."""

    def __init__(
        self, handle: TaskHandle, task: Task, following: Following, is_welcome: Callable[[], bool]
    ) -> None:
        self._handle = handle
        self._following = following
        self._is_welcome = is_welcome
        self._known = task.seq
        self._progress: deque[Progress] = deque(maxlen=_UNSENT_PROGRESS)
        self._heard = asyncio.Event()
        is_over = task.outcome.status not in ACTIVE and following.after >= task.seq
        # 204 is what tells a browser not to connect again.
        self.status_code = 204 if is_over and not following.forever else 200
        self.media_type = "text/event-stream"
        self.init_headers({"cache-control": "no-store", "x-accel-buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(data: bytes) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": True})

        async def until_gone() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        async def entries() -> None:
            log = self._handle.mesh.transport.follow(self._handle.id, self._following.after)
            with suppress(PatchmeshError):  # a reader that comes back is told why
                async with aclosing(log):
                    async for seq, entry in log:
                        if not self._is_welcome():
                            return
                        data = msgspec.json.encode(entry)
                        await write(b"id: %d\nevent: entry\ndata: %b\n\n" % (seq, data))
                        has_stopped = seq >= self._known and entry.summary.status not in ACTIVE
                        if has_stopped and not self._following.forever:
                            return

        async def progress() -> None:
            looks = 0
            while self._is_welcome():
                self._heard.clear()
                while self._progress:
                    data = msgspec.json.encode(self._progress.popleft())
                    await write(b"event: progress\ndata: %b\n\n" % data)
                if looks % _LOOKS_PER_PING == 0:
                    await write(b":\n\n")  # a proxy would end a silent connection
                looks += 1
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_SECONDS):
                        await self._heard.wait()

        start = {"status": self.status_code, "headers": self.raw_headers}
        async with self._handle.listening(self._hear):
            await send({"type": "http.response.start", **start})
            if self.status_code == 200:
                async with asyncio.TaskGroup() as group:
                    jobs = [group.create_task(job()) for job in (entries, progress, until_gone)]
                    await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
                    for job in jobs:
                        job.cancel()
        await send({"type": "http.response.body"})

    def _hear(self, progress: Progress) -> None:
        self._progress.append(progress)
        self._heard.set()
