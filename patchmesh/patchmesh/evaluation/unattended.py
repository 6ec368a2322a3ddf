"""Seeing one task through with nobody there, and collecting what it spent and made."""

import asyncio
from contextlib import suppress

from patchmesh.client.task_commits import open_task_commits
from patchmesh.client.task_handle import TaskHandle
from patchmesh_bus.bus import Bus
from patchmesh_domain.events import ACTIVE, APPROVABLE, Outcome
from patchmesh_domain.spend.amounts import Amount, Spend
from patchmesh_domain.task.journal import Ended, Released
from patchmesh_domain.task.state import Task

_NOBODY = "Nobody can answer. Use your best judgement, and go on."
_MAX_REPLIES = 3
_QUIET_SECONDS = 20  # a dead worker's step comes round again in 8


def is_interrupted(outcome: Outcome) -> bool:
    """Whether it stopped for a cause that says nothing of its flow."""
    is_day_spent = outcome.limit == "daily_budget"
    return outcome.reason in ("provider", "environment", "crashes", "cancelled") or is_day_spent


async def attend(handle: TaskHandle) -> Task:
    """Returns the task once it can get no further."""
    if is_interrupted((await handle.state()).outcome):
        await handle.resume()
    while True:
        await handle.result()
        task = await handle.state()
        if task.outcome.reason in APPROVABLE:
            await handle.approve()
        elif task.outcome.reason == "question" and len(task.replies) < _MAX_REPLIES:
            await handle.reply(_NOBODY)
        elif task.outcome.status not in ACTIVE:
            return task


async def spending(bus: Bus, task: Task, cap: Amount) -> Spend:
    """A step that was cancelled as the task stopped may have had a call in flight."""
    summary = task.summary()
    spend, is_quiet = summary.spend, True
    for step in summary.unsettled:
        journal = bus.journal(task.id, step)
        try:
            async with asyncio.timeout(_QUIET_SECONDS):
                entries = await journal.read()
                while entries and not isinstance(entries[-1], Ended | Released):
                    await asyncio.sleep(0.05)
                    entries += await journal.read()
        except TimeoutError:
            is_quiet = False
        spend += journal.spend
    return spend if is_quiet else spend + Spend(unconfirmed=cap - spend.charged)


async def patch_of(handle: TaskHandle) -> str:
    """A prediction is text, so a change to a file that is not UTF-8 takes git's binary form."""
    async with open_task_commits(handle.mesh.transport, handle.id, handle.mesh.home) as work:
        if (base := work.task.base) is None:
            return ""
        end = await work.so_far()
        mirror = await work.workspace.mirror(work.task.request.repo, base)
        with suppress(UnicodeDecodeError):
            return (await mirror.diff(base, end, "--binary")).decode()
        with work.workspace.private_folder() as folder:
            (folder / "attributes").write_text("* -diff\n")
            setting = f"core.attributesFile={folder / 'attributes'}"
            args = ("-c", setting, "diff-tree", "-r", "-p", "--binary", base, end)
            return (await mirror.git(*args)).decode()
