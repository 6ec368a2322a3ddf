"""A repository of its own for each task, and for each instance's judge.

A sandbox can read every object in its repository's mirror. Mirrors, installs, long-term memory and
delivered branches all go by the repository's path, so a path that nothing else uses keeps a task
from later commits, hidden tests and other tasks' work, and keeps its own from the user.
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
    mirror: Mirror
    base: str
    name: str
    settings: bytes | None  # None: those that the base has


class Copies:
    def __init__(self, workspace: Workspace, evaluation: str, sandboxed: bool) -> None:
        self._workspace = workspace
        self._root = workspace.home / "work/evaluations" / evaluation
        self._sandboxed = sandboxed

    async def fetch(self, instance: Instance) -> InstanceOrigin:
        place = await locate(instance.repo, os.environ)
        base = await place.resolve(instance.base_commit)
        settings = None if instance.settings is None else instance.settings.encode()
        if isinstance(place.source, Repository):
            if self._sandboxed:
                require_out_of_sight(place.source.root)
            settings = _working_settings(place.source.root) if settings is None else settings
        mirror = await self._workspace.mirror(place.repo, base, place.secrets)
        name = re.findall(r"\w[\w.-]*", place.repo.removesuffix(".git")) or ["repo"]
        return InstanceOrigin(mirror, base, name[-1][:50], settings)

    async def make(self, origin: InstanceOrigin, instance: Instance, user: str) -> Path:
        """It borrows the origin's objects. A mirror fetches only those that the base has."""
        # The path is an agent's working folder, and an instance's id could jog a model's memory.
        name = digest(self._root.name, instance.instance_id, origin.base, user)
        root = self._root / name / origin.name
        if not root.exists():
            with self._workspace.private_folder() as folder:
                await _lend(origin.mirror, folder / "repo", origin.base)
                root.parent.mkdir(parents=True, exist_ok=True)
                (folder / "repo").rename(root)
        if origin.settings is None:
            (root / PROJECT_FILE).unlink(missing_ok=True)
        else:
            (root / ".git/draft").write_bytes(origin.settings)
            (root / ".git/draft").replace(root / PROJECT_FILE)
        return root

    async def release(self, root: Path, base: str) -> None:
        """Delete its files and installed dependencies. `patchmesh diff` can still make do."""
        with suppress(GitError), self._workspace.private_folder() as folder:
            mirror = await self._workspace.mirror(str(root), base)
            mirror.home.rename(folder / "mirror")


def require_out_of_sight(path: Path) -> None:
    toolchains = Toolchains().find(toolchain_variables(os.environ), [])
    for folder in (*toolchains, *(mount.at for mount in sandbox.system_mounts())):
        if path.resolve().is_relative_to(folder):
            raise UsageError(f"agents can read all of {folder}, so move {path} out of it")


def _working_settings(root: Path) -> bytes | None:
    """As `run` has it, the working tree's file speaks for its owner."""
    for path in root.iterdir():
        if path.name.lower() == PROJECT_FILE and not path.is_symlink():
            return read_start(path, MAX_FILE_BYTES + 1)
    return None


async def _lend(mirror: Mirror, root: Path, commit: str) -> None:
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
            await _lend(mirror, root / path, inner)
