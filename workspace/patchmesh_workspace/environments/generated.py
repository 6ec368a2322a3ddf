"""Code that a set-up generates or compiles from the project's sources, and how to make it again.

Whatever a set-up leaves, other than third-party packages, is taken to depend on the sources. Tests
must not run the version from another commit, so it is deleted and built again: without the network
if a trial shows that this works, and otherwise by a new install.
"""

import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from patchmesh_domain.text import read_text
from patchmesh_workspace.checkouts.build_caches import folders_of
from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.ecosystems import catalog
from patchmesh_workspace.ecosystems.project_files import ProjectFiles
from patchmesh_workspace.ecosystems.record import TOOLS
from patchmesh_workspace.environments.dependencies import Dependencies
from patchmesh_workspace.git.commands import GitError
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.git.tree import Tree

# Third-party packages, in addition to those that each ecosystem names.
_PACKAGES = r"vendor(/bundle)? | \.bundle | (Gemfile|composer)\.lock"
_BINARIES = (".so", ".dylib", ".pyd", ".node")
_NATIVE_SOURCES = (
    *(".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp"),
    *(".pyx", ".pxd", ".pxi", ".rs", ".f", ".f90"),
)


def generated_among(root: Path, paths: Iterable[str]) -> list[str]:
    """Return what depends on the sources, among and inside a set-up's untracked paths."""
    independent = catalog.name_pattern(
        lambda e: "|".join(filter(None, (e.dependency_folders, e.caches, e.install_output))),
        _PACKAGES,
    )
    locks, generated = catalog.collect(lambda e: e.lock_files), []
    for path in paths:
        if path == TOOLS or path.rpartition("/")[2] in locks:
            continue
        if independent.fullmatch(path) or os.path.lexists(root / path / "pyvenv.cfg"):
            generated += _built_inside(root, path)
        else:
            generated.append(path)
    return generated


def _built_inside(root: Path, folder: str) -> list[str]:
    inside = catalog.collect(lambda e: e.built_inside(root / folder))
    return [f"{folder}/{path}" for path in inside if path.isprintable()]


def without_installers(setup: Iterable[str]) -> list[str]:
    """Return the set-up's commands without the parts that install third-party packages."""
    installs = catalog.output_pattern(lambda e: e.install_commands).search
    steps = ([part for part in step.split(" && ") if not installs(part)] for step in setup)
    return [" && ".join(parts) for parts in steps if parts]


async def try_rebuild(
    checkout: Checkout, generated: Sequence[str], commands: Sequence[str], timeout: int
) -> tuple[str, ...]:
    """Return those of the commands that work offline, or none if they do not remake everything."""
    if len(generated) > 500:
        return ()  # too many paths for one command
    await checkout.run(_deletion(generated), timeout)
    emptied = {path for path in generated if checkout.files.exists(path)}  # the mounted folders
    working = [each for each in commands if not (await checkout.run(each, timeout)).exit_code]
    for path in generated:
        quoted = shlex.quote(f"./{path}")
        is_back = f'test -n "$(ls -A {quoted})"' if path in emptied else f"ls -d {quoted}"
        if (await checkout.run(is_back, timeout)).exit_code:
            return ()
    return tuple(working)


def incremental_among(paths: Sequence[str], tree: Tree) -> tuple[str, ...]:
    """Return the generated folders that their compiler keeps up to date, such as Cargo's."""
    caches = [c for c in catalog.collect(lambda e: e.build_caches) if c.survives_deletions]
    return tuple(
        folder for cache in caches for folder in folders_of(cache, tree) if folder in paths
    )


def rebuild_commands(dependencies: Dependencies) -> list[str]:
    """Return the commands that replace an install's generated code, if that works offline."""
    if not dependencies.rebuild:
        return []
    commands, kept = [], dependencies.incremental
    if deleted := [path for path in dependencies.generated if path not in kept]:
        commands.append(_deletion(deleted))
    if kept:
        changed = f"git diff --name-only --no-renames -z {dependencies.commit} --"
        touch = f"set -o pipefail; {changed} | xargs -0 touch -ch -- .git/HEAD"
        commands.append(f"{touch} || {_deletion(kept)}")
    return [*commands, *dependencies.rebuild]


def failed_build(error: str) -> list[str]:
    """Return commands that report, as a build would, that the set-up fails on a commit."""
    return [f"printf '%s\\n' {shlex.quote(error.replace(chr(0), ''))}; false"]


def _deletion(paths: Sequence[str]) -> str:
    # A mounted folder can only be emptied, and the commit may have begun to track a path.
    listed = shlex.join(f":(literal){path}" for path in paths)
    return f"git clean -ffdxq -- {listed} 2>/dev/null; true"


async def is_outdated(dependencies: Dependencies, mirror: Mirror, commit: str) -> bool:
    """Return whether an install's generated code could be different for a commit."""
    if not dependencies.generated or dependencies.commit == commit:
        return False
    try:
        changed = await mirror.changed(dependencies.commit, commit)
    except GitError:  # the mirror has since been pruned
        return True
    tree, records = await mirror.tree(commit), catalog.ecosystems()
    return not all(
        any(record.needs_no_build(path, tree, dependencies.generated) for record in records)
        for path in changed
    )


async def outdated_binaries(
    borrowed: Dependencies, mirror: Mirror, old: str, new: str
) -> list[str]:
    """Return the user's compiled files, if native sources differ between two commits."""
    if old == new:
        return []
    root = Path(borrowed.source_dir)
    inside = [path for venv in borrowed.venvs for path in _built_inside(root, venv)]
    binaries = [path for path in (*borrowed.files, *inside) if path.endswith(_BINARIES)]
    changed = await mirror.changed(old, new) if binaries else ()
    return binaries if any(path.endswith(_NATIVE_SOURCES) for path in changed) else []


async def borrowed_build(mirror: Mirror, commit: str) -> list[str]:
    """Return the commands that make the generated code which is never borrowed, such as `dist`.

    Their failure is left for the tests to show: by hand, the tests run without them.
    """
    tree, commands = await mirror.tree(commit), []
    for name, build in catalog.merge(lambda e: e.borrowed_builds).items():
        if name in tree:
            text = read_text(await mirror.read(commit, name) or b"", "", strict=False)
            commands += [f"{each} || true" for each in build(ProjectFiles(tree, {name: text}))]
    return commands
