"""Translating between a project in a subfolder and the repository around it.

Outside of this module, files and the tests in them are named from the repository's root.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.checks.results import CheckRun
from patchmesh_workspace.ecosystems.record import CheckSandbox, Selection
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.system.files import Files


@dataclass
class _Subfolder:
    """A checkout as a selector sees it, if the project's folder were the root."""

    checkout: Checkout
    tree: Tree
    root: Path
    tmp_inside: Path
    files: Files

    async def keep_output(self, name: str, content: bytes) -> Path:
        return await self.checkout.keep_output(name, content)


@contextmanager
def seen_from(checkout: Checkout, folder: str) -> Iterator[CheckSandbox]:
    if not folder:
        yield checkout
        return
    with checkout.files.subfolder(folder) as files:
        tree = checkout.tree.inside(folder)
        yield _Subfolder(checkout, tree, checkout.root / folder, checkout.tmp_inside, files)


def selection_in(folder: str, selection: Selection, tree: Tree) -> Selection | None:
    """Return a folder's part of a selection, or None if all that is selected lies elsewhere."""

    def own(names: Iterable[str]) -> list[str]:
        # A name that starts with no file, such as a Go package's, may belong to any project.
        kept = (n for n in names if n.startswith(f"{folder}/") or _file_of(n) not in tree)
        return [name.removeprefix(f"{folder}/") for name in kept]

    if not folder:
        return selection
    files = [path for path in selection.files if path.startswith(f"{folder}/")]
    part = selection._replace(
        files=own(files), tests=own(selection.tests), without=own(selection.without)
    )
    return part if part.files or part.tests or not (selection.files or selection.tests) else None


def named_from_root(run: CheckRun, folder: str, tree: Tree) -> CheckRun:
    """Put the folder before each test's name that starts with a file of that folder."""

    def name(test: str) -> str:
        return f"{folder}/{test}" if f"{folder}/{_file_of(test)}" in tree else test

    return run.with_names(name) if folder else run


def _file_of(test: str) -> str:
    return test.partition("::")[0]
