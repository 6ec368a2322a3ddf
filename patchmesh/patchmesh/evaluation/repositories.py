"""Creates a separate repository for each task, and for each instance's judge.

A sandbox can read every object in its repository's mirror. Mirrors, installs, long-term memory and
delivered branches are all keyed by the repository's path. A path that nothing else uses therefore
hides later commits, hidden tests and other tasks' work from a task, and keeps the task's branches
and lessons out of the user's repository.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from patchmesh.evaluation.instances import Instance, digest
from patchmesh.submission.repo_location import locate
from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.parsing import MAX_FILE_BYTES
from patchmesh_domain.settings.schema import PROJECT_FILE
from patchmesh_domain.task.plans import is_plain_path
from patchmesh_workspace.ecosystems.toolchains import Toolchains, toolchain_variables
from patchmesh_workspace.git.commands import GitError
from patchmesh_workspace.git.mirror import Mirror, init_repository
from patchmesh_workspace.git.repository import Repository
from patchmesh_workspace.sandbox import bubblewrap as sandbox
from patchmesh_workspace.system.user_files import read_start
from patchmesh_workspace.workspace import Workspace


class InstanceOrigin(NamedTuple):
    """An instance's source repository, fetched at its base commit."""

    mirror: Mirror
    base: str
    name: str
    settings: bytes | None  # the content of patchmesh.toml; None to use the committed one


class Copies:
    """Creates and cleans up the repositories of one evaluation."""

    def __init__(self, workspace: Workspace, evaluation: str, sandboxed: bool) -> None:
        self._workspace = workspace
        self._root = workspace.home / "work/evaluations" / evaluation
        self._sandboxed = sandboxed

    async def fetch(self, instance: Instance) -> InstanceOrigin:
        """Fetch the instance's base commit into a mirror, and find its settings."""
        location = await locate(instance.repo, os.environ)
        base = await location.resolve(instance.base_commit)
        settings = None if instance.settings is None else instance.settings.encode()
        if isinstance(location.source, Repository):
            if self._sandboxed:
                require_out_of_sight(location.source.root)
            if settings is None and (path := location.source.settings_file()):
                settings = read_start(path, MAX_FILE_BYTES + 1)
        mirror = await self._workspace.mirror(location.repo, base, location.secrets)
        name = re.findall(r"\w[\w.-]*", location.repo.removesuffix(".git")) or ["repo"]
        return InstanceOrigin(mirror, base, name[-1][:50], settings)

    async def make(self, origin: InstanceOrigin, instance: Instance, purpose: str) -> Path:
        """Return the path of the repository for `purpose` (a flow or the judge), creating it.

        It shares the origin's objects through git alternates. That leaks nothing, because a task's
        mirror fetches only the objects that the base commit can reach.
        """
        # The agent sees this path, so it is a hash: a model might recognize an instance's id.
        name = digest(self._root.name, instance.instance_id, origin.base, purpose)
        root = self._root / name / origin.name
        if not root.exists():
            with self._workspace.private_folder() as folder:
                await _init_with_alternates(origin.mirror, folder / "repo", origin.base)
                root.parent.mkdir(parents=True, exist_ok=True)
                (folder / "repo").rename(root)
        if origin.settings is None:
            (root / PROJECT_FILE).unlink(missing_ok=True)
        else:
            (root / ".git/draft").write_bytes(origin.settings)
            (root / ".git/draft").replace(root / PROJECT_FILE)
        return root

    async def release(self, root: Path, base: str) -> None:
        """Delete a repository's mirror and installed dependencies. `patchmesh diff` still works."""
        with suppress(GitError), self._workspace.private_folder() as folder:
            mirror = await self._workspace.mirror(str(root), base)
            mirror.home.rename(folder / "mirror")


def require_out_of_sight(path: Path) -> None:
    """Refuse a path inside a folder that every sandbox can read, such as a toolchain's."""
    toolchains = Toolchains().find(toolchain_variables(os.environ), [])
    for folder in (*toolchains, *(mount.at for mount in sandbox.system_mounts())):
        if path.resolve().is_relative_to(folder):
            raise UsageError(f"agents can read all of {folder}, so move {path} out of it")


async def _init_with_alternates(mirror: Mirror, root: Path, commit: str) -> None:
    """Create a repository at `commit`, with its submodules, that uses the mirror's objects."""
    await init_repository(root, commit)
    (root / ".git/objects/info/alternates").write_text(f"{mirror.path}/objects\n")
    for name in ("shallow", "lfs"):
        if (mirror.path / name).exists():
            (root / ".git" / name).symlink_to(mirror.path / name)
    (root / ".git/HEAD").write_text(f"{commit}\n")
    for path, inner in (await mirror.submodules(commit)).items():
        # A crafted commit can name any path.
        if mirror.has(inner) and is_plain_path(path):
            (root / path).mkdir(parents=True, exist_ok=True)
            await _init_with_alternates(mirror, root / path, inner)
