"""Detecting the changes that an agent's turn made to a checkout's files.

A scan calls stat on everything in the watched folder. Comparing two scans shows which paths may
have changed, and only those files are read. With an overlay, the watched folder is the upper layer,
which holds only what was touched, so the cost of a turn does not depend on the repository's size.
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


class _State(NamedTuple):
    """The parts of a path's status that show a change. `changed_at` is its ctime."""

    mode: int
    inode: int
    size: int = 0
    changed_at: int = 0
    excluded: str | None = None  # why it is left out, if that is known without reading it


class Changes:
    """Tracks how a checkout differs from its commit, `tree`.

    `so_far` has the latest change to each path. `foreign` are paths that are not part of the
    project, such as mounted dependencies, and are never scanned.
    """

    def __init__(
        self, watched: Path, files: Callable[[], Files], tree: Tree, foreign: Iterable[str]
    ) -> None:
        self._watched = watched
        self._files = files
        self._tree = tree
        self._foreign = {".git", *foreign}
        self._filter = CommitFilter(
            generated_names(), tree, self._ignore_rules, self._foreign, lambda p: files().exists(p)
        )
        self._moves = Moves(watched, files, tree, self._filter)
        self._initial: dict[str, _State] = {}
        self._states: dict[str, _State] = {}
        self._recheck: set[str] = set()
        self._reported: dict[str, bytes] = {}
        self._excluded: dict[str, str] = {}
        self._foreign_writes: dict[str, str] = {}
        self.so_far: dict[str, FileChange] = {}

    async def start(self) -> None:
        """Take the first scan, against which changes are detected."""
        self._states = self._scan(_QUICK_ENTRIES) or await asyncio.to_thread(self._full_scan)
        self._initial = self._states
        for path in self._recent(self._states):
            with suppress(FileAccessError):
                self._reported[path] = _digest(self._files().entry(path))
                self._recheck.add(path)

    async def restore(self, changes: Sequence[FileChange]) -> None:
        """Apply the changes that the step's previous worker recorded."""
        changes = [change for change in changes if not change.left_out]
        await self._files().apply(changes)
        self._filter.forget_rules()
        written = {os.fsdecode(c.path): c for c in changes if c.kind != "gone"}
        for path in written:
            self._filter.note_deliberate(path)
        for path, change in written.items():
            if self._filter.why_not(path) or self._filter.why_not_entry(path, change):
                self._filter.track(path)  # that worker saw a tracked file move there
        await self.collect()

    def why_left_out(self, path: str) -> str | None:
        """Return why a path would not be committed, judging by its name and by known moves."""
        return self._filter.why_not(path)

    def note_written(self, path: str, content: bytes) -> str | None:
        """Record that a tool wrote this file deliberately. Returns why it would be left out."""
        self._filter.note_deliberate(path)
        if path.rpartition("/")[2] == ".gitignore":
            self._filter.forget_rules()
        self._recheck.add(path)
        reason = self._filter.why_not(path) or self._filter.why_not_content(path, content)
        if reason and any(f"{path}/".startswith(f"{root}/") for root in self._foreign):
            self._foreign_writes[path] = reason  # scans skip foreign paths
        return reason

    @property
    def left_out(self) -> list[Omission]:
        """The paths that were created or changed in the checkout, but will not be committed."""
        omissions = [Omission(path, reason) for path, reason in self._foreign_writes.items()]
        for path, reason in sorted(self._excluded.items()):
            state = self._states.get(path)
            is_folder = path in self._tree.submodules or (state and stat.S_ISDIR(state.mode))
            omissions.append(Omission(f"{path}/" if is_folder else path, reason, _is_routine(path)))
        return omissions

    @property
    def lost(self) -> dict[str, str]:
        """The tracked files that were moved to paths that cannot be committed, with reasons."""
        moved = (path for path in self._excluded if path not in self._tree)
        return {path: self._excluded[path] for path in moved if self._filter.is_tracked(path)}

    async def collect(self) -> list[FileChange]:
        """Return the changes since the last call. If this raises, the next call includes them."""
        if not self._recheck and self._scan(_QUICK_ENTRIES) == self._states:
            return []
        return await asyncio.to_thread(self._collect)

    def _collect(self) -> list[FileChange]:
        self._filter.forget_rules()
        states = self._full_scan()
        changes, excluded = self._examine(states)
        roots = [p for p in excluded if p in states and not self._filter.is_tracked(p)]
        touched = [p for p in roots if states[p] != self._states.get(p) and not _is_routine(p)]
        appeared = set(touched) - self._states.keys()
        if followed := self._moves.follow(self.so_far, changes, roots, touched, appeared):
            self._recheck |= followed
            states = self._full_scan()
            changes, excluded = self._examine(states)
        self._moves.mark_checked()
        self._states, self._recheck, self._excluded = states, self._recent(states), excluded
        self._reported.update((path, _digest(change)) for path, change in changes.items())
        self.so_far.update(changes)
        return list(changes.values())

    def _examine(self, states: dict[str, _State]) -> tuple[dict[str, FileChange], dict[str, str]]:
        """Read the candidates. Returns the new changes, and all excluded paths with reasons."""
        changes: dict[str, FileChange] = {}
        excluded, size = dict(self._excluded), 0
        for path in sorted(self._candidates(states)):
            excluded.pop(path, None)
            state = states.get(path)
            if path in self._tree.submodules:
                if state != self._initial.get(path) or not self._files().exists(path):
                    excluded[path] = _SUBMODULE
                continue
            change, reason = self._committable(path)
            if state and state != self._initial.get(path) and (why := state.excluded or reason):
                excluded[path] = why
            untouched = None if path in self._tree else _GONE
            if _digest(change) == self._reported.get(path, untouched):
                continue
            changes[path] = change
            size += len(change.content)
            if size > MAX_CHANGED_BYTES or len(changes) > MAX_CHANGED_FILES:
                raise FileAccessError(
                    f"over {MAX_CHANGED_FILES:,} files or {MAX_CHANGED_BYTES >> 20} MB changed at "
                    f"once, such as {path}"
                )
        return changes, excluded

    def _candidates(self, states: dict[str, _State]) -> set[str]:
        old = self._states
        changed = {p for p in states.keys() | old.keys() if states.get(p) != old.get(p)}
        # An overlay shows a deleted or replaced folder as one entry, not as the files it hides.
        hidden = [inner for path in changed for inner in self._tree.under(path)]
        return changed | self._recheck | set(hidden)

    def _committable(self, path: str) -> tuple[FileChange, str | None]:
        """Return what the commit gets at a path and, if not the actual file, the reason."""
        gone = FileChange(os.fsencode(path), "gone")
        if self._filter.why_not(path):
            return gone, None  # the path's _State has the reason
        try:
            change = self._files().entry(path)
        except FileAccessError:
            reason = f"it is larger than {MAX_FILE_BYTES >> 20} MB"
        except OSError as error:
            reason = f"it cannot be read: {error.strerror}"
        else:
            refusal = self._filter.why_not_entry(path, change)
            return gone if refusal else change, refusal
        stays_as_it_was = FileChange(gone.path, "gone", left_out=reason)
        return stays_as_it_was if path in self._tree else gone, reason

    def _full_scan(self) -> dict[str, _State]:
        return self._scan(sys.maxsize) or {}

    def _scan(self, budget: int) -> dict[str, _State] | None:
        """Stat the watched folder's entries. Returns None if there are more than `budget`.

        A scan with a small limit is quick enough to run on the event loop.
        """
        states: dict[str, _State] = {}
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
            if (budget := budget - len(entries)) < 0:
                return None
            if prefix and not entries and not self._tree.has_folder(prefix[:-1]):
                states[prefix[:-1]] = _State(stat.S_IFDIR, 0, excluded=problem)
            for entry in entries:
                path = prefix + entry.name
                if path in self._tree.submodules and budget < _QUICK_ENTRIES:
                    return None  # it may be large
                if path not in self._foreign:
                    with suppress(FileNotFoundError, PermissionError):
                        state, descend = self._inspect(path, entry)
                        if state:
                            states[path] = state
                        if descend:
                            folders.append(f"{path}/")
        return states

    def _inspect(self, path: str, entry: os.DirEntry[str]) -> tuple[_State | None, bool]:
        """Return an entry's status, if it needs tracking, and whether to scan inside it."""
        status = entry.stat(follow_symlinks=False)
        mode, inode, changed_at = status.st_mode, status.st_ino, status.st_ctime_ns
        if not stat.S_ISDIR(mode):
            reason = self._filter.why_not(path)
            if stat.S_ISCHR(mode):  # a whiteout, which is an overlay's record of a deletion
                reason = None
            elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
                reason = "git keeps no pipe or socket"
            return _State(mode, inode, status.st_size, changed_at, reason), False
        if path in self._tree.submodules:
            return self._inspect_submodule(path), False
        if not self._filter.may_hold_changes(path):
            return _State(mode, inode, 0, changed_at, self._filter.why_not(path, True)), False
        replaces = path in self._tree or hides_lower(entry.path)
        return _State(mode, inode, 0, changed_at) if replaces else None, True

    def _inspect_submodule(self, path: str) -> _State | None:
        """Return one status that changes whenever any of the submodule's files does."""
        files: list[object] = ["replaced"] if hides_lower(f"{self._watched}/{path}") else []
        for folder, folders, names in os.walk(self._watched / path):
            folders[:] = [n for n in folders if n != ".git" and not ROUTINE.fullmatch(n)]
            for name in (name for name in names if not ROUTINE.fullmatch(name)):
                status = os.lstat(f"{folder}/{name}")
                files.append((folder, name, status.st_size, status.st_ctime_ns))
        return _State(stat.S_IFDIR, hash(frozenset(files))) if files else None

    def _recent(self, states: dict[str, _State]) -> set[str]:
        """Return the paths so recently changed that another write might not alter their ctime."""
        since = time.time_ns() - COARSE_NANOSECONDS
        return {p for p, s in states.items() if s.changed_at > since and not s.excluded}

    def _ignore_rules(self, path: str) -> bytes:
        with suppress(OSError, FileAccessError):
            if (entry := self._files().entry(path)).kind != "link":
                return entry.content
        return b""


def _is_routine(path: str) -> bool:
    return any(map(ROUTINE.fullmatch, path.split("/")))


def hides_lower(folder: str) -> bool:
    """Whether an overlay's folder is opaque, because it was deleted and created again."""
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(folder, "user.overlay.opaque", follow_symlinks=False) == b"y"
    return False


def _digest(change: FileChange) -> bytes:
    return f"{change.kind}{change.left_out}".encode() + hashlib.sha256(change.content).digest()


_GONE = _digest(FileChange(b"", "gone"))
