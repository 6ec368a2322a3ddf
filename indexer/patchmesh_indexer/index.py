"""The on-disk index, which caches files by content and builds searchable views of a source.

An entry is the hash of a file's content key and kind. Entries are stored in immutable segment files
(see `lexical.segments`), which all repositories, commits and processes share.
"""

import fcntl
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_indexer.lexical.building import build
from patchmesh_indexer.lexical.corpus import Corpus, SegmentFiles
from patchmesh_indexer.lexical.paths import PathClassifier
from patchmesh_indexer.lexical.segments import SUFFIX, PendingFile, Segment, entry_of, read_entries
from patchmesh_indexer.sources import Source
from patchmesh_indexer.view import Hit, View

__all__ = ["Hit", "Index", "Progress", "View"]

# Called on any thread with the number of files done and the total. If it raises, indexing stops.
Progress = Callable[[int, int], None]
_FileId = tuple[str, int, int]  # name, inode and size

_SMALL = 2_000_000  # bytes
_MAX_SIMILAR = 8  # small segments of similar size in one view, before they are merged
_MAX_SEGMENTS = 1000
_ATTEMPTS = 4


class Index:
    """An index in the folder `cache`. Several threads and processes can use it at once."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._paths = PathClassifier()
        self._lock = threading.Lock()
        self._entries: dict[_FileId, NDArray[np.uint64]] = {}
        self._open: WeakValueDictionary[_FileId, Segment] = WeakValueDictionary()
        self._last: list[SegmentFiles] = []  # keeps segments open from one view to the next

    def view(self, source: Source, progress: Progress | None = None) -> View:
        """Return a snapshot of the source as it is now. Only uncached content is indexed."""
        self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        name = xxh3_64_hexdigest(os.fsencode(source.place))
        keys = source.listing(self._paths.wanted, self._cache / f"{name}.keys")
        files = {path: facts for path in sorted(keys) if (facts := self._paths.facts(path))}
        paths, kinds = list(files), [facts.kind for facts in files.values()]
        entries = np.fromiter(map(entry_of, map(keys.__getitem__, paths), kinds), np.uint64)

        def read_files(missing: list[int]) -> Iterator[PendingFile]:
            with source.reader() as read:
                for done, at in enumerate(missing):
                    if progress:
                        progress(done, len(missing))
                    # A working file may have changed since it was listed.
                    keys[paths[at]], content = read(paths[at], keys[paths[at]])
                    entries[at] = entry = entry_of(keys[paths[at]], kinds[at])
                    yield PendingFile(entry, kinds[at], content)

        parts, missing = self._find(entries)
        for _ in range(_ATTEMPTS):
            if not missing:
                return View(Corpus(files, parts), keys)
            # The lock only avoids duplicate work: concurrent indexing would also be correct.
            with (self._cache / f"{name}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                parts, missing = self._find(entries)
                if missing:
                    missing = sorted(missing + _files_to_merge(parts))
                    build(self._cache, read_files(missing), len(missing))
                    if progress:
                        progress(len(missing), len(missing))
                    parts, missing = self._find(entries)
                    self._limit_segments()
        raise EnvironmentProblem(f"something keeps deleting the index in {self._cache}")

    def prune(self, older_than_seconds: float) -> None:
        """Delete the cache files that no view has used for that long."""
        limit = time.time() - older_than_seconds
        for pattern in ("*.segment", "*.keys", "*.lock", "*.draft"):
            for path in self._cache.glob(pattern):
                with suppress(FileNotFoundError):
                    # A recent draft may be about to be renamed by its writer.
                    if path.stat().st_mtime < (limit - 60 if path.suffix == ".draft" else limit):
                        path.unlink()

    def _find(self, entries: NDArray[np.uint64]) -> tuple[list[SegmentFiles], list[int]]:
        """Return the segments that hold `entries`, and the position of each entry that none holds.

        Segments with the most matches are used first, so that a view needs as few as possible.
        """
        distinct, firsts, positions = np.unique(entries, return_index=True, return_inverse=True)
        is_missing = np.ones(len(distinct), bool)
        parts = []
        with self._lock:
            on_disk = self._scan_segments()
            matches = [(name, *_intersect(stored, distinct)) for name, stored in on_disk.items()]
            for name, slots, found in sorted(matches, key=lambda match: (-len(match[1]), match[0])):
                if (new := is_missing[found]).any() and (segment := self._segment(name)):
                    slot_of = np.full(len(distinct), -1)
                    slot_of[found[new]] = slots[new]
                    is_missing[found] = False
                    files = np.flatnonzero(slot_of[positions] >= 0)
                    parts.append(SegmentFiles(segment, files, slot_of[positions[files]]))
            self._last = parts
        return parts, firsts[is_missing].tolist()

    def _scan_segments(self) -> dict[_FileId, NDArray[np.uint64]]:
        """Return the entries of each segment in the cache, reading only the files that are new."""
        known, self._entries = self._entries, {}
        for found in os.scandir(self._cache):
            if found.name.endswith(SUFFIX):
                with suppress(FileNotFoundError, ValueError):
                    status = found.stat()
                    stored = known.get(file := (found.name, status.st_ino, status.st_size))
                    self._entries[file] = read_entries(Path(found)) if stored is None else stored
        return self._entries

    def _segment(self, file: _FileId) -> Segment | None:
        """Open a segment and mark it as used. A damaged one is deleted, and None is returned."""
        path = self._cache / file[0]
        try:
            os.utime(path)
            segment = self._open[file] = self._open.get(file) or Segment(path)
        except (FileNotFoundError, ValueError):
            path.unlink(missing_ok=True)
            return None
        return segment

    def _limit_segments(self) -> None:
        """Delete the oldest small segments. Each edit adds one, and every view scans them all."""
        if len(self._entries) > _MAX_SEGMENTS:
            with suppress(FileNotFoundError):
                found = [(path.stat(), path) for path in self._cache.glob(f"*{SUFFIX}")]
                small = sorted((s.st_mtime, path) for s, path in found if s.st_size < _SMALL)
                for _, path in small[: -_MAX_SEGMENTS // 2]:
                    path.unlink()


def _intersect(
    stored: NDArray[np.uint64], wanted: NDArray[np.uint64]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the positions of the common values in each array. `wanted` must be sorted."""
    at = wanted.searchsorted(stored)
    slots = np.flatnonzero(wanted.searchsorted(stored, "right") > at)
    return slots, at[slots]


def _files_to_merge(parts: list[SegmentFiles]) -> list[int]:
    """Return files to reindex into one segment, because many small segments slow queries."""
    by_size = defaultdict(list)
    for part in parts:
        slots, firsts = np.unique(part.slots, return_index=True)
        if (size := int(np.diff(part.segment.record_bounds)[slots].sum())) < _SMALL:
            by_size[size.bit_length() // 3].append(part.files[firsts].tolist())
    crowded = (similar for similar in by_size.values() if len(similar) >= _MAX_SIMILAR)
    return [file for similar in crowded for files in similar for file in files]
