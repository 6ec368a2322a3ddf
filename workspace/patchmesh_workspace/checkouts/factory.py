"""Opening sandboxed checkouts of one project's commits."""

import hashlib
import os
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from patchmesh_domain.task.project import Project
from patchmesh_workspace.checkouts.build_caches import BuildCaches
from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.checkouts.layout import Isolation, Layout
from patchmesh_workspace.checkouts.templates import Templates
from patchmesh_workspace.ecosystems.catalog import collect
from patchmesh_workspace.ecosystems.toolchains import Toolchains
from patchmesh_workspace.environments.dependencies import Dependencies, copy_files
from patchmesh_workspace.environments.private_files import PrivateFiles, Replacements
from patchmesh_workspace.git.filtered_mirror import FilteredMirror
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.git.tags import Tag
from patchmesh_workspace.git.tree import Tree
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
    base_is_trusted: bool  # no agent has worked on it
    tags: Sequence[Tag]  # newest first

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
        *,
        with_build_caches: bool = False,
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
        base, grants = self.project.base, self.project.settings.grants
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            template = await enter(Templates(self.mirror, self.scratch).near(base, commit))
            # Git rereads every file that is as new as the index. None has changed, so touch it.
            os.utime(template / ".git/index")
            key = self._build_key(template, deps)
            caches = BuildCaches(self.mirror, self.scratch, key, commit, tree)
            # Build output contains the checkout's path, which is constant only with mounts.
            with_build_caches &= self.isolation.namespaced
            kept = await enter(caches.newest(base)) if with_build_caches else None
            folder = stack.enter_context(self.scratch.folder())
            layout = Layout(
                folder, template, self.repo_path, deps, self.isolation, self.limits, kept
            )
            await layout.make_folders()
            layout.write_tags(self._tag_targets(commit))
            launch = layout.launch(visible, self.home, self.variables, tree, ports, replaced)
            checkout = await enter(Checkout(launch, layout, commit, tree))
            if template.name != commit:
                await checkout.run_or_raise(
                    f"git read-tree -m -u HEAD {commit} && echo {commit} >.git/HEAD"
                )
            await layout.copy_kept_output()
            await caches.set_times(checkout, template)
            await copy_files(deps.source_dir, deps.files, checkout.files)
            await layout.copy_dependencies()
            foreign = [*deps.folders, *deps.files, *deps.generated, *grants.files]
            foreign += kept.folders if kept else ()
            await checkout.watch([p for p in foreign if not _tracks(tree, p)])
            has_secrets = grants.variables or grants.files  # a build could copy them to its output
            if with_build_caches and commit == base and self.base_is_trusted and not has_secrets:
                checkout.on_save = partial(caches.save, checkout, layout)
            yield checkout

    def _tag_targets(self, commit: str) -> dict[str, str]:
        if isinstance(self.mirror, FilteredMirror):  # it has no history for a tag to point into
            return {tag.name: commit for tag in self.tags[:1]}
        return {tag.name: tag.id for tag in self.tags}

    def _build_key(self, template: Path, deps: Dependencies) -> str:
        """Return a hash of what build output depends on, apart from the commit's own files."""
        submodules = template.parent.name
        search = self.variables.get("PATH")
        programs = (shutil.which(name, path=search) for name in collect(lambda e: e.programs))
        toolchain = (sorted(self.variables.items()), [os.stat(p).st_mtime for p in programs if p])
        settings = sorted(self.project.settings.env.items())
        facts = (submodules, toolchain, settings, deps.source_dir, deps.folders, Path.home())
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]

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


def _tracks(tree: Tree, path: str) -> bool:
    return path in tree or tree.has_folder(path)
