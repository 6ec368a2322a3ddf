"""The endpoints that only the page uses. It ships with the server, so they are not public API."""

import asyncio
import time
from typing import Annotated, get_args

from msgspec import Meta, Struct

from patchmesh.client.api_schemas import Nothing, Position, TaskRow
from patchmesh.server.http.endpoints import ApiCall, Endpoint, list_tasks
from patchmesh.server.page.changes import FileDiff, changed_files
from patchmesh.server.page.overview import Overview, overview
from patchmesh.server.page.trajectory import Trajectory, trajectory
from patchmesh_bus.nats.journal import transcript
from patchmesh_domain.events import Status, TaskSummary
from patchmesh_domain.settings.callers import Caller
from patchmesh_domain.settings.submission import TASK_OPTIONS, Listing


class Choices(Struct):
    """What the page needs in order to build its forms and filters."""

    caller: Caller
    options: list[dict[str, object]]  # each `TaskOption` that a remote caller may give
    statuses: tuple[str, ...] = get_args(Status)


class TaskSearch(Listing, frozen=True):
    """A listing whose tasks must contain all of `words` in their id, title, owner or repository."""

    words: Annotated[str, Meta(max_length=10_000)] = ""


class TrajectoryQuery(Struct):
    """A step's trajectory, from item number `start`."""

    step: Annotated[str, Meta(min_length=1, max_length=300)]
    start: Position = 0


async def choices(call: ApiCall, _: Nothing) -> Choices:
    return Choices(call.transport.caller, [o._asdict() for o in TASK_OPTIONS if not o.local_only])


async def search(call: ApiCall, params: TaskSearch) -> list[TaskRow]:
    words = set(params.words.casefold().split())

    def matches(task: TaskSummary) -> bool:
        text = f"{task.id} {task.title} {task.owner} {task.repo}".casefold()
        return all(word in text for word in words)

    call.transport.task_filter = matches  # each request has its own transport
    return await list_tasks(call, params)


async def show(call: ApiCall, _: Nothing) -> Overview:
    # Read the state before the report. Then the pause that an approval names is never newer than
    # the text that the user saw.
    task = await call.task.state()
    return overview(task, await call.task.report(), call.transport.caller, time.time())


async def changes(call: ApiCall, _: Nothing) -> list[FileDiff]:
    return await asyncio.to_thread(changed_files, await call.task.diff())


async def turns(call: ApiCall, params: TrajectoryQuery) -> Trajectory:
    bus = call.gateway.bus
    journal = await transcript(bus.client.jetstream(), bus.blobs, call.task.id, params.step)
    return trajectory(journal)[params.start :]


PAGE_ENDPOINTS = (
    Endpoint("GET", "/page/choices", choices, Nothing, Choices),
    Endpoint("GET", "/page/tasks", search, TaskSearch, list[TaskRow]),
    Endpoint("GET", "/page/tasks/{id}", show, Nothing, Overview),
    Endpoint("GET", "/page/tasks/{id}/changes", changes, Nothing, list[FileDiff]),
    Endpoint("GET", "/page/tasks/{id}/turns", turns, TrajectoryQuery, Trajectory),
)
