"""Detecting tracked files that were moved to paths where new files are not committed.

The commit filter leaves out new files in places such as `build/` or ignored folders. If an agent
moves a tracked file there, the commit would have only the deletion, and the file would be lost.
"""

import os
import stat
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from posixpath import basename

from patchmesh_domain.task.project import FileChange
from patchmesh_workspace.git.commit_filter import CommitFilter
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.system.files import FileAccessError, Files

# File timestamps are coarse: a second write within this time may not change them.
COARSE_NANOSECONDS = 20_000_000
_MAX_SEARCHED_ENTRIES = 100_000


class Moves:
    """Recognizes a move by the file's name or content, and makes the filter accept the new path."""

    def __init__(
        self, watched: Path, files: Callable[[], Files], tree: Tree, commit_filter: CommitFilter
    ) -> None:
        self._watched = watched
        self._files = files
        self._tree = tree
        self._filter = commit_filter
        self._origins: dict[str, str] = {}  # each renamed file's original path, by its new path
        self._since = time.time_ns()

    def mark_checked(self) -> None:
        """Record that all moves up to now have been handled."""
        self._since = time.time_ns()

    def follow(
        self,
        before: Mapping[str, FileChange],
        changes: Mapping[str, FileChange],
        excluded: Collection[str],
        touched: Collection[str],
        appeared: Collection[str],
    ) -> set[str]:
        """Track the new paths of moved files. Returns the paths that must be examined again.

        `changes` are those made since `before`. `excluded` are the files and folders that are left
        out. Of these, `touched` may contain new copies, and `appeared` did not exist before.
        """
        commit_filter, now = self._filter, {**before, **changes}
        gone = {p for p, change in now.items() if change.kind == "gone" and not change.left_out}
        vanished = [p for p in changes if p in gone and commit_filter.is_tracked(p)]
        # With the original back in its place, a renamed file is only a backup.
        backups = {path for path, origin in self._origins.items() if origin not in gone}
        roots = excluded if vanished else touched
        named = {path for root in roots for path in self._by_name(root, gone)}
        entries = (entry for root in excluded for entry in self._walk(root, root in appeared))
        moved = self._by_content(set(vanished), before, changes, entries) if vanished else {}
        origins = {path: self._origins.get(source, source) for path, source in moved.items()}
        for path in backups.union(vanished):
            self._origins.pop(path, None)
            commit_filter.untrack(path)
        for path, origin in origins.items():
            if origin in self._tree and basename(path) != basename(origin):
                self._origins[path] = origin
        for path in named | moved.keys():
            commit_filter.track(path)
        return backups | named | (moved.keys() - changes.keys())

    def _by_name(self, root: str, gone: Collection[str]) -> Iterator[str]:
        """Yield the new paths of files under `root` that were moved and kept their names.

        A file matches if the commit has the same path, from `root`'s last component on, in another
        folder.
        """
        parent, _, name = root.rpartition("/")
        is_in_new_folder = bool(parent) and not self._tree.has_folder(parent)
        for source in self._tree.with_component(name):
            parts = source.split("/")
            path = "/".join([root, *parts[parts.index(name) + 1 :]])
            if self._filter.is_tracked(path) or not self._files().is_file(path):
                continue
            if source in gone:
                if is_in_new_folder or path == root:
                    yield path
            elif is_in_new_folder and source in self._tree.with_content(self._content(path)):
                yield path

    def _by_content(
        self,
        missing: set[str],
        before: Mapping[str, FileChange],
        changes: Mapping[str, FileChange],
        entries: Iterator[tuple[str, bool]],
    ) -> dict[str, str]:
        """Find the missing files by their content. Returns each old path, by its new path."""
        edited: dict[bytes, list[str]] = {}
        for path in missing & before.keys():
            edited.setdefault(before[path].content, []).append(path)
        moved: dict[str, str] = {}

        def match(path: str, content: bytes) -> None:
            alike = [*edited.get(content, ()), *self._tree.with_content(content)]
            sources = [source for source in alike if source in missing]
            same_name = [source for source in sources if basename(source) == basename(path)]
            if sources := same_name or (sources if content else []):
                moved[path] = sources[0]
                missing.remove(sources[0])

        for path, change in changes.items():
            if change.kind != "gone" and not self._filter.is_tracked(path):
                match(path, change.content)
        for path, was_moved in islice(entries, _MAX_SEARCHED_ENTRIES):
            if not missing:
                break
            if was_moved:
                match(path, self._content(path))
        return moved

    def _walk(self, root: str, has_appeared: bool) -> Iterator[tuple[str, bool]]:
        """Yield each file under `root`, and whether it looks moved rather than newly written.

        A rename updates the ctime of a file or its folder, but keeps the old modification time. A
        build's output has a new modification time.
        """
        todo = [(root, has_appeared)]
        while todo:
            path, was_moved = todo.pop()
            with suppress(OSError):
                status = os.lstat(self._watched / path)
                is_old = status.st_mtime_ns < self._since
                recently = max(status.st_mtime_ns, self._since - COARSE_NANOSECONDS)
                was_moved = was_moved or (is_old and status.st_ctime_ns > recently)
                if not stat.S_ISDIR(status.st_mode):
                    yield path, was_moved and is_old
                elif not path.endswith("/.git"):
                    todo += [(f"{path}/{n}", was_moved) for n in os.listdir(self._watched / path)]

    def _content(self, path: str) -> bytes:
        with suppress(OSError, FileAccessError):
            return self._files().entry(path).content
        return b""
