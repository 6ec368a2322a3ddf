"""Finding the changed files that are tests, or that configure how tests are run.

A change can make failing checks pass by editing these files instead of the code. So the executor
also runs the base's versions of them against the new code.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import NamedTuple

from patchmesh_domain.task.project import Project
from patchmesh_workspace.ecosystems import catalog
from patchmesh_workspace.git.commands import GitError, names
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.git.tree import Tree

# Test files and folders in any language. Each ecosystem adds its own.
_TEST_FILES = r"tests/.* | [^/]*\.(snap|golden|bats)"
# These folder names also occur among sources, so they count only at the root or a package's root.
_TEST_FOLDER = re.compile(r"(([^/]+/[^/]+/)?test|spec)/.*")
# Files that may be scripts of a check. They count only if a check really calls them.
_SCRIPT = re.compile(
    r"""(?x) (.*/)? ([^/]*\.(ba)?sh
    | ([\w-]*[-_]|run)? (check|verify|test|lint|ci|smoke|e2e)s? ([-_][\w-]*)? (\.\w+)?)"""
)
_SCRIPT_RUNNERS = r"(ba|z|da)?sh|ruby|perl|source|\.|exec|env|timeout|if|then|do|\$.*"
_MAX_SCRIPTS = 50


class TouchedFiles(NamedTuple):
    """The test files and test settings that a commit adds, changes or deletes."""

    tests: list[str]
    settings: list[str]
    narrowed: list[str]  # same as `tests` if running only those files is enough; otherwise empty

    @property
    def everything(self) -> list[str]:
        return self.tests + self.settings


async def touched_definitions(mirror: Mirror, project: Project, commit: str) -> TouchedFiles:
    """Return the test files and test settings that differ between the base and a commit."""
    before, after = await mirror.tree(project.base), await mirror.tree(commit)
    changed = await mirror.changed(project.base, commit)
    has_scripts = any(map(_SCRIPT.fullmatch, changed))
    called = await _called_scripts(mirror, project, before) if has_scripts else ()
    is_settings = catalog.name_pattern(lambda e: e.test_settings).fullmatch
    is_test = catalog.name_pattern(lambda e: e.test_files, _TEST_FILES).fullmatch
    is_declared = catalog.name_pattern(lambda e: e.declared_test_files).fullmatch
    tests, settings = [], []
    for path in changed:
        if (
            is_settings(path)
            or _shadows_runner(path, before)
            or (_SCRIPT.fullmatch(path) and path.rpartition("/")[2] in called)
            or await _test_sections_differ(mirror, path, (project.base, commit))
        ):
            settings.append(path)
        elif is_test(path) or _TEST_FOLDER.fullmatch(path):
            added_or_removed = path not in before or path not in after
            # The base's version cannot be restored without the source file that declares it.
            if not (added_or_removed and is_declared(path)):
                tests.append(path)
    independent = tests and not settings and await _are_independent(mirror, project.base, tests)
    return TouchedFiles(tests, settings, tests if independent else [])


def _shadows_runner(path: str, before: Tree) -> bool:
    """Return whether a new file would be loaded in place of the test runner, or as its plugin."""
    matches = (re.fullmatch(e.runner_shadows, path) for e in catalog.ecosystems())
    return path not in before and any(m and not before.has_folder(m[1]) for m in matches)


async def _are_independent(mirror: Mirror, base: str, tests: list[str]) -> bool:
    """Return whether the test files can be run on their own, and no other file mentions them."""
    if not all(map(catalog.name_pattern(lambda e: e.selectable_test_files).fullmatch, tests)):
        return False
    modules = "\n".join(PurePosixPath(path).stem for path in tests)
    same_language = {f"*{PurePosixPath(path).suffix}" for path in tests}
    search = ("grep", "-lzwF", "-f", "-", base, "--", *same_language)
    with suppress(GitError):  # git grep fails when it finds nothing
        file_names = await mirror.git(*search, input=modules.encode(), GIT_LITERAL_PATHSPECS="0")
        return {name.partition(":")[2] for name in names(file_names)} <= set(tests)
    return True


async def _called_scripts(mirror: Mirror, project: Project, tree: Tree) -> set[str]:
    """Return the names of the files that the checks may run, directly or through other scripts."""
    called = {name for check in project.checks for name in _programs(check.command)}
    callers = catalog.collect(lambda e: e.script_files)
    unread = [path for path in tree.paths if path.endswith((".sh", ".bash")) or path in callers]
    for _ in range(_MAX_SCRIPTS):
        path = next((p for p in unread if p in callers or p.rpartition("/")[2] in called), None)
        if path is None:
            break
        unread.remove(path)
        content = await mirror.read(project.base, path) or b""
        called.update(_programs(content.decode(errors="replace")))
    return called


def _programs(script: str) -> Iterator[str]:
    """Yield the file names that a script may run. A mere argument, as of a linter, is left out."""
    is_runner = catalog.name_pattern(lambda e: e.script_runners, _SCRIPT_RUNNERS).fullmatch
    for command in re.split(r'[\n;&|]|": *"|commands *=', script):
        words = [word.strip("\"'@-,()") for word in command.split() if "=" not in word]
        file_names = [word.rpartition("/")[2] for word in words if word]
        yield from file_names if file_names and is_runner(file_names[0]) else file_names[:1]
        if "dirname" in command:  # as in `$(dirname $0)/run.sh`, where the program is not first
            yield from file_names


async def _test_sections_differ(mirror: Mirror, path: str, commits: Sequence[str]) -> bool:
    """Return whether the test settings inside a file such as package.json have changed.

    The rest of such a file does not count: it lists dependencies, which the new code may need.
    """
    for pattern, differ in catalog.merge(lambda e: e.test_sections).items():
        if fnmatchcase(path.rpartition("/")[2], pattern):
            return differ(*[await mirror.read(commit, path) for commit in commits])
    return False
