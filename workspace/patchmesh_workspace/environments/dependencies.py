"""The untracked files that a checkout needs: borrowed from the user, or installed by setup."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from patchmesh_domain.task.project import FileChange
from patchmesh_workspace.ecosystems.catalog import name_pattern
from patchmesh_workspace.ecosystems.record import TOOLS
from patchmesh_workspace.git.repository import Repository
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.system.files import FileAccessError, Files

_BUILT_FILES = r".*\.(so|dylib|mo) | \.tool-versions"  # in addition to each ecosystem's own


class Dependencies(Struct, frozen=True):
    """Untracked folders and files to add to a checkout, by their paths in the repository."""

    source_dir: str = field(default="", name="lender")  # the folder that contains them
    folders: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    installed: bool = False
    # Without mounts, each checkout has a different path. These are the path of the checkout in
    # which setup ran, and the files and symlinks that contain that path.
    install_root: str = field(default="", name="made_at")
    files_with_root: tuple[str, ...] = field(default=(), name="mention_it")
    commit: str = ""  # the one that setup ran on
    generated: tuple[str, ...] = ()  # the paths that setup made from that commit's sources
    incremental: tuple[str, ...] = ()  # those of them that need not be deleted before a rebuild
    rebuild: tuple[str, ...] = ()  # commands that remake them without the network, if any do
    failed_setups: dict[str, str] = {}  # the error, by the folder of a subproject
    made_with: str = ""  # a hash of the set-up's commands and variables

    def outside_of(self, tree: Tree) -> "Dependencies":
        """Return a copy without paths that the commit tracks or folders that no longer exist."""
        absent = {p for p in self.folders + self.files if p in tree or tree.has_folder(p)}
        folders = [p for p in self.folders if p not in absent and Path(self.source_dir, p).is_dir()]
        files = [p for p in self.files if p not in absent]
        return replace(self, folders=tuple(folders), files=tuple(files))

    @property
    def venvs(self) -> list[str]:
        """The folders that are Python virtual environments: outermost first, then `.venv` first."""
        venvs = [p for p in self.folders if Path(self.source_dir, p, "pyvenv.cfg").exists()]
        return sorted(venvs, key=lambda path: (path.count("/"), path != ".venv", path))


async def find_borrowable(repository: Repository) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the dependency folders and built files in the user's working tree.

    They are chosen by name, because any other ignored file may be a secret.
    """
    is_dependency = name_pattern(lambda e: e.borrowed_folders).fullmatch
    is_built = name_pattern(lambda e: e.borrowed_files, _BUILT_FILES).fullmatch
    folders, files = [], []
    for item in await repository.untracked():
        if not item.isprintable():
            continue
        path = item.removesuffix("/")
        name = path.rpartition("/")[2]
        real = (repository.root / path).resolve()  # judge a symlink by its target, not its name
        if (is_dependency(real.name) and real.is_dir()) or os.path.isfile(real / "pyvenv.cfg"):
            folders.append(path)
        elif item == path and is_built(name):
            files.append(path)
    return tuple(folders), tuple(await repository.ignored(files))


async def copy_files(source_dir: str, paths: Iterable[str], into: Files) -> None:
    """Copy files into a checkout. Symlinks stay symlinks, so they cannot bring in other files."""

    def read() -> list[FileChange]:
        entries = []
        with Files(Path(source_dir)) as files:
            for path in paths:
                with suppress(FileAccessError, OSError):
                    entries.append(files.entry(path))
        return [entry for entry in entries if entry.kind != "gone"]

    if paths:
        await into.apply(await asyncio.to_thread(read))


async def relocate(dependencies: Dependencies, root: Path) -> None:
    """Replace the path at which the dependencies were installed with a checkout's own path.

    All checkouts' paths have the same length, so this is safe in binary files too.
    """
    old, new = os.fsencode(dependencies.install_root), os.fsencode(root)

    def moved(files: Files, paths: list[str]) -> list[FileChange]:
        entries = [e for e in map(files.entry, paths) if e.kind != "gone"]
        return [replace(entry, content=entry.content.replace(old, new)) for entry in entries]

    by_folder: dict[str, list[str]] = {}
    for path in dependencies.files_with_root:  # `Files` does not enter `.git` from the root
        folder = f"{TOOLS}/" if path.startswith(f"{TOOLS}/") else ""
        by_folder.setdefault(folder, []).append(path.removeprefix(folder))
    for folder, paths in by_folder.items():
        with Files(root / folder) as files:
            await files.apply(await asyncio.to_thread(moved, files, paths))
