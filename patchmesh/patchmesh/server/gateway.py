"""The mesh as a caller from elsewhere has it. HTTP and NATS both come through here."""

import logging
import os
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from patchmesh.client.bus_transport import OnBus
from patchmesh.client.mesh import Mesh
from patchmesh.server.event_filter import screen_entry, screen_journal
from patchmesh.submission.quotas import Allowance, Wish
from patchmesh.submission.repo_allowlist import admit, allows
from patchmesh.submission.repo_location import locate
from patchmesh.submission.requests import prepare_request
from patchmesh_bus.bus import Bus
from patchmesh_domain import events as ev
from patchmesh_domain.errors import PatchmeshError, UsageError
from patchmesh_domain.settings.callers import Caller, Refused, Unknown
from patchmesh_domain.settings.resolution import resolve
from patchmesh_domain.settings.schema import Grants, OperatorSettings, ProjectSettings
from patchmesh_domain.settings.submission import Listing, Submission
from patchmesh_domain.task.journal import JournalEntry
from patchmesh_domain.task.request import Request
from patchmesh_domain.task.state import Task
from patchmesh_workspace.git.repository import Repository
from patchmesh_workspace.system.user_files import operator_settings

log = logging.getLogger("patchmesh.reception")


class Reception:
    def __init__(
        self, bus: Bus, home: Path, settings: Callable[[], OperatorSettings] | None = None
    ) -> None:
        self.bus = bus
        self.home = home
        self.allowance = Allowance(bus)
        self._settings = settings or partial(operator_settings, home)
        self._environment = dict(os.environ)
        self.mesh = Mesh(self.guest(Caller.operating()), home)

    def guest(self, caller: Caller) -> "Guest":
        return Guest(self, caller, self._environment)

    async def submit(self, caller: Caller, submission: Submission) -> str:
        return await self.guest(caller).submit(submission)

    def settings(self) -> OperatorSettings:
        try:
            return self._settings()
        except UsageError as error:
            log.error("%s", error)  # it quotes the operator's file, which is not for a caller
            raise PatchmeshError("the mesh's settings are broken; its log says how") from None


class Guest(OnBus):
    def __init__(self, reception: Reception, caller: Caller, environment: dict[str, str]) -> None:
        super().__init__(reception.home, caller.name, environment)
        self.caller = caller
        self._reception = reception
        self._allows = cache(partial(allows, patterns=caller.repos))
        self._wanted: Callable[[ev.Summary], bool] = lambda _: True

    def seeing_only(self, wanted: Callable[[ev.Summary], bool]) -> "Guest":
        narrowed = self._reception.guest(self.caller)
        narrowed._wanted = wanted
        return narrowed

    async def bus(self) -> Bus:
        return self._reception.bus

    async def submit(self, submission: Submission) -> str:
        for option in ("no_sandbox", "dirty"):
            if getattr(submission, option):
                raise Refused(f"`{option}` is only for a person on the mesh's own machine")
        repo = admit(submission.repo, self.caller.repos)
        task_id, operator = self.id_for(submission.key), self._reception.settings()
        if submission.key is not None and (known := await (await self.bus()).log.load(task_id)):
            if not self._sees(known.summary()):
                raise Refused("that key belongs to a task that you may not see")
            return task_id
        asked = submission.with_defaults(self.environment)
        resolve(asked.flags(), ProjectSettings(), operator)
        place = await locate(repo, self.environment)
        admit(place.repo, self.caller.repos)  # git looks for a repository in the folders above
        request = await prepare_request(asked, place, self.home, remote=True)
        if (asked.base or asked.review) and not (self.caller.grants or request.github.reviewed):
            await _require_shared(request)
        wish = Wish(task_id, asked.budget, asked.token_cap)
        async with self._reception.allowance.claim(self.caller, wish, operator) as quota:
            flags = replace(request.flags, grants=None if self.caller.grants else Grants())
            daily = self.caller.budget
            request = replace(request, flags=flags, owner_daily_budget=daily, quota=quota)
            await self._start(task_id, request)
        return task_id

    async def order(self, task: Task, order: ev.Revival | ev.Cancelled) -> None:
        self._require_owner(task.id, task.owner)
        request = task.request
        has_grants = request.flags.grants is None
        reaches_more = (
            request.terminal or not request.sandbox or (has_grants and not self.caller.grants)
        )
        if isinstance(order, ev.Revival) and reaches_more and not self.caller.operator:
            raise Refused(f"task {task.id} reaches more of the mesh's machine than you may")
        await self.send_order(task, order)

    def _payers(self, task: Task, order: ev.Revival) -> list[Caller]:
        others = [] if task.owner == self.owner else super()._payers(task, order)
        return [self.caller, *others]

    async def _allowance(self) -> tuple[Allowance, OperatorSettings]:
        return self._reception.allowance, self._reception.settings()

    async def tasks(self, listing: Listing) -> list[ev.Summary]:
        repo = await self._name_of(listing.repo) if listing.repo else None
        return await super().tasks(replace(listing, repo=repo))

    async def follow(self, task_id: str, after: int = 0) -> AsyncGenerator[tuple[int, ev.Entry]]:
        async with aclosing(super().follow(task_id, after)) as entries:
            async for seq, entry in entries:
                if not self._sees(entry.summary):
                    raise Unknown(f"there is no task {task_id!r}")
                yield seq, screen_entry(entry)

    async def journal(self, task_id: str, step: str) -> list[JournalEntry]:
        if step not in (await self.state(task_id)).steps:
            raise Unknown(f"task {task_id} has no step {step[:200]!r}")
        return [screen_journal(entry) for entry in await super().journal(task_id, step)]

    async def pack(self, task_id: str, name: str) -> bytes:
        if not any(commit.pack == name for commit in (await self.state(task_id)).commits()):
            raise Unknown(f"task {task_id} has no such pack")
        return await super().pack(task_id, name)

    def _sees(self, task: ev.Summary) -> bool:
        may_see = self._allows(task.repo) and (self.caller.grants or not task.privileged)
        return may_see and self._wanted(task)

    async def _latest(self) -> list[ev.Summary]:
        return await self._rows(Listing(1, owner=None if self.caller.operator else self.owner))

    async def _name_of(self, repo: str) -> str:
        return admit(repo, self.caller.repos)

    async def _may_forget(self, tasks: list[str]) -> None:
        owners = {row.id: row.owner for row in await (await self.bus()).tasks.rows(tasks)}
        for task_id in tasks:
            self._require_owner(task_id, owners.get(task_id))

    def _require_owner(self, task_id: str, owner: str | None) -> None:
        if not self.caller.operator and owner != self.owner:
            raise Refused(f"task {task_id} is not yours; only its owner or an operator can do that")


async def _require_shared(request: Request) -> None:
    """A repository on this machine also holds someone's stash and snapshots."""
    if (path := request.repo.removeprefix("file://")).startswith("/"):
        repository, commit = Repository(Path(path)), request.review or request.base
        shared = ("refs/heads", "refs/tags", "refs/remotes")
        if not (
            await repository.contains("HEAD", commit)
            or (await repository.find(commit) and await repository.branches_with(commit, *shared))
        ):
            raise Refused(f"{commit[:10]} is on no branch or tag of {request.repo}")
