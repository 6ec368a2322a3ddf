"""The dependencies that a local repository already has, which a checkout can use as they are."""

import os

from patchmesh_workspace.ecosystems.catalog import name_pattern
from patchmesh_workspace.git.repository import Repository

_BUILT_FILES = r".*\.(so|dylib|mo) | \.tool-versions"  # in addition to each ecosystem's own


async def find_borrowable(repository: Repository) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Folders and files, chosen by name: other ignored files may be secrets."""
    is_dependency = name_pattern(lambda e: e.borrowed_folders).fullmatch
    is_built = name_pattern(lambda e: e.borrowed_files, _BUILT_FILES).fullmatch
    folders, files = [], []
    for item in await repository.untracked():
        if not item.isprintable():
            continue
        path = item.removesuffix("/")
        name = path.rpartition("/")[2]
        real = (repository.root / path).resolve()  # a link must not lend whatever it leads to
        if (is_dependency(real.name) and real.is_dir()) or os.path.isfile(real / "pyvenv.cfg"):
            folders.append(path)
        elif item == path and is_built(name):
            files.append(path)
    return tuple(folders), tuple(await repository.ignored(files))
