"""Finding what a turn did to a checkout's files.

Stat calls on the watched folder say which paths may have changed; the files themselves then say
how. With an overlay, the watched folder holds only what was touched, so the cost of a turn does
not depend on the size of the repository.
"""

import asyncio
import hashlib
import os
import stat
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from patchmesh_domain.task.project import FileChange, Omission
from patchmesh_workspace.checkouts.moves import COARSE_NANOSECONDS, Moves
from patchmesh_workspace.ecosystems.catalog import generated_names
from patchmesh_workspace.git.commit_filter import CommitFilter
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.system.files import MAX_FILE_BYTES, FileAccessError, Files

ROUTINE = generated_names().routine
MAX_CHANGED_BYTES = 200 * 1024 * 1024
MAX_CHANGED_FILES = 20_000
_QUICK_ENTRIES = 200
_SUBMODULE = "changes to a submodule cannot be committed"


class _Mark(NamedTuple):
    mode: int
    inode: int
    size: int = 0
    changed_at: int = 0
    excluded: str | None = None  # why it is left out, as far as that shows without reading it


class _Findings(NamedTuple):
    changes: dict[str, FileChange]
    excluded: dict[str, str]  # all that is left out by now, with the reasons


class Changes:
    def __init__(
        self, watched: Path, files: Callable[[], Files], tree: Tree, foreign: Iterable[str]
    ) -> None:
        self._watched = watched
        self._files = files
        self._tree = tree
        self._foreign = {".git", *foreign}
        self._admission = CommitFilter(
            generated_names(),
            tree,
            self._read_rules,
            self._foreign,
            lambda path: files().exists(path),
        )
        self._moves = Moves(watched, files, tree, self._admission)
        self._first_marks: dict[str, _Mark] = {}
        self._marks: dict[str, _Mark] = {}
        self._unsure: set[str] = set()
        self._reported: dict[str, bytes] = {}
        self._excluded: dict[str, str] = {}
        self._foreign_writes: dict[str, str] = {}
        self.so_far: dict[str, FileChange] = {}

    async def start(self) -> None:
        self._marks = self._scan(_QUICK_ENTRIES) or await asyncio.to_thread(self._full_scan)
        self._first_marks = self._marks
        for path in self._recent(self._marks):
            with suppress(FileAccessError):
                self._reported[path] = _digest(self._files().entry(path))
                self._unsure.add(path)

    async def restore(self, changes: Sequence[FileChange]) -> None:
        """Redo the changes that another worker reported."""
        changes = [change for change in changes if not change.left_out]
        await self._files().apply(changes)
        self._admission.forget_rules()
        written = {os.fsdecode(c.path): c for c in changes if c.kind != "gone"}
        for path in written:
            self._admission.note_deliberate(path)
        for path, change in written.items():
            if self._admission.why_not(path) or self._admission.why_not_entry(path, change):
                self._admission.track(path)  # that worker saw a tracked file move there
        await self.collect()

    def why_left_out(self, path: str) -> str | None:
        """As far as the path itself says, and the moves that `collect` has seen."""
        return self._admission.why_not(path)

    def note_written(self, path: str, content: bytes) -> str | None:
        """Say that a tool wrote this file on purpose. Returns why it would be left out."""
        self._admission.note_deliberate(path)
        if path.rpartition("/")[2] == ".gitignore":
            self._admission.forget_rules()
        self._unsure.add(path)
        reason = self._admission.why_not(path) or self._admission.why_not_content(path, content)
        if reason and any(f"{path}/".startswith(f"{lent}/") for lent in self._foreign):
            self._foreign_writes[path] = reason  # no scan goes there
        return reason

    @property
    def left_out(self) -> list[Omission]:
        """What was made or changed in the checkout, and is not among the changes."""
        found = [Omission(path, reason) for path, reason in self._foreign_writes.items()]
        for path, reason in sorted(self._excluded.items()):
            mark = self._marks.get(path)
            is_folder = path in self._tree.submodules or (mark and stat.S_ISDIR(mark.mode))
            found.append(Omission(f"{path}/" if is_folder else path, reason, _is_routine(path)))
        return found

    @property
    def lost(self) -> dict[str, str]:
        """Tracked files that were moved, and cannot be committed at their new paths."""
        moved = (path for path in self._excluded if path not in self._tree)
        return {path: self._excluded[path] for path in moved if self._admission.is_tracked(path)}

    async def collect(self) -> list[FileChange]:
        """The changes since the last call. If this raises, the next call has them too."""
        if not self._unsure and self._scan(_QUICK_ENTRIES) == self._marks:
            return []
        return await asyncio.to_thread(self._collect)

    def _collect(self) -> list[FileChange]:
        self._admission.forget_rules()
        marks = self._full_scan()
        found, excluded = self._examine(marks)
        roots = [p for p in excluded if p in marks and not self._admission.is_tracked(p)]
        touched = [p for p in roots if marks[p] != self._marks.get(p) and not _is_routine(p)]
        appeared = set(touched) - self._marks.keys()
        if followed := self._moves.follow(self.so_far, found, roots, touched, appeared):
            self._unsure |= followed
            marks = self._full_scan()
            found, excluded = self._examine(marks)
        self._moves.note_looked()
        self._marks, self._unsure, self._excluded = marks, self._recent(marks), excluded
        self._reported.update((path, _digest(change)) for path, change in found.items())
        self.so_far.update(found)
        return list(found.values())

    def _examine(self, marks: dict[str, _Mark]) -> _Findings:
        found: dict[str, FileChange] = {}
        excluded, size = dict(self._excluded), 0
        for path in sorted(self._suspects(marks)):
            excluded.pop(path, None)
            mark = marks.get(path)
            if path in self._tree.submodules:
                if mark != self._first_marks.get(path) or not self._files().exists(path):
                    excluded[path] = _SUBMODULE
                continue
            change, reason = self._admitted(path)
            if mark and mark != self._first_marks.get(path) and (why := mark.excluded or reason):
                excluded[path] = why
            untouched = None if path in self._tree else _GONE
            if _digest(change) == self._reported.get(path, untouched):
                continue
            found[path] = change
            size += len(change.content)
            if size > MAX_CHANGED_BYTES or len(found) > MAX_CHANGED_FILES:
                raise FileAccessError(
                    f"over {MAX_CHANGED_FILES:,} files or {MAX_CHANGED_BYTES >> 20} MB changed at "
                    f"once, such as {path}"
                )
        return _Findings(found, excluded)

    def _suspects(self, marks: dict[str, _Mark]) -> set[str]:
        moved = {p for p in marks.keys() | self._marks.keys() if marks.get(p) != self._marks.get(p)}
        # An overlay shows a deleted or replaced folder as one entry, not as the files it hides.
        hidden = [inner for path in moved for inner in self._tree.under(path)]
        return moved | self._unsure | set(hidden)

    def _admitted(self, path: str) -> tuple[FileChange, str | None]:
        """What the commit gets at a path, and why that is not the file that is there."""
        gone = FileChange(os.fsencode(path), "gone")
        if self._admission.why_not(path):
            return gone, None  # the mark has the reason
        try:
            change = self._files().entry(path)
        except FileAccessError:
            reason = f"it is larger than {MAX_FILE_BYTES >> 20} MB"
        except OSError as error:
            reason = f"it cannot be read: {error.strerror}"
        else:
            unfit = self._admission.why_not_entry(path, change)
            return gone if unfit else change, unfit
        stays_as_it_was = FileChange(gone.path, "gone", left_out=reason)
        return stays_as_it_was if path in self._tree else gone, reason

    def _full_scan(self) -> dict[str, _Mark]:
        return self._scan(sys.maxsize) or {}

    def _scan(self, most: int) -> dict[str, _Mark] | None:
        marks: dict[str, _Mark] = {}
        folders = [""]
        while folders:
            prefix, entries, problem = folders.pop(), [], "git keeps no empty folder"
            try:
                with os.scandir(f"{self._watched}/{prefix}") as listing:
                    entries = list(listing)
            except PermissionError as error:
                problem = f"it cannot be read: {error.strerror}"
            except OSError:
                continue
            if (most := most - len(entries)) < 0:
                return None
            if prefix and not entries and not self._tree.has_folder(prefix[:-1]):
                marks[prefix[:-1]] = _Mark(stat.S_IFDIR, 0, excluded=problem)
            for entry in entries:
                if (path := prefix + entry.name) in self._tree.submodules and most < _QUICK_ENTRIES:
                    return None  # it may be large
                if path not in self._foreign:
                    with suppress(FileNotFoundError, PermissionError):
                        mark, descend = self._inspect(path, entry)
                        if mark:
                            marks[path] = mark
                        if descend:
                            folders.append(f"{path}/")
        return marks

    def _inspect(self, path: str, entry: os.DirEntry[str]) -> tuple[_Mark | None, bool]:
        """An entry's mark, if it needs one, and whether it is a folder to look into."""
        about = entry.stat(follow_symlinks=False)
        mode, inode, changed_at = about.st_mode, about.st_ino, about.st_ctime_ns
        if not stat.S_ISDIR(mode):
            reason = self._admission.why_not(path)
            if stat.S_ISCHR(mode):  # an overlay's record of a deletion
                reason = None
            elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
                reason = "git keeps no pipe or socket"
            return _Mark(mode, inode, about.st_size, changed_at, reason), False
        if path in self._tree.submodules:
            return self._inspect_submodule(path), False
        if not self._admission.may_hold_changes(path):
            return _Mark(mode, inode, 0, changed_at, self._admission.why_not(path, True)), False
        replaces = path in self._tree or _hides_lower(entry.path)
        return _Mark(mode, inode, 0, changed_at) if replaces else None, True

    def _inspect_submodule(self, path: str) -> _Mark | None:
        """One mark for all of its files."""
        files: list[object] = ["replaced"] if _hides_lower(f"{self._watched}/{path}") else []
        for folder, folders, names in os.walk(self._watched / path):
            folders[:] = [n for n in folders if n != ".git" and not ROUTINE.fullmatch(n)]
            for name in (name for name in names if not ROUTINE.fullmatch(name)):
                about = os.lstat(f"{folder}/{name}")
                files.append((folder, name, about.st_size, about.st_ctime_ns))
        return _Mark(stat.S_IFDIR, hash(frozenset(files))) if files else None

    def _recent(self, marks: dict[str, _Mark]) -> set[str]:
        since = time.time_ns() - COARSE_NANOSECONDS
        return {p for p, mark in marks.items() if mark.changed_at > since and not mark.excluded}

    def _read_rules(self, path: str) -> bytes:
        with suppress(OSError, FileAccessError):
            if (entry := self._files().entry(path)).kind != "link":
                return entry.content
        return b""


def _is_routine(path: str) -> bool:
    return any(map(ROUTINE.fullmatch, path.split("/")))


def _hides_lower(folder: str) -> bool:
    """Whether an overlay's folder was deleted and made anew."""
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(folder, "user.overlay.opaque", follow_symlinks=False) == b"y"
    return False


def _digest(change: FileChange) -> bytes:
    return f"{change.kind}{change.left_out}".encode() + hashlib.sha256(change.content).digest()


_GONE = _digest(FileChange(b"", "gone"))
