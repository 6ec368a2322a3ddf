"""Finding the tests whose text a change has edited, for when their old versions cannot be run.

The base's tests do not compile or load if they use something that the change has removed. Running
them then cannot tell which were rewritten, so every test that was edited has to be declared.
"""

import asyncio
import re
from collections.abc import Iterable
from difflib import SequenceMatcher

from patchmesh_workspace.checks.change import Change
from patchmesh_workspace.git.batch_read import read_files
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.source.analysis import is_source, with_inline_tests

# The line that starts a test or suite: a function, a call with a title, or a C++ macro.
_TEST_START = re.compile(
    r"""\b(?:def|fn|func|void|fun)\s++(\w++)
    | \b(?:it|test|specify|describe|suite|TEST_CASE)(?:\.\w++)?\s*+\(?\s*+(?P<quote>["'`])(.*?)(?P=quote)
    | \bTEST\w*+\s*+\(\s*+\w++\s*+,\s*+(\w++)""",
    re.VERBOSE,
)
_PARAMETERS = re.compile(r"[\[(].*")


async def edited_tests(mirror: Mirror, change: Change, tests: Iterable[str]) -> set[str]:
    """Return those of the base's tests whose lines the change has edited."""
    paths = [path for path in change.definitions.tests if is_source(path)]
    old, new = [await read_files(mirror, commit, paths) for commit in (change.base, change.commit)]

    def find() -> set[str]:
        moved = {change.renames.get(path, path): content for path, content in old.items()}
        titles = {path: edited_titles(moved.get(path) or b"", new[path] or b"") for path in new}
        for source in change.with_inline_tests:
            restored = with_inline_tests(source.path, source.new, source.old)
            titles[source.path] = edited_titles(restored, source.new)
        anywhere = {title for of_file in titles.values() for title in of_file}
        found = set()
        for test in tests:
            file, *_ = parts = test.split("::")
            known = titles.get(file, ()) if file in change.after else anywhere
            if any(part in known or _PARAMETERS.sub("", part) in known for part in parts):
                found.add(test)
        return found

    return await asyncio.to_thread(find)


def edited_titles(old: bytes, new: bytes) -> set[str]:
    """Return the titles of the tests that an edit of a file falls into."""
    before, after = (content.decode(errors="replace").splitlines() for content in (old, new))
    starts = [_title(line) for line in after]
    edited: set[str | None] = set()
    for kind, old_start, old_end, start, end in SequenceMatcher(None, before, after).get_opcodes():
        lines = before[old_start:old_end] + after[start:end]
        is_whole_tests = kind != "replace" and any(map(_title, lines))
        if kind != "equal" and not is_whole_tests and "".join(lines).strip():
            enclosing = next(filter(None, reversed(starts[: min(start + 1, end)])), None)
            edited.update([enclosing], starts[start:end])
    return set(filter(None, edited))


def _title(line: str) -> str | None:
    match = _TEST_START.search(line[:1000])
    return match and (match[1] or match[3] or match[4])
