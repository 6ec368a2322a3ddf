"""Running only some of a JavaScript or TypeScript project's tests.

This module decides which files are needed, and runners/report.cjs passes that on to the runner.
"""

import asyncio
import re
from pathlib import PurePosixPath

from patchmesh_workspace.ecosystems.record import SKIP, CheckSandbox, Selection
from patchmesh_workspace.ecosystems.selection.shared import (
    export_selection,
    plain_names,
    read_texts,
    split_command,
    with_users,
)

_SCRIPT = re.compile(r".*\.(?:[cm]?[jt]sx?|coffee|vue|svelte)")
_IN_TESTS = re.compile(r"(?:^|[/._-])(?:test|spec)s?[/._-]")
_RUNNER = r"(?:npx |[\w./-]*/)?(?:jest|vitest|mocha|ava|tape?|uvu)|node --test"
_OTHER_LANGUAGE = re.compile(r"[^:]*\.(?:py|rs)(?:::|$)")


async def select(sandbox: CheckSandbox, command: str, selection: Selection) -> str | None:
    if not sandbox.tree.with_component("package.json"):
        return None
    scripts = list(filter(_SCRIPT.fullmatch, sandbox.tree.paths))
    files = await asyncio.to_thread(_needed_files, sandbox, scripts, selection)
    if files == [] and split_command(command, _RUNNER):
        return SKIP
    settings = {
        "root": str(sandbox.root),
        "files": files,
        "others": sorted(set(scripts).difference(files or ())),
        "without": selection.without,
    }
    return f"{await export_selection(sandbox, 'node', settings)}; {command}"


def _needed_files(
    sandbox: CheckSandbox, scripts: list[str], selection: Selection
) -> list[str] | None:
    """Return the files that define the selected tests or import those that do, or None for all."""
    if not (selection.files or selection.tests):
        return None
    files = list(read_texts(sandbox, filter(_SCRIPT.fullmatch, selection.files)))
    tests = [test for test in plain_names(selection.tests) if not _OTHER_LANGUAGE.match(test)]
    if not (files or tests):
        return []
    texts = read_texts(sandbox, filter(_IN_TESTS.search, scripts))
    for test in tests:
        titles = test.split("::")
        if _SCRIPT.fullmatch(titles[0]):
            # node:test names a file relative to its package.
            found = [path for path in scripts if f"/{path}".endswith(f"/{titles[0]}")]
        else:
            found = [path for path, text in texts.items() if all(_quoted(t, text) for t in titles)]
        if not found:
            return None
        files += found
    return sorted({*files, *with_users(filter(texts.__contains__, files), texts, _import_of)})


def _quoted(title: str, text: str) -> bool:
    return any(f"{quote}{title}{quote}" in text for quote in "'\"`")


def _import_of(path: str) -> str:
    return rf"""/{re.escape(PurePosixPath(path).stem)}(?:\.\w+)?["']"""
