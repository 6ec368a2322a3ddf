"""Streams a task's log entries and its steps' progress as server-sent events."""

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

_POLL_SECONDS = 0.5
_POLLS_PER_PING = 20
_MAX_UNSENT_PROGRESS = 256


class EventStream(Response):
    """The response of the events endpoint.

    Only log entries have an event id, so a client that reconnects with Last-Event-ID gets each
    entry exactly once. Progress is not stored, and the oldest is dropped if the client is slow. The
    stream ends when the task stops (unless `forever`), the client disconnects, or `may_continue`
    returns False.
    """

    def __init__(
        self, handle: TaskHandle, task: Task, following: Following, may_continue: Callable[[], bool]
    ) -> None:
        self._handle = handle
        self._following = following
        self._may_continue = may_continue
        self._start_seq = task.seq
        self._progress: deque[Progress] = deque(maxlen=_MAX_UNSENT_PROGRESS)
        self._has_progress = asyncio.Event()
        is_over = task.outcome.status not in ACTIVE and following.after >= task.seq
        # Status 204 tells a browser's EventSource not to reconnect.
        self.status_code = 204 if is_over and not following.forever else 200
        self.media_type = "text/event-stream"
        self.init_headers({"cache-control": "no-store", "x-accel-buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(data: bytes) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": True})

        async def disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        async def entries() -> None:
            log = self._handle.transport.follow(self._handle.id, self._following.after)
            with suppress(PatchmeshError):  # the client gets the error when it reconnects
                async with aclosing(log):
                    async for seq, entry in log:
                        if not self._may_continue():
                            return
                        data = msgspec.json.encode(entry)
                        await write(b"id: %d\nevent: entry\ndata: %b\n\n" % (seq, data))
                        stopped = seq >= self._start_seq and entry.summary.status not in ACTIVE
                        if stopped and not self._following.forever:
                            return

        async def progress() -> None:
            polls = 0
            while self._may_continue():
                self._has_progress.clear()
                while self._progress:
                    data = msgspec.json.encode(self._progress.popleft())
                    await write(b"event: progress\ndata: %b\n\n" % data)
                if polls % _POLLS_PER_PING == 0:
                    await write(b":\n\n")  # a ping, as proxies close silent connections
                polls += 1
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await self._has_progress.wait()

        start = {"status": self.status_code, "headers": self.raw_headers}
        async with self._handle.listening(self._on_progress):
            await send({"type": "http.response.start", **start})
            if self.status_code == 200:
                async with asyncio.TaskGroup() as group:
                    jobs = [group.create_task(job()) for job in (entries, progress, disconnect)]
                    await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
                    for job in jobs:
                        job.cancel()
        await send({"type": "http.response.body"})

    def _on_progress(self, progress: Progress) -> None:
        self._progress.append(progress)
        self._has_progress.set()
