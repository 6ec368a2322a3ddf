"""Runs one task to its end with no user present, and collects its spending and its patch."""

import asyncio
from contextlib import suppress

from patchmesh.client.task_commits import open_task_commits
from patchmesh.client.task_handle import TaskHandle
from patchmesh_bus.bus import Bus
from patchmesh_domain.events import ACTIVE, APPROVABLE, Outcome
from patchmesh_domain.spend.amounts import Amount, Spend
from patchmesh_domain.task.journal import Ended, Released
from patchmesh_domain.task.state import Task

_AUTOMATIC_REPLY = "Nobody can answer. Use your best judgement, and go on."
_MAX_REPLIES = 3
_JOURNAL_WAIT_SECONDS = 20  # a dead worker's step is delivered again within 8 s


def is_interrupted(outcome: Outcome) -> bool:
    """Whether the task stopped for an outside cause, which says nothing about its flow."""
    is_day_spent = outcome.limit == "daily_budget"
    return outcome.reason in ("provider", "environment", "crashes", "cancelled") or is_day_spent


async def attend(handle: TaskHandle) -> Task:
    """Approve and answer a task automatically, and return it once it can get no further."""
    if is_interrupted((await handle.state()).outcome):
        await handle.resume()
    while True:
        await handle.result()
        task = await handle.state()
        if task.outcome.reason in APPROVABLE:
            await handle.approve()
        elif task.outcome.reason == "question" and len(task.replies) < _MAX_REPLIES:
            await handle.reply(_AUTOMATIC_REPLY)
        elif task.outcome.status not in ACTIVE:
            return task


async def spending(bus: Bus, task: Task, cap: Amount) -> Spend:
    """Return what a stopped task has spent.

    A step that was cancelled as the task stopped may still have a call in flight, so this waits for
    its journal to close. If it does not, the rest of `cap` counts as unconfirmed spending.
    """
    summary = task.summary()
    spend, all_closed = summary.spend, True
    for step in summary.unsettled:
        journal = bus.journal(task.id, step)
        try:
            async with asyncio.timeout(_JOURNAL_WAIT_SECONDS):
                entries = await journal.read()
                while entries and not isinstance(entries[-1], Ended | Released):
                    await asyncio.sleep(0.05)
                    entries += await journal.read()
        except TimeoutError:
            all_closed = False
        spend += journal.spend
    return spend if all_closed else spend + Spend(unconfirmed=cap - spend.charged)


async def patch_of(handle: TaskHandle) -> str:
    """Return the task's work as a patch in text form.

    If it changes a file that is not UTF-8, the whole patch uses git's binary encoding.
    """
    async with open_task_commits(handle.transport, handle.id, handle.home) as commits:
        if (base := commits.task.base) is None:
            return ""
        end = await commits.so_far()
        mirror = await commits.workspace.mirror(commits.task.request.repo, base)
        with suppress(UnicodeDecodeError):
            return (await mirror.diff(base, end, "--binary")).decode()
        with commits.workspace.private_folder() as folder:
            (folder / "attributes").write_text("* -diff\n")
            setting = f"core.attributesFile={folder / 'attributes'}"
            args = ("-c", setting, "diff-tree", "-r", "-p", "--binary", base, end)
            return (await mirror.git(*args)).decode()
