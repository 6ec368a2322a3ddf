"""The dependencies that a local repository already has, which a checkout can use as they are."""

import os
import re

from patchmesh_workspace.git.repository import Repository

_FOLDERS = re.compile(r"node_modules|.*\.egg-info")
_BUILT_FILES = re.compile(
    r"""(?x) _*version_*\.py | .*\.(so|pyd|dylib|node|mo) | Cargo\.lock
    | \.python-version | \.tool-versions"""
)


async def find_borrowable(repository: Repository) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Folders and files, chosen by name: other ignored files may be secrets."""
    folders, files = [], []
    for item in await repository.untracked():
        if not item.isprintable():
            continue
        path = item.removesuffix("/")
        name = path.rpartition("/")[2]
        real = (repository.root / path).resolve()  # a link must not lend whatever it leads to
        if (_FOLDERS.fullmatch(real.name) and real.is_dir()) or os.path.isfile(real / "pyvenv.cfg"):
            folders.append(path)
        elif item == path and _BUILT_FILES.fullmatch(name):
            files.append(path)
    return tuple(folders), tuple(await repository.ignored(files))
