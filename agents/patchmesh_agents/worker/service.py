"""The worker: take a step, claim its journal, do it, and report the result."""

import asyncio
import errno
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager, nullcontext, suppress

from nats.aio.msg import Msg

from patchmesh_agents.worker.step_context import StepContext
from patchmesh_bus.bus import Bus, addressed_step
from patchmesh_bus.connections import ServerUnavailable
from patchmesh_bus.nats.append_log import WriteConflict
from patchmesh_bus.nats.blobs import UnreadableData
from patchmesh_bus.nats.journal import Journal
from patchmesh_bus.nats.queues import ShuttingDown
from patchmesh_bus.nats.task_log import TOMBSTONE
from patchmesh_domain.agent.search import Embed
from patchmesh_domain.errors import (
    EnvironmentProblem,
    MissingCredentials,
    PatchmeshError,
    UsageError,
)
from patchmesh_domain.events import StepCancelled, StepEnded, StepStarted
from patchmesh_domain.redaction import redact
from patchmesh_domain.spend.amounts import Spend
from patchmesh_domain.task.journal import Claimed, Ended, JournalEntry, Released
from patchmesh_domain.task.results import Failed, Result, Stopped
from patchmesh_domain.task.steps import Assignment, Step
from patchmesh_observability.telemetry.meter import Meter
from patchmesh_observability.telemetry.outputs import SILENT, Telemetry
from patchmesh_workspace.workspace import Workspace

log = logging.getLogger("patchmesh.worker")

MAX_CRASHES = 4
DEFAULT_SLOTS = 64
_ALONE_SECONDS = 60
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EMFILE, errno.ENOMEM, errno.EACCES)

Performer = Callable[[StepContext], Awaitable[Result]]
Secrets = Callable[[str], Awaitable[Mapping[str, str]]]  # by task


