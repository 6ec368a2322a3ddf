"""One project on this machine: all that is needed to open a checkout of any of its commits."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from patchmesh_domain.task.project import Project
from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.checkouts.layout import TOOLS, Confinement, Isolation, Layout
from patchmesh_workspace.checkouts.templates import Templates
from patchmesh_workspace.ecosystems.toolchains import Toolchains
from patchmesh_workspace.environments.dependencies import Dependencies, copy_files
from patchmesh_workspace.environments.private_files import PrivateFiles, Replacements
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.sandbox import bubblewrap as sandbox
from patchmesh_workspace.sandbox.limits import Limits
from patchmesh_workspace.system.scratch import Scratch


@dataclass(frozen=True)
class CheckoutFactory:
    project: Project
    mirror: Mirror
    scratch: Scratch
    toolchains: Toolchains
    variables: dict[str, str]
    home: Path
    isolation: Isolation
    limits: Limits
    private_files: PrivateFiles

    @property
    def confinement(self) -> Confinement:
        return self.isolation.confinement

    @property
    def repo_path(self) -> Path:
        path = Path(self.project.repo)
        return path if path.is_absolute() else Path("/repo")

    @property
    def identity(self) -> list[str]:
        """What an install depends on, apart from the project's files."""
        return [self.confinement, *self.toolchains.interpreters(self.variables)]

    @asynccontextmanager
    async def checkout(
        self,
        commit: str,
        dependencies: Dependencies,
        ports: Sequence[int] = (),
        readable: Sequence[Path] = (),
    ) -> AsyncIterator[Checkout]:
        tree = await self.mirror.tree(commit)
        lent = dependencies.outside_of(tree)
        # The links of an installed .venv are the set-up's work, so they may open nothing.
        venvs = [] if lent.installed else [Path(lent.lender, venv) for venv in lent.venvs]
        tools = self.toolchains.find(self.variables, venvs)
        visible = [p for p in tools if not p.is_relative_to(self.repo_path)]
        replaced = await self._replacements(visible, lent)
        visible += [self.mirror.path, *readable]
        async with Templates(self.mirror, self.scratch).near(self.project.base, commit) as template:
            # Git would read again every file that is as new as the index, and none has changed.
            os.utime(template / ".git/index")
            with self.scratch.folder() as folder:
                layout = Layout(folder, template, self.repo_path, lent, self.isolation, self.limits)
                await layout.make_folders()
                launch = layout.launch(visible, self.home, self.variables, tree, ports, replaced)
                checkout = Checkout(launch, layout, commit, tree)
                await checkout.start()
                try:
                    if template.name != commit:
                        await checkout.must(
                            f"git read-tree -m -u HEAD {commit} && echo {commit} >.git/HEAD"
                        )
                    await copy_files(lent.lender, lent.files, checkout.files)
                    await layout.copy_dependencies()
                    granted = self.project.settings.grants.files
                    foreign = [*lent.folders, *lent.files, *granted]
                    await checkout.watch([TOOLS, *(p for p in foreign if p not in tree)])
                    yield checkout
                finally:
                    await checkout.end()

    async def _replacements(
        self, toolchains: Sequence[Path], lent: Dependencies
    ) -> dict[Path, Replacements]:
        """The user's private files in each folder that the sandbox is given."""
        if self.confinement == "none":
            return {}
        found = {at: self.private_files.in_toolchain(at) for at in (sandbox.USR, *toolchains)}
        for path in () if lent.installed else lent.folders:
            source, at = Path(lent.lender, path).resolve(), self.repo_path / path
            found[at] = await self.private_files.in_borrowed(source, at)
        return found
