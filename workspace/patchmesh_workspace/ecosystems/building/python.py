"""Finding the copies and compiled parts of a project in its Python environment."""

import csv
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from posixpath import basename, dirname, join
from typing import NamedTuple

from patchmesh_workspace.ecosystems.record import CheckSandbox, Rebuilder
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.system.files import FileAccessError, Files

_NATIVE_OUTPUT = re.compile(r".*\.(so|pyd|dylib|c|cpp)|(.*/)?(build|target)")
# A variable or an option that changes how a package is built, and that a rebuild would lack.
_BUILD_OPTIONS = re.compile(
    r"(?<! PAT)\w=\S* .*\b(pip|uv|poetry) | -C|--config-setting|--no-build-isol"
)


class _Distribution(NamedTuple):
    """A package that was installed from a folder."""

    url: str
    editable: bool
    location: str  # its site-packages, relative to the environment
    files: list[str]  # relative to `location`, without bytecode, metadata and programs


def _local_distributions(venv: Path) -> Iterator[_Distribution]:
    for found in venv.glob("lib/python*/site-packages/*.dist-info/direct_url.json"):
        info = str(found.parent.relative_to(venv))
        # A set-up could have left links here, which `Files` does not follow out of the folder.
        errors = (OSError, FileAccessError, ValueError, LookupError, TypeError, AttributeError)
        with suppress(*errors, csv.Error), Files(venv) as files:
            origin = json.loads(files.read(f"{info}/direct_url.json"))
            editable = bool(origin["dir_info"].get("editable"))
            rows = csv.reader(files.read(f"{info}/RECORD").decode().splitlines())
            names = [r[0] for r in rows if r and not re.search(r"\.\./|-info/|\.pyc$|^/", r[0])]
            yield _Distribution(str(origin["url"]), editable, dirname(info), names)


def built_inside(folder: Path) -> list[str]:
    """Return the files of an environment that were copied or compiled from a local project."""
    return [
        join(package.location, name)
        for package in _local_distributions(folder)
        for name in package.files
        if not package.editable or name.endswith((".so", ".pyd", ".dylib"))
    ]


def sources_of_copies(environment: Path, root: Path, tree: Tree) -> list[str]:
    """Return the folders with the sources of what was installed from `root` without `-e`."""
    folders = []
    for package in _local_distributions(environment):
        if not package.editable and f"{package.url}/".startswith(f"{root.as_uri()}/"):
            for name in [name for name in package.files if name.endswith(".py")]:
                paths = tree.with_component(basename(name))
                if same := [path for path in paths if f"/{path}".endswith(f"/{name}")]:
                    folders.append(min(same, key=len).removesuffix(name))
                    break
    return folders


def needs_no_build(path: str, tree: Tree, output: Sequence[str]) -> bool:
    """Return whether a path is a document, a test or a plain module beside extension modules."""
    if not all(map(_NATIVE_OUTPUT.fullmatch, output)):
        return False
    name = basename(path)
    if not name.endswith(".py"):
        return name.endswith((".md", ".rst"))
    is_compiled = any(basename(built).startswith(name.removesuffix("py")) for built in output)
    is_module = name.startswith("test_") or join(dirname(path), "__init__.py") in tree
    return is_module and not is_compiled and "build" not in name and name != "setup.py"


async def rebuilders(
    sandbox: CheckSandbox, setup: Sequence[str], venvs: Sequence[str]
) -> list[Rebuilder]:
    """Return how to build the local packages of each virtual environment without the network."""
    if any(map(_BUILD_OPTIONS.search, setup)):
        return []
    script = (Path(__file__).parent / "rebuild_packages.py").read_bytes()
    source = shlex.quote(str(await sandbox.keep_output("rebuild_packages.py", script)))
    kept = '"$PATCHMESH_TOOLS/rebuild_packages.py"'
    commands = [f"{shlex.quote(f'./{venv}/bin/python')} {kept}" for venv in venvs]
    return [Rebuilder(f"cp {source} {kept} && {each} prepare", each) for each in commands]
