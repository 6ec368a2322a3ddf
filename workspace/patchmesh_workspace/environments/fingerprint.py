"""A quick digest of what a project's commands use from this machine, apart from the commit.

It covers names, sizes and modification times, which machines that run the same image have in
common. Large folders are read only near their top, which shows that a package was installed,
removed or upgraded, but may miss an edit deep inside one.
"""

import hashlib
import os
import platform
import stat
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from patchmesh_domain.task.project import Project
from patchmesh_workspace.ecosystems.toolchains import Toolchains, toolchain_variables
from patchmesh_workspace.environments.dependencies import Dependencies
from patchmesh_workspace.system.files import FileAccessError, Files

# After this many entries of a folder, no further subfolder of it is opened.
_BORROWED_ENTRIES = 2000
_TOOLCHAIN_ENTRIES = 100
# Running a program writes to these, without changing what is installed.
_CACHES = ("__pycache__", ".cache", ".vite", ".vite-temp", ".tmp")
# Where packages are installed, relative to an installation or to a version manager's folder.
_PACKAGE_FOLDERS = tuple(
    f"{installation}{packages}"
    for installation in ("", "versions/*/", "installs/*/*/")
    for packages in ("lib/python*/*-packages", "lib/node_modules")
)
_SYSTEM_PACKAGE_LISTS = ("/var/lib/dpkg/status", "/lib/apk/db/installed", "/var/lib/rpm")


def environment_fingerprint(project: Project, secrets: Mapping[str, str]) -> str:
    """Return a digest of the toolchains, borrowed dependencies and grants. It reads the disk."""
    environment = project.environment
    variables = environment.variables or toolchain_variables(os.environ)
    borrowed = Dependencies(project.repo, environment.folders, environment.files)
    facts = (
        (sys.platform, platform.machine(), sorted(variables.items())),
        *_toolchains(variables, [Path(project.repo, venv) for venv in borrowed.venvs]),
        *_borrowed(borrowed),
        *_granted(project, secrets),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _toolchains(variables: Mapping[str, str], venvs: list[Path]) -> Iterator[object]:
    on_path = {Path(p).resolve() for p in variables.get("PATH", "").split(":") if os.path.isabs(p)}
    mounted = Toolchains().find(variables, venvs)
    prefixes = {*mounted, *(folder.parent for folder in on_path)}
    packages = (folder for prefix in prefixes for folder in _package_folders(prefix))
    for path in sorted({*on_path, *mounted, *packages, *map(Path, _SYSTEM_PACKAGE_LISTS)}):
        yield from _listing(path, _TOOLCHAIN_ENTRIES)


def _borrowed(dependencies: Dependencies) -> Iterator[object]:
    for name in (*dependencies.folders, *dependencies.files):
        path = Path(dependencies.source_dir, name)
        for each in (path, *_package_folders(path)):
            yield from _listing(each, _BORROWED_ENTRIES)


def _granted(project: Project, secrets: Mapping[str, str]) -> Iterator[object]:
    grants = project.settings.grants
    yield [secrets.get(name) for name in grants.variables]
    if grants.files and os.path.isabs(project.repo):
        with Files(Path(project.repo)) as files:
            for path in grants.files:
                with suppress(FileAccessError, OSError):
                    entry = files.entry(path)
                    yield path, entry.kind, hashlib.sha256(entry.content).hexdigest()


def _package_folders(prefix: Path) -> list[Path]:
    try:
        return sorted(folder for pattern in _PACKAGE_FOLDERS for folder in prefix.glob(pattern))
    except OSError:
        return []


def _listing(root: Path, limit: int) -> Iterator[object]:
    """Describe a file, or a folder's entries from the top down."""
    yield _describe(str(root))
    folders, count = deque([str(root)]), 0
    while folders and count < limit:
        with suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name in _CACHES:
                    continue
                count += 1
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                    yield entry.path
                else:
                    yield _describe(entry.path)


def _describe(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return path, None
    # A folder's size and time depend on the file system, and on when an image was unpacked.
    if stat.S_ISDIR(status.st_mode):
        return os.path.realpath(path)
    return path, status.st_mode, status.st_size, status.st_mtime_ns
