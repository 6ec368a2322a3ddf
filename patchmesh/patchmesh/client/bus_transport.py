"""Reading and steering tasks over the mesh's own servers."""

from __future__ import annotations

import asyncio
import hashlib
import math
import os
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from patchmesh.client.transport import Transport
from patchmesh_domain import events as ev
from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.callers import Caller, InvalidState, NotFound, OrchestratorTimeout
from patchmesh_domain.settings.submission import Listing
from patchmesh_domain.spend.amounts import Quota, Spend
from patchmesh_domain.task.request import TaskRequest
from patchmesh_observability.telemetry.trace import new_trace

if TYPE_CHECKING:
    from patchmesh.submission.quotas import Quotas
    from patchmesh_domain.memory import Lesson
    from patchmesh_domain.settings.schema import OperatorSettings
    from patchmesh_domain.task.journal import JournalEntry
    from patchmesh_domain.task.state import Task
    from patchmesh_observability.reports.stats import Stats, StatsQuery
    from patchmesh_observability.reports.task_report import TaskReport

T = TypeVar("T")

ID_LENGTH = 12
_ORCHESTRATOR_SECONDS = 30
_PAGE = 1000


class BusTransport(Transport):
    def __init__(self, home: Path, owner: str, secrets: Mapping[str, str]) -> None:
        super().__init__(secrets)
        self.home = home
        self.owner = owner

    @abstractmethod
    async def _name_of(self, repo: str) -> str:
        """The repository as its tasks name it."""

    def _sees(self, task: ev.TaskSummary) -> bool:
        return True

    async def find(self, name: str) -> str:
        bus = await self.bus()
        name = name.strip().lower()
        is_id = len(name) == ID_LENGTH and name.isalnum()
        if is_id and (task := await bus.log.load(name)) and self._sees(task.summary()):
            return name
        if name == "last":
            found = await self._latest()
        else:
            rows = await bus.tasks.starting_with(name, _PAGE) if name else []
            found = [row for row in rows if self._sees(row)]
        if not found:
            missing = "there is no task yet" if name == "last" else f"there is no task {name!r}"
            raise NotFound(f"{missing}; `patchmesh list` shows them")
        return _only_one(name, [row.id for row in found])

    async def _latest(self) -> list[ev.TaskSummary]:
        return await self._rows(Listing(1))

    async def tasks(self, listing: Listing) -> list[ev.TaskSummary]:
        rows = await self._rows(listing)
        for index, row in enumerate(rows):
            if row.unsettled:
                spends = await self._spending(row.id, row.unsettled)
                rows[index] = replace(row, spend=sum(spends.values(), row.spend), unsettled=())
        return rows

    async def _rows(self, listing: Listing) -> list[ev.TaskSummary]:
        tasks, size, before = (await self.bus()).tasks, listing.limit, listing.before
        found: list[ev.TaskSummary] = []
        while True:
            page = await tasks.newest(size, before)
            found += (
                row
                for row in page
                if listing.status in (None, row.status)
                and listing.owner in (None, row.owner)
                and listing.repo in (None, row.repo)
                and self._sees(row)
            )
            if len(found) >= listing.limit or len(page) < size:
                return found[: listing.limit]
            size, before = _PAGE, page[-1].created

    async def stats(self, query: StatsQuery) -> Stats:
        from patchmesh_bus.digests import complete
        from patchmesh_observability.reports.stats import sum_up

        groups, start = query.groups(), query.start()
        repo = None if query.repo is None else await self._name_of(query.repo)
        bus = await self.bus()
        chosen = [
            task
            for task in await bus.tasks.digests(start)
            if query.owner in (None, task.summary.owner)
            and repo in (None, task.summary.repo)
            and self._sees(task.summary)
        ]
        return await asyncio.to_thread(sum_up, await complete(bus, chosen), groups)

    async def state(self, task_id: str) -> Task:
        task = await (await self.bus()).log.load(task_id)
        if task is None:
            raise NotFound(f"task {task_id} is not in the log")
        return task

    async def report(self, task_id: str) -> TaskReport:
        from patchmesh_observability.reports.task_report import report

        task = await self.state(task_id)
        return report(task, await self._spending(task_id, task.summary().unsettled))

    async def follow(self, task_id: str, after: int = 0) -> AsyncGenerator[tuple[int, ev.LogEntry]]:
        async with aclosing((await self.bus()).log.follow(task_id, after)) as entries:
            async for numbered in entries:
                yield numbered

    @asynccontextmanager
    async def listening(
        self, task_id: str, hear: Callable[[ev.Progress], None]
    ) -> AsyncIterator[None]:
        async with (await self.bus()).listening(task_id, hear):
            yield

    async def journal(self, task_id: str, step: str) -> list[JournalEntry]:
        return await (await self.bus()).journal(task_id, step).read()

    async def diff(self, task_id: str) -> bytes:
        from patchmesh.client.task_commits import open_task_commits

        async with open_task_commits(self, task_id, self.home) as work:
            return await work.diff()

    async def pack(self, task_id: str, name: str) -> bytes:
        return await (await self.bus()).blobs.get(name)

    async def memory(self, repo: str) -> list[Lesson]:
        name = await self._name_of(repo)
        return list(await (await self.bus()).memory.lessons(name))

    async def forget(self, task: str, repo: str) -> list[str]:
        name, task = await self._name_of(repo), task.strip().lower()
        memory = (await self.bus()).memory
        found = [lesson.id for lesson in await memory.lessons(name)]
        if task != "all":
            found = [known for known in found if task and known.startswith(task)]
            if not found:
                raise NotFound(f"no lesson has the id {task!r}; `patchmesh memory` lists them")
            _only_one(task, found)
        await self._may_forget(found)
        await memory.forget(name, set(found))
        return found

    async def _may_forget(self, tasks: list[str]) -> None:
        pass

    async def served_roles(self) -> set[str]:
        present = await (await self.bus()).presence.processes()
        return {role for process in present for role in process.roles}

    def id_for(self, key: str | None) -> str:
        seed = os.urandom(16) if key is None else os.fsencode(f"{self.owner}\0{key}")
        return hashlib.sha256(seed).hexdigest()[:ID_LENGTH]

    async def _start(self, task_id: str, request: TaskRequest) -> None:
        if request.docs:
            from patchmesh.submission.documents import store_docs

            request = await store_docs(request, (await self.bus()).blobs)
        await self._send(task_id, ev.Submitted(request), new_trace())

    async def send_order(self, task: Task, order: ev.Command, signal_id: str | None = None) -> None:
        """Send an order for an existing task, through the budget check if it lets the task spend.

        Every interface ends here. The orchestrator refuses an order that has skipped the check.
        """
        if task.is_repeat(order):
            return
        task.require_possible(order)
        async with AsyncExitStack() as claims:
            if isinstance(order, ev.ContinueCommand):
                order = replace(order, quota=await self._claim_quota(task, order, claims))
            await self._send(task.id, order, signal_id=signal_id)

    async def _claim_quota(
        self, task: Task, order: ev.ContinueCommand, claims: AsyncExitStack
    ) -> Quota:
        """Hold room in each daily budget that applies, and return the lowest limit."""
        if not (payers := self._payers(task, order)):
            return Quota()
        from patchmesh.submission.quotas import QuotaRequest

        allowance, operator = await self._allowance()
        tokens = order.token_cap if isinstance(order, ev.Resumed) else None
        wish = QuotaRequest(task.id, order.budget, tokens, task.own_budget)
        quotas = [
            await claims.enter_async_context(allowance.claim(payer, wish, operator))
            for payer in payers
        ]
        return min(quotas, key=lambda quota: quota.limit_usd or math.inf)

    def _payers(self, task: Task, order: ev.ContinueCommand) -> list[Caller]:
        """Return whose daily budgets apply. An operator lifts the owner's by naming a budget."""
        daily = task.request.owner_daily_budget
        return [Caller(task.owner, budget=daily)] if daily and not order.budget else []

    async def _allowance(self) -> tuple[Quotas, OperatorSettings]:
        from patchmesh.submission.quotas import Quotas
        from patchmesh_workspace.system.user_files import operator_settings

        return Quotas(await self.bus()), operator_settings(self.home)

    async def _send(
        self, task_id: str, order: ev.Command, trace: str = "", signal_id: str | None = None
    ) -> None:
        """Store an order, and wait until the orchestrator has logged it."""
        bus = await self.bus()
        task = await bus.log.load(task_id)
        if task and (isinstance(order, ev.Submitted) or signal_id in task.causes):
            await bus.sync()  # the first copy may not have reached the disk yet
            return
        signal = await bus.signal(task_id, order, self.owner, trace, signal_id)
        try:
            async with asyncio.timeout(_ORCHESTRATOR_SECONDS):
                refusal = await self._while_mesh_runs(self._logged(task_id, signal, task))
        except TimeoutError:
            raise OrchestratorTimeout(
                f"no orchestrator answers; what you sent for task {task_id} is stored, and takes "
                "effect once `patchmesh orchestrator` runs"
            ) from None
        if refusal:
            raise InvalidState(refusal)

    async def _logged(self, task_id: str, signal: str, task: Task | None) -> str:
        async with aclosing(self.follow(task_id, task.seq if task else 0)) as entries:
            async for _, entry in entries:
                if task is None or entry.cause == signal:  # with a key, another's submit will do
                    break
        return entry.refusal

    async def _while_mesh_runs(self, work: Awaitable[T]) -> T:
        return await work

    async def _spending(self, task_id: str, steps: tuple[str, ...]) -> dict[str, Spend]:
        bus = await self.bus()
        journals = [bus.journal(task_id, step) for step in steps]
        await asyncio.gather(*(journal.skip_to_end() for journal in journals))
        return {journal.step: journal.spend for journal in journals}


def _only_one(name: str, found: list[str]) -> str:
    if len(found) > 1:
        raise UsageError(f"{name!r} could be {' or '.join(found[:5])}")
    return found[0]
