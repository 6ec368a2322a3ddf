"""How a checkout is assembled: its mounts or copies, and the environment of its commands."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_workspace.ecosystems import catalog
from patchmesh_workspace.ecosystems.record import TOOLS, CommandEnvironment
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

# Tests can depend on any variable, so these are only what a terminal or a CI system would set too.
_FIXED_VARIABLES = {
    "CI": "true",
    "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
    "TERM": "xterm",
    "USER": sandbox.USER,
}
# Tests that commit in repositories of their own rely on the developer having one.
_GIT_IDENTITY = "[user]\nname = patchmesh\nemail = patchmesh@localhost\n"


class Isolation(NamedTuple):
    """The kind of sandbox on this machine, and the overlay features that work in it."""

    confinement: Confinement
    overlays: bool = False
    renames: RenameSupervisor | None = None  # required for a checkout to be an overlay

    @property
    def namespaced(self) -> bool:
        """Whether the sandbox has its own mounts, processes and network."""
        return self.confinement == "bubblewrap"

    @property
    def checkouts_are_overlays(self) -> bool:
        return self.overlays and self.renames is not None


class KeptOutput(NamedTuple):
    """The build output that a checkout starts with."""

    path: Path
    folders: tuple[str, ...] = ()  # relative to the repository, or to the home folder with ~/
    size: int = 0

    def place(self, folder: str) -> Path:
        """Return where one of the folders is stored."""
        return self.path / (f"home/{folder[2:]}" if folder.startswith("~/") else f"tree/{folder}")

    @property
    def in_home(self) -> list[str]:
        return [folder for folder in self.folders if folder.startswith("~/")]


@dataclass(frozen=True)
class Layout:
    """The folders of one checkout, and the command that starts its sandbox."""

    folder: Path  # the step's private folder on the host
    template: Path  # a cached checkout of a nearby commit, to overlay or copy
    repo_path: Path  # where bubblewrap mounts the checkout
    dependencies: Dependencies
    isolation: Isolation
    limits: Limits
    kept: KeptOutput | None = None

    @property
    def disk_limit(self) -> int:
        """The most that the step's folder may hold. Kept output does not count if it is copied."""
        return self.limits.disk + (self.kept.size if self.kept else 0)

    def written_to(self, folder: str) -> Path | None:
        """Return the host folder with the writes to a folder of `KeptOutput`, if there are any."""
        own = self.folder.resolve()
        path = own / (f"home/{folder[2:]}" if folder.startswith("~/") else f"files/{folder}")
        return path if path.is_dir() and path.resolve() == path else None

    @property
    def changed_files(self) -> Path:
        """The host folder that receives writes: an overlay's upper layer, or a full copy."""
        return self.folder / "files"

    @property
    def root(self) -> Path:
        """The checkout's path as its commands see it.

        Under bubblewrap this is the repository's own path, so that the user's editable install
        imports the checkout's code.
        """
        return self.repo_path if self.isolation.namespaced else self.changed_files

    async def make_folders(self) -> None:
        for name in ("tmp", "home", "control", "shm"):
            (self.folder / name).mkdir()
        (self.folder / "home/.gitconfig").write_text(_GIT_IDENTITY)
        if self.isolation.checkouts_are_overlays:
            self.changed_files.mkdir()
        else:
            await _copy(self.template, self.changed_files)

    def write_tags(self, targets: Mapping[str, str]) -> None:
        """Give the checkout tags, by name. Call it before the sandbox starts."""
        if targets:
            rows = "".join(f"{target} refs/tags/{name}\n" for name, target in targets.items())
            _write_all(self.changed_files, {".git/packed-refs": rows.encode()})

    async def copy_kept_output(self) -> None:
        """Copy the kept build output if it cannot be overlaid. Call it after checking out."""
        if self.kept and not self.isolation.checkouts_are_overlays:
            await _copy(f"{self.kept.path}/tree/.", self.changed_files)
            if self.kept.in_home:
                await _copy(f"{self.kept.path}/home/.", self.folder / "home")

    async def copy_dependencies(self) -> None:
        """Copy the dependency folders if they cannot be mounted. Call it after checking out."""
        if not self.isolation.namespaced and self.dependencies.source_dir:
            for path in self.dependencies.folders:
                target = self.changed_files / path
                if target.parent.resolve() == target.parent and target.parent.is_dir():
                    await _copy(Path(self.dependencies.source_dir, path), target)
            await relocate(self.dependencies, self.changed_files)

    def launch(
        self,
        readable: Iterable[Path],
        private: Path,
        variables: Mapping[str, str],
        tree: Tree,
        ports: Sequence[int],
        replaced: Mapping[Path, Replacements],
    ) -> Launch:
        """Return how to start the sandbox.

        `readable` folders are visible read-only, but `private` stays hidden even inside one of
        them. `ports` are the loopback ports that Seatbelt allows. `replaced` has the files to
        replace in each mounted folder, keyed by the folder's path in the sandbox.
        """
        control = self.folder / "control"
        env = self._environment(variables, tree)
        if self.isolation.namespaced:
            mounts = self._mounts(readable, private, replaced)
            argv, renames = sandbox.bubblewrap(mounts, self.root), self.isolation.renames
            return Launch(argv, True, env, self.folder, control, sandbox.CONTROL, renames)
        wrapper = []
        if self.isolation.confinement == "seatbelt":
            writable = [self.root, self.folder / "tmp", self.folder / "home"]
            denied = [at / name for at, files in replaced.items() for name in files]
            wrapper = seatbelt(readable, writable, control, ports, denied)
        return Launch(wrapper, False, env, self.root, control, control)

    def _mounts(
        self, readable: Iterable[Path], private: Path, replaced: Mapping[Path, Replacements]
    ) -> list[Mount]:
        visible = [*sandbox.system_mounts(), *map(sandbox.read_only, readable)]
        for mount in list(visible):
            visible += self._replacement_mounts(mount.at, replaced.get(mount.at, {}))
        if any(private.is_relative_to(mount.at) for mount in visible):
            visible.append(sandbox.hidden(private))
        home = Path(self._folder_variables()["HOME"])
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
            mounts += self._overlays(home)
        else:
            mounts.append(sandbox.writable(self.changed_files, self.root))
        for number, path in enumerate(self.dependencies.folders):
            source, at = Path(self.dependencies.source_dir, path).resolve(), self.root / path
            if self.isolation.overlays:
                upper = self.folder / f"layer{number}"
                mounts.append(sandbox.overlay(source, upper, at))
                # In the upper layer, the replacements are writable and survive being moved.
                _write_all(upper, replaced.get(at, {}))
            else:
                mounts.append(sandbox.read_only(source, at))
                mounts += self._replacement_mounts(at, replaced.get(at, {}))
        return mounts

    def _overlays(self, home: Path) -> Iterator[Mount]:
        """Yield the overlay of the checkout, and those of the kept output in the home folder."""
        checkout = sandbox.overlay(self.template, self.changed_files, self.root)
        if not self.kept:
            yield checkout
            return
        # A lower layer, unlike a mount of its own, lets a command delete the output's folder.
        lowest = ("--overlay-src", str(self.kept.path / "tree"))
        yield checkout._replace(flags=(*lowest, *checkout.flags))
        for folder in self.kept.in_home:
            upper = self.folder / "home" / folder[2:]
            upper.parent.mkdir(parents=True, exist_ok=True)
            yield sandbox.overlay(self.kept.place(folder), upper, home / folder[2:])

    def _replacement_mounts(self, at: Path, files: Replacements) -> Iterator[Mount]:
        """Yield mounts that replace files in a read-only folder.

        Mounts are slow, so the many files of a `bin` folder share one overlay where possible.
        """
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
                replacement = self.folder / (f"{layer.name}-{name}" if content else "empty")
                replacement.write_bytes(content)
                yield sandbox.read_only(replacement, folder / name)

    def _environment(self, variables: Mapping[str, str], tree: Tree) -> dict[str, str]:
        env = _FIXED_VARIABLES | catalog.merge(lambda e: e.variables)
        env |= {**variables, **self._folder_variables()}
        path: list[str] = []
        installed, venvs = self.dependencies.installed, self.dependencies.venvs
        for ecosystem in catalog.ecosystems():
            ecosystem.activate(CommandEnvironment(env, path, self.root, tree, installed, venvs))
        if installed:
            tools = self.root / TOOLS
            env["PATCHMESH_TOOLS"] = str(tools)
            for name, subfolder in catalog.merge(lambda e: e.tool_folders).items():
                env[name] = str(tools / subfolder)
            path.append(str(tools / "bin"))
        for entry in filter(os.path.isabs, variables.get("PATH", "").split(":")):
            # Without mounts, the user's .venv would import the working tree, not the checkout.
            if self.root == self.repo_path or not Path(entry).is_relative_to(self.repo_path):
                path.append(entry)
        env["PATH"] = ":".join(dict.fromkeys([*path, "/usr/bin", "/bin"]))
        return env

    def _folder_variables(self) -> dict[str, str]:
        """Return HOME and TMPDIR. Seatbelt moves HOME, so tools must be told their real folders."""
        home = Path.home()
        if self.isolation.namespaced:
            return {"HOME": str(home if home.name else "/home"), "TMPDIR": "/tmp"}
        if self.isolation.confinement == "none":
            return {"HOME": str(home), "TMPDIR": str(self.folder / "tmp")}
        places = {"HOME": str(self.folder / "home"), "TMPDIR": str(self.folder / "tmp")}
        home_folders = catalog.merge(lambda e: e.home_folders)
        return places | {name: str(home / subfolder) for name, subfolder in home_folders.items()}


def _write_all(folder: Path, files: Replacements) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


async def _copy(source: Path | str, target: Path) -> None:
    flags = ["-a", "--reflink=auto"] if sys.platform == "linux" else ["-Rpc"]
    done = await call("cp", *flags, source, target)
    if done.code:
        raise EnvironmentProblem(f"cannot copy a checkout: {done.errors[:600]}")
