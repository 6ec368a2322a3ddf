"""Reading a change: which of its files are tests, and which code it adds or alters."""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple, Self

from patchmesh_domain.task.project import Project
from patchmesh_workspace.checks.definitions import TouchedFiles, touched_definitions
from patchmesh_workspace.git.batch_read import read_files
from patchmesh_workspace.git.commands import names
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.source.analysis import (
    Function,
    SourceFile,
    analyze,
    is_source,
    with_inline_tests,
)

_MAX_PARSED_BYTES = 2_000_000  # a larger file is generated, and is checked as a whole
_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


class Hunk(NamedTuple):
    """The lines that one edit replaces, and those that replace them. Both count from 0."""

    old: range
    new: range


@dataclass
class SourceChange:
    """One changed source file. A version that does not exist has no content."""

    path: str
    old: bytes
    new: bytes
    # None if the file is too large, or if its language is only checked at the level of files.
    before: SourceFile | None
    after: SourceFile | None
    needs_run: bool  # its code was changed, and not only deleted, moved or commented
    functions: list[Function] = field(default_factory=list)  # the new and changed ones
    hunks: list[Hunk] = field(default_factory=list)

    @property
    def edits_inline_tests(self) -> bool:
        old, new = (parsed.inline_tests if parsed else b"" for parsed in (self.before, self.after))
        return old != new

    @property
    def lines(self) -> set[int]:
        """The numbers of the new lines inside the changed functions."""
        added = {index + 1 for hunk in self.hunks for index in hunk.new}
        spans = (range(each.first_line, each.last_line + 1) for each in self.functions)
        return {line for span in spans for line in span if line in added}


@dataclass
class Change:
    """The difference between two commits, with each file in exactly one category."""

    base: str
    commit: str
    before: Tree
    after: Tree
    definitions: TouchedFiles  # tests, their data and their settings
    sources: list[SourceChange]
    other: list[str]  # documents, data, manifests and so on
    renames: dict[str, str]  # from the old path to the new
    # The old and the new content of each file with edited tests, by its new path. For a source file
    # with inline tests, the two differ only in those.
    test_code: dict[str, tuple[bytes, bytes]]

    @classmethod
    async def read(cls, mirror: Mirror, project: Project, base: str, commit: str) -> Self:
        before, after, changed, definitions, moves = await asyncio.gather(
            mirror.tree(base),
            mirror.tree(commit),
            mirror.changed(base, commit),
            touched_definitions(mirror, project, commit, base),
            mirror.git("diff-tree", "-r", "-z", "-M", "--diff-filter=R", base, commit),
        )
        defining = set(definitions.everything)
        rest = [path for path in changed if path not in defining]
        scripts = await _scripts(mirror, commit, rest)
        paths = [path for path in rest if is_source(path) or path in scripts]
        tests = [path for path in definitions.tests if is_source(path)]
        old, new = await asyncio.gather(
            *(read_files(mirror, each, paths + tests, _MAX_PARSED_BYTES) for each in (base, commit))
        )
        fields = names(moves)
        renames = dict(zip(fields[1::3], fields[2::3], strict=True))
        moved = {
            path
            for info, path in zip(fields[::3], fields[2::3], strict=True)
            if info[-4:] == "R100"
        }
        sources = await asyncio.to_thread(_compare_sources, paths, old, new, after, moved)
        origins = {new_path: old_path for old_path, new_path in renames.items()}
        for source in sources:
            if source.needs_run and source.after:
                source.hunks = await _hunks(mirror, (base, commit), source, origins)
        other = [path for path in rest if not (is_source(path) or path in scripts)]
        test_code = {
            path: (old.get(origins.get(path, path)) or b"", content)
            for path in tests
            if (content := new.get(path))
        }
        test_code |= await asyncio.to_thread(_inline_test_code, sources)
        return cls(base, commit, before, after, definitions, sources, other, renames, test_code)

    @property
    def with_inline_tests(self) -> list[SourceChange]:
        """The source files whose inline tests or doctests were added, changed or removed."""
        return [source for source in self.sources if source.edits_inline_tests]


async def _scripts(mirror: Mirror, commit: str, paths: list[str]) -> set[str]:
    """Return the files without an extension that a `#!` line shows to be programs."""
    unknown = [path for path in paths if not PurePosixPath(path).suffix]
    contents = await read_files(mirror, commit, unknown, _MAX_PARSED_BYTES)
    return {path for path, content in contents.items() if content and content.startswith(b"#!")}


def _inline_test_code(sources: list[SourceChange]) -> dict[str, tuple[bytes, bytes]]:
    edited = (source for source in sources if source.edits_inline_tests and source.new)
    return {s.path: (with_inline_tests(s.path, s.new, s.old), s.new) for s in edited}


def _compare_sources(
    paths: list[str],
    old: dict[str, bytes | None],
    new: dict[str, bytes | None],
    tree: Tree,
    moved: set[str],
) -> list[SourceChange]:
    sources = []
    for path in paths:
        versions = old.get(path), new.get(path)
        before, after = (None if text is None else analyze(path, text) for text in versions)
        same_code = before is not None and after is not None and before.code == after.code
        needs_run = path in tree and path not in moved and not same_code
        contents = versions[0] or b"", versions[1] or b""
        sources.append(SourceChange(path, *contents, before, after, needs_run))
    _find_changed_functions(sources)
    return sources


def _find_changed_functions(sources: list[SourceChange]) -> None:
    """Fill in each file's `functions`. One that has only moved, even between files, is left out."""
    removed: Counter[bytes] = Counter()
    for source in sources:
        old = Counter(
            (f.name, f.fingerprint) for f in (source.before.functions if source.before else ())
        )
        for function in source.after.functions if source.after else ():
            if old[function.name, function.fingerprint] > 0:
                old[function.name, function.fingerprint] -= 1
            else:
                source.functions.append(function)
        removed.update(fingerprint for _, fingerprint in old.elements())
    for source in sources:
        added, source.functions = source.functions, []
        for function in added:
            if removed[function.fingerprint] > 0:
                removed[function.fingerprint] -= 1
            elif source.needs_run:
                source.functions.append(function)


async def _hunks(
    mirror: Mirror, commits: tuple[str, str], source: SourceChange, origins: dict[str, str]
) -> list[Hunk]:
    origin = origins.get(source.path, source.path)
    if not source.old and origin == source.path:
        return [Hunk(range(0), range(source.new.count(b"\n") + 1))]
    options = ("-r", "-p", "-M", "-U0", "--text")
    diff = await mirror.git("diff-tree", *options, *commits, "--", origin, source.path)
    return [Hunk(_span(m[1], m[2]), _span(m[3], m[4])) for m in _HUNK.finditer(diff)]


def _span(start: bytes, length: bytes | None) -> range:
    """Convert one side of a hunk's header. An empty side names the line before it."""
    count = int(length or 1)
    first = int(start) - 1 if count else int(start)
    return range(first, first + count)