class Worker:
    def __init__(
        self,
        bus: Bus,
        workspace: Workspace,
        roles: Mapping[str, Performer],
        secrets: Secrets,
        telemetry: Telemetry = SILENT,
    ) -> None:
        self._telemetry = telemetry
        self._secrets = secrets
        self._bus = bus
        self._workspace = workspace
        self._roles = roles
        self._suspects = asyncio.Lock()
        self._name = f"{socket.gethostname()}:{os.getpid()}"

    async def serve(self, slots: int = DEFAULT_SLOTS) -> None:
        async with asyncio.TaskGroup() as group:
            for role in self._roles:
                group.create_task(self._bus.work(role).serve(self._receive, slots))

    async def _receive(self, message: Msg) -> None:
        try:
            step = await self._bus.blobs.decode(message.data, Step)
            await self._take(step)
        except UnreadableData as error:
            if (address := addressed_step(message)) is None:
                raise
            task, name, attempt = address
            failure = StepEnded(name, attempt, Failed("unreadable", str(error)), Spend())
            await self._bus.signal(task, failure)

    async def _take(self, step: Step) -> None:
        journal = self._bus.journal(step.task, step.name)
        journal_entries = await journal.read()
        async with self._alone() if _crashes(journal_entries) >= 1 else nullcontext():
            await self._claim_and_do(step, journal, journal_entries)

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        """Steps that two workers died in start one at a time.

        They come round together, so the one to blame would use up the chances of the rest.
        """
        await self._suspects.acquire()
        guard = asyncio.create_task(asyncio.sleep(_ALONE_SECONDS))
        guard.add_done_callback(lambda _: self._suspects.release())
        try:
            yield
        finally:
            guard.cancel()

    async def _claim_and_do(
        self, step: Step, journal: Journal, journal_entries: list[JournalEntry]
    ) -> None:
        while True:
            if any(isinstance(e, Claimed) and e.attempt > step.attempt for e in journal_entries):
                return None
            for entry in journal_entries:
                if isinstance(entry, Ended) and entry.attempt == step.attempt:
                    # Its worker may have died with a share of the day's budget still reserved.
                    await self._bus.ledger.settle(journal)
                    return await self._report(step, journal, entry.result)
            # A paused worker can wake and write first. Its successor reads that, and claims again.
            with suppress(WriteConflict):
                await journal.claim(step.attempt, self._name)
                break
            journal_entries += await journal.read()
        meter, claimed = (
            Meter(self._telemetry, step),
            [*journal_entries, Claimed(step.attempt, self._name)],
        )
        journal.on_write = meter.written
        context = StepContext(step, self._bus, self._workspace, journal, claimed, [], {}, meter)
        try:
            with meter.holding(journal_entries, self._name):
                result = await self._perform_unless_cancelled(context)
        except (asyncio.CancelledError, ServerUnavailable, ShuttingDown):
            with suppress(WriteConflict, TimeoutError):
                async with asyncio.timeout(2):
                    await self._let_go(context, Released())
            raise
        await self._let_go(context, Released() if result is None else Ended(step.attempt, result))
        if result is not None:
            await self._report(step, journal, result)
        return None

    async def _let_go(self, context: StepContext, last: Released | Ended) -> None:
        journal = context.journal
        try:
            await journal.abandon_call(last)
        except WriteConflict:
            # A write of our own can land after the step was interrupted; a claim is another's.
            late = await journal.read()
            if any(isinstance(entry, Claimed) for entry in late):
                raise
            context.meter.written(late)
            await journal.abandon_call(last)
        if isinstance(context.step.job, Assignment | Embed):
            await self._bus.ledger.settle(journal)

    async def _report(self, step: Step, journal: Journal, result: Result) -> None:
        ended = StepEnded(step.name, step.attempt, result, journal.spend, journal.charges)
        await self._bus.signal(step.task, ended, step.owner, step.trace)

    async def _perform_unless_cancelled(self, context: StepContext) -> Result | None:
        step = context.step
        watcher = asyncio.create_task(self._watch(context))
        work = asyncio.create_task(self._perform(context))
        try:
            started = StepStarted(step.name, step.attempt, self._name)
            await self._bus.signal(step.task, started, step.owner, step.trace)
            await asyncio.wait([watcher, work], return_when=asyncio.FIRST_COMPLETED)
            return work.result() if work.done() else watcher.result()
        finally:
            watcher.cancel()
            work.cancel()
            await asyncio.gather(watcher, work, return_exceptions=True)

    async def _watch(self, context: StepContext) -> None:
        """Pass on what happens to the task. Returns when the step is no longer wanted."""
        step = context.step
        async with aclosing(self._bus.log.follow(step.task, step.log_seq)) as entries:
            async for _, entry in entries:
                if entry.cause == TOMBSTONE:
                    return
                for event in entry.events:
                    context.new_events.append(event)
                    if isinstance(event, StepCancelled | StepEnded) and event.step == step.name:
                        return

    async def _perform(self, context: StepContext) -> Result:
        step = context.step
        if _crashes(context.journal_entries) >= MAX_CRASHES:
            detail = f"{MAX_CRASHES} workers in a row died in {step.name}; see the workers' logs"
            return Failed("crashes", detail)
        if sum(isinstance(entry, Claimed) for entry in context.journal_entries) > 1:
            await context.tell(f"taken up again, by {self._name}")
        try:
            context.secrets = await self._secrets(step.task)
            with _in_its_repository(step):
                return await self._roles[step.queue or step.role](context)
        except (WriteConflict, ServerUnavailable, ShuttingDown):
            raise
        except MissingCredentials as error:
            return Stopped("provider", str(error))
        except (EnvironmentProblem, UsageError) as error:
            await context.retry_if_cache_was_damaged(error)
            return Stopped("environment", redact(str(error), context.secrets))
        except PatchmeshError as error:
            return Failed("error", redact(str(error), context.secrets))
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _SHORTAGES:
                return Stopped("environment", redact(str(error), context.secrets))
            log.exception("step %s of task %s broke", step.name, step.task)
            return Failed("internal", redact(f"{step.name} broke: {error!r}", context.secrets))


@contextmanager
def _in_its_repository(step: Step) -> Iterator[None]:
    """Turn a missing local repository into a clear wait, whenever in the step it goes missing.

    That covers a step that ends well too: it may have run without the borrowed dependencies.
    """

    def require_present() -> None:
        if (repo := step.repo).startswith("/") and not os.path.isdir(repo):
            raise EnvironmentProblem(
                f"the repository {repo} is no longer there. Put it back, or continue with "
                f"`patchmesh resume {step.task[:8]} --repo NEW_PATH`"
            )

    require_present()
    try:
        yield
    except (WriteConflict, ServerUnavailable, ShuttingDown):
        raise
    except Exception:
        require_present()
        raise
    require_present()


def _crashes(journal_entries: list[JournalEntry]) -> int:
    """How many claims before the last one led to nothing at all."""
    count = 0
    while count < len(journal_entries) and isinstance(journal_entries[-1 - count], Claimed):
        count += 1
    return count - 1
