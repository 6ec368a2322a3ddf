"""Untracked files that a checkout is given: the user's own, or what a set-up command made."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from patchmesh_domain.task.project import FileChange
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.system.files import FileAccessError, Files


class Dependencies(Struct, frozen=True):
    lender: str = ""  # the folder that they are in
    folders: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    installed: bool = False
    # With no mounts, each checkout has another path, which these files and links spell out.
    made_at: str = ""
    mention_it: tuple[str, ...] = ()

    def outside_of(self, tree: Tree) -> "Dependencies":
        """Without what the commit has itself, or the lender has no more."""
        absent = {p for p in self.folders + self.files if p in tree or tree.has_folder(p)}
        folders = [p for p in self.folders if p not in absent and Path(self.lender, p).is_dir()]
        files = [p for p in self.files if p not in absent]
        return replace(self, folders=tuple(folders), files=tuple(files))

    @property
    def venvs(self) -> list[str]:
        found = [path for path in self.folders if Path(self.lender, path, "pyvenv.cfg").exists()]
        return sorted(found, key=lambda path: (path.count("/"), path != ".venv", path))


async def copy_files(lender: str, paths: Iterable[str], into: Files) -> None:
    """Links are copied as links, so none can bring in a file from elsewhere."""

    def read() -> list[FileChange]:
        found = []
        with Files(Path(lender)) as files:
            for path in paths:
                with suppress(FileAccessError, OSError):
                    found.append(files.entry(path))
        return [entry for entry in found if entry.kind != "gone"]

    if paths:
        await into.apply(await asyncio.to_thread(read))


async def relocate(dependencies: Dependencies, root: Path) -> None:
    """Checkouts' paths are equally long, so that this is safe in a binary file too."""
    old, new = os.fsencode(dependencies.made_at), os.fsencode(root)

    def moved(files: Files) -> list[FileChange]:
        entries = map(files.entry, dependencies.mention_it)
        return [
            replace(e, content=e.content.replace(old, new)) for e in entries if e.kind != "gone"
        ]

    with Files(root) as files:
        await files.apply(await asyncio.to_thread(moved, files))
