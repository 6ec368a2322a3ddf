"""The API's endpoints. The routes and the OpenAPI document are both made from this table."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from patchmesh.client import api_schemas as shapes
from patchmesh.client.task_handle import TaskHandle
from patchmesh.local.protocol import ORCHESTRATOR
from patchmesh.server.gateway import ApiGateway, AuthorizedTransport
from patchmesh.server.http.event_stream import EventStream
from patchmesh_domain.memory import Lesson
from patchmesh_domain.settings.flows import ROLES
from patchmesh_domain.settings.parsing import convert
from patchmesh_domain.settings.submission import Listing, Submission
from patchmesh_observability.reports.stats import Stats, StatsQuery
from patchmesh_observability.reports.task_report import TaskReport

JSON, EVENTS = "application/json", "text/event-stream"


class ApiCall(NamedTuple):
    gateway: ApiGateway
    guest: AuthorizedTransport
    task: TaskHandle  # where the path names one
    path: dict[str, str]
    last_event: str | None
    is_welcome: Callable[[], bool]  # its token still counts, and the server is not stopping


class Endpoint(NamedTuple):
    method: str
    path: str
    answer: Callable[[ApiCall, Any], Awaitable[object]]  # its docstring describes the endpoint
    takes: type[Any]  # the body of a POST, or else the query
    gives: Any
    media: str = JSON
    status: int = 200


async def submit(call: ApiCall, submission: Submission) -> TaskReport:
    """Submit a task, or a review."""
    return await call.guest.report(await call.guest.submit(submission))


async def list_tasks(call: ApiCall, listing: Listing) -> list[shapes.TaskRow]:
    """List tasks, newest first."""
    capped = replace(listing, limit=min(listing.limit, shapes.MOST_ROWS))
    return [
        shapes.TaskRow(**asdict(row), cost_usd=row.spend.cost_usd, tokens=row.spend.tokens)
        for row in await call.guest.tasks(capped)
    ]


async def show(call: ApiCall, _: shapes.Nothing) -> TaskReport:
    """Show a task."""
    return await call.task.report()


async def events(call: ApiCall, following: shapes.Following) -> EventStream:
    """Follow a task: each `entry` of its log, and its steps' `progress`."""
    if call.last_event:
        raw = {"after": call.last_event, "forever": following.forever}
        following = convert(raw, shapes.Following, "Last-Event-ID")
    return EventStream(call.task, await call.task.state(), following, call.is_welcome)


async def log(call: ApiCall, _: shapes.Nothing) -> list[shapes.Logged]:
    """Read a task's log so far."""
    last = (await call.task.state()).seq
    return [shapes.Logged(seq, entry) async for seq, entry in call.task.log_until(last)]


async def journal(call: ApiCall, turns: shapes.Turns) -> shapes.JournalPage:
    """Read a step's journal: its context, and each turn with its tokens and cost."""
    entries = await call.task.journal(turns.step)
    return shapes.JournalPage(len(entries), entries[turns.start :][: turns.limit])


async def diff(call: ApiCall, _: shapes.Nothing) -> bytes:
    """Get the work so far as a patch."""
    return await call.task.diff()


async def pack(call: ApiCall, _: shapes.Nothing) -> bytes:
    """Get the git objects of a commit that the log names."""
    return await call.guest.pack(call.task.id, call.path["name"])


async def reply(call: ApiCall, given: shapes.Reply) -> TaskReport:
    """Answer a waiting task, give a running one a hint, or follow up on a complete one."""
    await call.task.reply(given.text, pause=given.pause)
    return await call.task.report()


async def approve(call: ApiCall, given: shapes.Approve) -> TaskReport:
    """Let a task that waits for approval go on."""
    await call.task.approve(given.pause, given.budget)
    return await call.task.report()


async def resume(call: ApiCall, given: shapes.Resume) -> TaskReport:
    """Go on after a stop."""
    await call.task.resume(given.budget, given.token_cap)
    return await call.task.report()


