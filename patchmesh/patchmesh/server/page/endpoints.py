"""What only the page asks for. It ships with the server, so these are no part of the API."""

import asyncio
import time
from typing import Annotated, get_args

from msgspec import Meta, Struct

from patchmesh.client.api_schemas import Nothing, Position, TaskRow
from patchmesh.server.http.endpoints import ApiCall, Endpoint, list_tasks
from patchmesh.server.page.changes import FileDiff, changed_files
from patchmesh.server.page.overview import Overview, overview
from patchmesh.server.page.trajectory import Trajectory, trajectory
from patchmesh_bus.transcript import transcript
from patchmesh_domain.events import Status, TaskSummary
from patchmesh_domain.settings.callers import Caller
from patchmesh_domain.settings.submission import TASK_OPTIONS, Listing


class Choices(Struct):
    caller: Caller
    options: list[dict[str, object]]  # each `TaskOption` that a remote caller may give
    statuses: tuple[str, ...] = get_args(Status)


class TaskSearch(Listing, frozen=True):
    words: Annotated[str, Meta(max_length=10_000)] = ""


class Stretch(Struct):
    step: Annotated[str, Meta(min_length=1, max_length=300)]
    start: Position = 0


async def choices(call: ApiCall, _: Nothing) -> Choices:
    return Choices(call.guest.caller, [o._asdict() for o in TASK_OPTIONS if not o.local_only])


async def search(call: ApiCall, given: TaskSearch) -> list[TaskRow]:
    words = set(given.words.casefold().split())

    def matches(task: TaskSummary) -> bool:
        text = f"{task.id} {task.title} {task.owner} {task.repo}".casefold()
        return all(word in text for word in words)

    call.guest.task_filter = matches  # each request has its own transport
    return await list_tasks(call, given)


async def show(call: ApiCall, _: Nothing) -> Overview:
    # In this order, the pause that an approval names is never later than the text that was read.
    task = await call.task.state()
    return overview(task, await call.task.report(), call.guest.caller, time.time())


async def changes(call: ApiCall, _: Nothing) -> list[FileDiff]:
    return await asyncio.to_thread(changed_files, await call.task.diff())


async def turns(call: ApiCall, given: Stretch) -> Trajectory:
    journal = await transcript(call.gateway.bus, call.task.id, given.step)
    return trajectory(journal)[given.start :]


PAGE_ENDPOINTS = (
    Endpoint("GET", "/page/choices", choices, Nothing, Choices),
    Endpoint("GET", "/page/tasks", search, TaskSearch, list[TaskRow]),
    Endpoint("GET", "/page/tasks/{id}", show, Nothing, Overview),
    Endpoint("GET", "/page/tasks/{id}/changes", changes, Nothing, list[FileDiff]),
    Endpoint("GET", "/page/tasks/{id}/turns", turns, Stretch, Trajectory),
)
