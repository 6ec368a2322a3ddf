"""Scratch commits that combine a change with parts of its base, for the checks only."""

import asyncio
import io
import os
from collections.abc import Callable, Iterable, Mapping

from patchmesh_domain.task.project import Project
from patchmesh_workspace.checks.change import Change, Hunk, SourceChange
from patchmesh_workspace.ecosystems.manifests import manifests_among
from patchmesh_workspace.git.batch_read import read_files
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.source.analysis import with_inline_tests

_C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp")
_EMPTY_C_FILE = b"extern int patchmesh_removed;\n"  # ISO C forbids a file without a declaration


class Variants:
    """Makes the scratch commits of one change."""

    def __init__(self, mirror: Mirror, project: Project, change: Change) -> None:
        self._mirror = mirror
        self._project = project
        self._change = change

    async def with_base_tests(self, also: Iterable[str] = ()) -> str:
        """Return the new code with the base's tests, test settings and the files in `also`."""
        change, also = self._change, set(also)
        restored = {*change.definitions.everything, *also} - await self._registered_tests()
        edited = [s for s in change.with_inline_tests if s.new and s.path not in also]
        contents = await _graft(edited, lambda source: (source.new, source.old))
        return await self.edited(contents, restored)

    async def without_code(self, *, keep_other: bool) -> str:
        """Return the base's code with the change's tests, test settings and dependencies.

        New data files stay if there is code to take out, since a new test may read them. With
        `keep_other`, so does every file that is not source.
        """
        change = self._change
        reverted = {source.path for source in change.sources}
        if not keep_other:
            has_code = any(s.needs_run or s.path not in change.after for s in change.sources)
            other = {path for path in change.other if path in change.before or not has_code}
            reverted |= other.difference(manifests_among(change.other))
        edited = [source for source in change.with_inline_tests if source.old]
        contents = await _graft(edited, lambda source: (source.old, source.new))
        # A build file may list a new C file. Its absence alone would fail the build.
        added = (source.path for source in change.sources if source.path not in change.before)
        contents |= {path: _EMPTY_C_FILE for path in added if path.endswith(_C_SUFFIXES)}
        return await self.edited(contents, reverted)

    async def edited(self, contents: Mapping[str, bytes], restored: Iterable[str] = ()) -> str:
        """Return the commit with new `contents` for some files, and the base's `restored` files.

        If that changes nothing, or undoes the whole change, the commit or the base is returned.
        """
        change, author = self._change, self._project.author
        return await self._mirror.mix(change.commit, change.base, restored, author, contents)

    async def _registered_tests(self) -> set[str]:
        """Return the new test files that a changed build file names, and so cannot be taken out."""
        change = self._change
        added = [path for path in change.definitions.tests if path not in change.before]
        if not added:
            return set()
        texts = await read_files(self._mirror, change.commit, manifests_among(change.other))
        text = b"\n".join(filter(None, texts.values()))
        return {path for path in added if os.fsencode(path.rpartition("/")[2]) in text}


def without_hunk(source: SourceChange, hunk: Hunk) -> bytes:
    """Return the file's new content with one hunk reverted."""
    old, new = (io.BytesIO(content).readlines() for content in (source.old, source.new))
    new[hunk.new.start : hunk.new.stop] = old[hunk.old.start : hunk.old.stop]
    return b"".join(new)


async def _graft(
    sources: list[SourceChange], code_and_tests: Callable[[SourceChange], tuple[bytes, bytes]]
) -> dict[str, bytes]:
    return await asyncio.to_thread(
        lambda: {s.path: with_inline_tests(s.path, *code_and_tests(s)) for s in sources}
    )