async def rewind(call: ApiCall, given: shapes.Rewind) -> TaskReport:
    """Go back to just after a step."""
    await call.task.rewind(given.step)
    return await call.task.report()


async def cancel(call: ApiCall, _: shapes.Nothing) -> TaskReport:
    """Stop a task, keeping its work."""
    await call.task.cancel()
    return await call.task.report()


async def memory(call: ApiCall, given: shapes.OfRepo) -> list[Lesson]:
    """List what a repository's tasks have taught."""
    return await call.guest.memory(given.repo)


async def forget(call: ApiCall, given: shapes.Forget) -> shapes.Forgotten:
    """Delete the lessons of your own tasks."""
    return shapes.Forgotten(await call.guest.forget(given.task, given.repo))


async def stats(call: ApiCall, query: StatsQuery) -> Stats:
    """Sum up the cost and success of your repositories' tasks."""
    return await call.guest.stats(query)


async def me(call: ApiCall, _: shapes.Nothing) -> shapes.CallerInfo:
    """Say whose the token is, and what it may do."""
    caller, gateway, spent = call.guest.caller, call.gateway, None
    if caller.budget:
        spent = await gateway.allowance.spent(caller, gateway.settings())
    return shapes.CallerInfo(caller, spent, shapes.this_machine())


async def status(call: ApiCall, _: shapes.Nothing) -> shapes.MeshStatus:
    """Show the mesh's queues and processes."""
    bus = call.gateway.bus
    depths, present = await bus.depths(), await bus.presence.processes()
    queues = {role: depths[role] for role in (ORCHESTRATOR, *ROLES)}
    shown = present if call.guest.caller.operator else []
    return shapes.MeshStatus(
        [shapes.Serving(f"{p.name}@{p.host}", p.roles, p.pid) for p in shown],
        queues,
        [role for role in queues if not any(role in p.roles for p in present)],
    )


_TASK = "/api/tasks/{id}"
ENDPOINTS = (
    Endpoint("POST", "/api/tasks", submit, Submission, TaskReport, status=201),
    Endpoint("GET", "/api/tasks", list_tasks, Listing, list[shapes.TaskRow]),
    Endpoint("GET", _TASK, show, shapes.Nothing, TaskReport),
    Endpoint("GET", f"{_TASK}/events", events, shapes.Following, str, EVENTS),
    Endpoint("GET", f"{_TASK}/log", log, shapes.Nothing, list[shapes.Logged]),
    Endpoint("GET", f"{_TASK}/journal", journal, shapes.Turns, shapes.JournalPage),
    Endpoint("GET", f"{_TASK}/diff", diff, shapes.Nothing, str, "text/x-diff"),
    Endpoint("GET", _TASK + "/packs/{name}", pack, shapes.Nothing, str, "application/octet-stream"),
    Endpoint("POST", f"{_TASK}/reply", reply, shapes.Reply, TaskReport),
    Endpoint("POST", f"{_TASK}/approve", approve, shapes.Approve, TaskReport),
    Endpoint("POST", f"{_TASK}/resume", resume, shapes.Resume, TaskReport),
    Endpoint("POST", f"{_TASK}/rewind", rewind, shapes.Rewind, TaskReport),
    Endpoint("POST", f"{_TASK}/cancel", cancel, shapes.Nothing, TaskReport),
    Endpoint("GET", "/api/memory", memory, shapes.OfRepo, list[Lesson]),
    Endpoint("DELETE", "/api/memory", forget, shapes.Forget, shapes.Forgotten),
    Endpoint("GET", "/api/stats", stats, StatsQuery, Stats),
    Endpoint("GET", "/api/me", me, shapes.Nothing, shapes.CallerInfo),
    Endpoint("GET", "/api/status", status, shapes.Nothing, shapes.MeshStatus),
)
