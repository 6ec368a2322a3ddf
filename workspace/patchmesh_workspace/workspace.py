"""A worker's disk: a mirror of each repository, and a checkout for each step."""

import asyncio
import hashlib
import os
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Self

from msgspec.structs import replace

from patchmesh_domain.errors import EnvironmentProblem, UsageError
from patchmesh_domain.task.project import FileChange, Project
from patchmesh_domain.team.scopes import Scope
from patchmesh_workspace.checkouts import caches
from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.checkouts.factory import CheckoutFactory
from patchmesh_workspace.checkouts.layout import Confinement, Isolation
from patchmesh_workspace.checkouts.probe import probe_sandbox
from patchmesh_workspace.ecosystems import catalog
from patchmesh_workspace.ecosystems.manifests import dependencies_differ
from patchmesh_workspace.ecosystems.toolchains import Toolchains, toolchain_variables
from patchmesh_workspace.environments.dependencies import Dependencies
from patchmesh_workspace.environments.grants import granted
from patchmesh_workspace.environments.installs import Installs
from patchmesh_workspace.environments.private_files import PrivateFiles
from patchmesh_workspace.environments.services import plan_services, start_services
from patchmesh_workspace.environments.trust import Trust
from patchmesh_workspace.git.filtered_mirror import FilteredMirror
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.sandbox import cgroups
from patchmesh_workspace.sandbox.limits import Limits
from patchmesh_workspace.system.scratch import Scratch
from patchmesh_workspace.system.user_files import operator_settings

_KEPT_MIRRORS = 16
_NO_SECRETS: Mapping[str, str] = MappingProxyType({})


class Workspace:
    def __init__(self, home: Path, *, allow_unsandboxed: bool = False) -> None:
        self.home = home
        self._allow_unsandboxed = allow_unsandboxed
        self._scratch = Scratch(home / "work/scratch")
        self._mirrors: dict[str, Mirror] = {}
        self._probing = asyncio.Lock()
        self._isolation: Isolation | None = None
        self._toolchains = Toolchains()
        self._private_files = PrivateFiles()

    async def __aenter__(self) -> Self:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._scratch.sweep()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._isolation and self._isolation.renames:
            self._isolation.renames.close()
        self._isolation = None
        await self._scratch.close()

    async def mirror(
        self, repo: str, base: str, secrets: Mapping[str, str] = _NO_SECRETS
    ) -> Mirror:
        """The repository's mirror, with the commit in it."""
        mirror = self._kept(repo, lambda home: Mirror(repo, home, self._scratch))
        await mirror.fetch(base, secrets)
        return mirror

    def seen_in(self, scope: Scope | None, mirror: Mirror) -> Mirror:
        """What a role gets of a mirror. Its `of` translates the mirror's commits."""
        if not (scope and scope.hides):
            return mirror
        name = repr((mirror.repo, scope.sight))
        return self._kept(
            name, lambda home: FilteredMirror(mirror, scope.reads, home, self._scratch)
        )

    def _kept(self, name: str, make: Callable[[Path], Mirror]) -> Mirror:
        key = hashlib.sha256(name.encode()).hexdigest()[:16]
        mirror = self._mirrors.pop(key, None) or make(self.home / "work/repos" / key)
        self._mirrors[key] = mirror
        if len(self._mirrors) > _KEPT_MIRRORS:
            del self._mirrors[next(iter(self._mirrors))]
        with suppress(FileNotFoundError):
            os.utime(mirror.home)
        return mirror

    async def prune(self, seconds: float) -> None:
        """Delete the mirrors, commits, installs and files that have not been used for that long."""
        await caches.prune(self.home / "work/repos", self._scratch, seconds)

    async def require_isolation(self, sandboxed: bool) -> bool:
        """Raises unless commands can run as asked. Returns whether checkouts are overlays."""
        return (await self._isolated(sandboxed)).checkouts_are_overlays

    async def _isolated(self, sandboxed: bool) -> Isolation:
        if not sandboxed:
            if not self._allow_unsandboxed:
                raise EnvironmentProblem("this worker was not started with --no-sandbox")
            return Isolation("none")
        async with self._probing:
            if self._isolation is None:
                self._isolation = await probe_sandbox(
                    self._scratch, confinement(sandboxed), self.limits()
                )
            return self._isolation

    def limits(self) -> Limits:
        """The limits for a new sandbox. The operator's file is read each time."""
        try:
            return Limits.of(operator_settings(self.home).sandbox, *self._capacity)
        except UsageError as error:
            raise EnvironmentProblem(str(error)) from None

    @cached_property
    def _capacity(self) -> tuple[int, dict[cgroups.Controller, cgroups.CgroupParent]]:
        own = cgroups.own_groups()
        return cgroups.memory_ceiling(own), cgroups.usable_parents(own)

    def private_folder(self) -> AbstractContextManager[Path]:
        """An empty folder that is in no sandbox."""
        return self._scratch.folder()

    def trust(self, repo: str) -> Trust:
        return Trust(self.home, repo)

    @asynccontextmanager
    async def checkout(
        self,
        project: Project,
        commit: str,
        secrets: Mapping[str, str] = _NO_SECRETS,
        manifests: str | None = None,
    ) -> AsyncIterator[Checkout]:
        """The commit, with its dependencies, services and grants.

        It is the project's base, or is in the mirror already. `manifests` names another commit to
        take the dependencies from.
        """
        site, settings = await self._site(project), project.settings
        self.trust(project.repo).require(settings.grants)
        services = plan_services(settings.services, site.confinement == "bubblewrap")
        ports = [*settings.grants.ports, *(service.port for service in services.values())]
        commit, manifests = await site.mirror.of(commit), await site.mirror.of(manifests or commit)
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            lent = await enter(_dependencies(site, manifests, secrets))
            checkout = await enter(site.checkout(commit, lent, ports))
            # Tools should use what is installed, or fail at once, instead of trying the network.
            offline = catalog.merge(lambda e: e.offline_variables)
            for variables in (offline, *(s.env for s in services.values()), settings.env):
                await checkout.export(variables)
            await enter(granted(checkout, project, secrets))
            await start_services(checkout, services)
            yield checkout

    async def update_locks(
        self, project: Project, commit: str, secrets: Mapping[str, str]
    ) -> list[FileChange]:
        site = await self._site(project)
        return await Installs(site, secrets).lock(await site.mirror.of(commit))

    async def _site(self, project: Project) -> CheckoutFactory:
        wanted = project.environment
        mirror = self.seen_in(project.scope, await self.mirror(project.repo, project.base))
        return CheckoutFactory(
            replace(project, base=await mirror.of(project.base)),
            mirror,
            self._scratch,
            self._toolchains,
            wanted.variables or toolchain_variables(os.environ),
            self.home,
            await self._isolated(wanted.sandbox),
            self.limits(),
            self._private_files,
        )


def confinement(sandboxed: bool) -> Confinement:
    if not sandboxed:
        return "none"
    return "seatbelt" if sys.platform == "darwin" else "bubblewrap"


@asynccontextmanager
async def _dependencies(
    site: CheckoutFactory, commit: str, secrets: Mapping[str, str]
) -> AsyncIterator[Dependencies]:
    project, wanted = site.project, site.project.environment
    changed = project.settings.setup != () and await dependencies_differ(
        site.mirror, project.base, commit
    )
    if changed or wanted.installed:
        async with Installs(site, secrets).of(commit if changed else project.base) as installed:
            yield installed
    else:
        yield Dependencies(project.repo, wanted.folders, wanted.files)
