"""Opening sandboxed checkouts of one project's commits."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from patchmesh_domain.task.project import Project
from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.checkouts.layout import TOOLS, Isolation, Layout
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
    """Everything that is needed to check out a project's commits on this machine."""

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
    def repo_path(self) -> Path:
        """The path at which checkouts are mounted: the repository's own, if it is local."""
        path = Path(self.project.repo)
        return path if path.is_absolute() else Path("/repo")

    @asynccontextmanager
    async def checkout(
        self,
        commit: str,
        dependencies: Dependencies,
        ports: Sequence[int] = (),
        readable: Sequence[Path] = (),
    ) -> AsyncIterator[Checkout]:
        """Yield a running checkout with the dependencies, but without services or grants."""
        tree = await self.mirror.tree(commit)
        deps = dependencies.outside_of(tree)
        # Setup created the symlinks of an installed .venv, so they are not trusted to decide which
        # of the machine's folders get mounted.
        venvs = [] if deps.installed else [Path(deps.source_dir, venv) for venv in deps.venvs]
        tools = self.toolchains.find(self.variables, venvs)
        visible = [p for p in tools if not p.is_relative_to(self.repo_path)]
        replaced = await self._replacements(visible, deps)
        visible += [self.mirror.path, *readable]
        async with Templates(self.mirror, self.scratch).near(self.project.base, commit) as template:
            # Git rereads every file that is as new as the index. None has changed, so touch it.
            os.utime(template / ".git/index")
            with self.scratch.folder() as folder:
                layout = Layout(folder, template, self.repo_path, deps, self.isolation, self.limits)
                await layout.make_folders()
                launch = layout.launch(visible, self.home, self.variables, tree, ports, replaced)
                async with Checkout(launch, layout, commit, tree) as checkout:
                    if template.name != commit:
                        await checkout.run_or_raise(
                            f"git read-tree -m -u HEAD {commit} && echo {commit} >.git/HEAD"
                        )
                    await copy_files(deps.source_dir, deps.files, checkout.files)
                    await layout.copy_dependencies()
                    granted = self.project.settings.grants.files
                    foreign = [*deps.folders, *deps.files, *granted]
                    await checkout.watch([TOOLS, *(p for p in foreign if p not in tree)])
                    yield checkout

    async def _replacements(
        self, toolchains: Sequence[Path], deps: Dependencies
    ) -> dict[Path, Replacements]:
        """Return the replacements for the user's private files in each folder that is mounted."""
        if self.isolation.confinement == "none":
            return {}
        by_folder = {at: self.private_files.in_toolchain(at) for at in (sandbox.USR, *toolchains)}
        for path in () if deps.installed else deps.folders:
            source, at = Path(deps.source_dir, path).resolve(), self.repo_path / path
            by_folder[at] = await self.private_files.in_borrowed(source, at)
        return by_folder
