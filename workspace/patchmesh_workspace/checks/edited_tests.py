"""Finding the tests whose text a change has edited, for when their old versions cannot be run.

The base's tests do not compile or load if they use something that the change has removed. Running
them then cannot tell which were rewritten, so every test that was edited has to be declared.
"""

import asyncio
import re
from collections.abc import Iterable
from difflib import SequenceMatcher

from patchmesh_workspace.checks.change import Change
from patchmesh_workspace.checks.splitting import title_in

_PARAMETERS = re.compile(r"[\[(].*")


async def edited_tests(change: Change, tests: Iterable[str]) -> set[str]:
    """Return those of the base's tests whose lines the change has edited."""

    def find() -> set[str]:
        titles = {path: edited_titles(*versions) for path, versions in change.test_code.items()}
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
    starts = [title_in(line) for line in after]
    edited: set[str | None] = set()
    for kind, old_start, old_end, start, end in SequenceMatcher(None, before, after).get_opcodes():
        lines = before[old_start:old_end] + after[start:end]
        is_whole_tests = kind != "replace" and any(map(title_in, lines))
        if kind != "equal" and not is_whole_tests and "".join(lines).strip():
            enclosing = next(filter(None, reversed(starts[: min(start + 1, end)])), None)
            edited.update([enclosing], starts[start:end])
    return set(filter(None, edited))
