"""How a checkout is put together: its mounts or copies, and its commands' environment."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Literal, NamedTuple

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_workspace.ecosystems import catalog
from patchmesh_workspace.ecosystems.ecosystem import CommandEnvironment
from patchmesh_workspace.environments.dependencies import Dependencies, relocate
from patchmesh_workspace.environments.private_files import Replacements
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.sandbox import bubblewrap as sandbox
from patchmesh_workspace.sandbox.bubblewrap import Mount
from patchmesh_workspace.sandbox.limits import Limits
from patchmesh_workspace.sandbox.renames import RenameSupervisor
from patchmesh_workspace.sandbox.seatbelt import seatbelt
from patchmesh_workspace.sandbox.shell import Launch
from patchmesh_workspace.system.processes import call

Confinement = Literal["bubblewrap", "seatbelt", "none"]

TOOLS = ".patchmesh-tools"
_FIXED = {
    "CI": "true",
    "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "USER": sandbox.USER,
}


class Isolation(NamedTuple):
    """How commands are confined on this machine."""

    confinement: Confinement
    overlays: bool = False
    renames: RenameSupervisor | None = None  # without one, the repository's files are a copy

    @property
    def checkouts_are_overlays(self) -> bool:
        return self.overlays and self.renames is not None


@dataclass(frozen=True)
class Layout:
    folder: Path  # the step's own, on the host
    template: Path
    repo_path: Path  # where mounts put the checkout
    dependencies: Dependencies
    isolation: Isolation
    limits: Limits

    @property
    def confinement(self) -> Confinement:
        return self.isolation.confinement

    @property
    def changed_files(self) -> Path:
        """On the host: an overlay's upper folder, or a whole copy."""
        return self.folder / "files"

    @property
    def root(self) -> Path:
        """At the repository's own path, an editable install imports the checkout's code."""
        return self.repo_path if self.confinement == "bubblewrap" else self.changed_files

    async def make_folders(self) -> None:
        for name in ("tmp", "home", "control", "shm"):
            (self.folder / name).mkdir()
        if self.isolation.checkouts_are_overlays:
            self.changed_files.mkdir()
        else:
            await _copy(self.template, self.changed_files)

    async def copy_dependencies(self) -> None:
        """Where they cannot be mounted. Call it once the checkout is at its commit."""
        if self.confinement != "bubblewrap" and self.dependencies.lender:
            for path in self.dependencies.folders:
                target = self.changed_files / path
                if target.parent.resolve() == target.parent and target.parent.is_dir():
                    await _copy(Path(self.dependencies.lender, path), target)
            await relocate(self.dependencies, self.changed_files)

    def launch(
        self,
        readable: Iterable[Path],
        private: Path,
        variables: Mapping[str, str],
        tree: Tree,
        ports: Sequence[int] = (),
        replaced: Mapping[Path, Replacements] = MappingProxyType({}),
    ) -> Launch:
        """`private` stays hidden even if it lies in a readable folder.

        `replaced` has the files to replace in each mounted folder, by its path in the sandbox.
        """
        control = self.folder / "control"
        env = self._environment(variables, tree)
        if self.confinement == "bubblewrap":
            mounts = self._mounts(readable, private, Path(env["HOME"]), replaced)
            argv, renames = sandbox.bubblewrap(mounts, self.root), self.isolation.renames
            return Launch(argv, True, env, self.folder, control, sandbox.CONTROL, renames)
        jail = []
        if self.confinement == "seatbelt":
            writable = [self.root, self.folder / "tmp", self.folder / "home"]
            denied = [at / name for at, files in replaced.items() for name in files]
            jail = seatbelt(readable, writable, control, ports, denied)
        return Launch(jail, False, env, self.root, control, control)

    def _mounts(
        self,
        readable: Iterable[Path],
        private: Path,
        home: Path,
        replaced: Mapping[Path, Replacements],
    ) -> list[Mount]:
        visible = [*sandbox.system_mounts(), *map(sandbox.read_only, readable)]
        for mount in list(visible):
            visible += self._covers(mount.at, replaced.get(mount.at, {}))
        if any(private.is_relative_to(mount.at) for mount in visible):
            visible.append(sandbox.hidden(private))
        mounts = [
            sandbox.writable(self.folder / "tmp", Path("/tmp")),
            sandbox.writable(self.folder / "shm", Path("/dev/shm")),
            sandbox.writable(self.folder / "home", home),
            sandbox.read_only(self.folder / "control", sandbox.CONTROL),
            *sandbox.identity_mounts(self.folder),
            *sandbox.private_devices(self.folder),
            *visible,
        ]
        if self.isolation.checkouts_are_overlays:
            mounts.append(_overlay(self.template, self.changed_files, self.root))
        else:
            mounts.append(sandbox.writable(self.changed_files, self.root))
        for number, path in enumerate(self.dependencies.folders):
            source, at = Path(self.dependencies.lender, path).resolve(), self.root / path
            if self.isolation.overlays:
                upper = self.folder / f"layer{number}"
                mounts.append(_overlay(source, upper, at))
                # In the upper layer they can be edited, and stay replaced if they are moved.
                _write_all(upper, replaced.get(at, {}))
            else:
                mounts += [sandbox.read_only(source, at), *self._covers(at, replaced.get(at, {}))]
        return mounts

    def _covers(self, at: Path, files: Replacements) -> Iterator[Mount]:
        """Mounts that replace files of a read-only folder. One serves for a whole `bin`."""
        by_folder: dict[Path, Replacements] = {}
        for name, content in files.items():
            path = at / name
            by_folder.setdefault(path.parent, {})[path.name] = content
        for folder, contents in by_folder.items():
            layer = self.folder / f"cover-{os.urandom(6).hex()}"
            if self.isolation.overlays and folder.name == "bin":
                _write_all(layer, contents)
                yield sandbox.read_only_overlay(folder, layer)
                continue
            for name, content in contents.items():
                cover = self.folder / (f"{layer.name}-{name}" if content else "empty")
                cover.write_bytes(content)
                yield sandbox.read_only(cover, folder / name)

    def _environment(self, variables: Mapping[str, str], tree: Tree) -> dict[str, str]:
        env = _FIXED | catalog.merge(lambda e: e.variables) | dict(variables) | self._places()
        path: list[str] = []
        installed, venvs = self.dependencies.installed, self.dependencies.venvs
        for ecosystem in catalog.ECOSYSTEMS:
            ecosystem.activate(CommandEnvironment(env, path, self.root, tree, installed, venvs))
        if installed:
            tools = self.root / TOOLS
            env["PATCHMESH_TOOLS"] = str(tools)
            env |= {
                name: str(tools / at)
                for name, at in catalog.merge(lambda e: e.tool_folders).items()
            }
            path.append(str(tools / "bin"))
        for entry in filter(os.path.isabs, variables.get("PATH", "").split(":")):
            # Without mounts, the user's own .venv would import the user's own code.
            if self.root == self.repo_path or not Path(entry).is_relative_to(self.repo_path):
                path.append(entry)
        env["PATH"] = ":".join(dict.fromkeys([*path, "/usr/bin", "/bin"]))
        return env

    def _places(self) -> dict[str, str]:
        home = Path.home()
        if self.confinement == "bubblewrap":
            return {"HOME": str(home if home.name else "/home"), "TMPDIR": "/tmp"}
        if self.confinement == "none":
            return {"HOME": str(home), "TMPDIR": str(self.folder / "tmp")}
        places = {"HOME": str(self.folder / "home"), "TMPDIR": str(self.folder / "tmp")}
        return places | {
            name: str(home / at) for name, at in catalog.merge(lambda e: e.home_folders).items()
        }


def _overlay(lower: Path, upper: Path, at: Path) -> Mount:
    work = upper.with_suffix(".work")
    upper.mkdir(exist_ok=True)
    work.mkdir()
    return sandbox.overlay(lower, upper, work, at)


def _write_all(folder: Path, files: Replacements) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


async def _copy(source: Path, target: Path) -> None:
    flags = ["-a", "--reflink=auto"] if sys.platform == "linux" else ["-Rpc"]
    done = await call("cp", *flags, source, target)
    if done.code:
        raise EnvironmentProblem(f"cannot copy a checkout: {done.errors[:600]}")
