"""The cache of everything indexed so far, by content, and views of it."""

import fcntl
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_indexer.lexical.building import build
from patchmesh_indexer.lexical.corpus import Corpus, Share
from patchmesh_indexer.lexical.paths import Paths
from patchmesh_indexer.lexical.segments import SUFFIX, Segment, Unread, entry_of, read_entries
from patchmesh_indexer.sources import Source
from patchmesh_indexer.view import Hit, View

__all__ = ["Hit", "Index", "Progress", "View"]

# Called with the files done and the files to do, on any thread. What it raises ends the indexing.
Progress = Callable[[int, int], None]
_File = tuple[str, int, int]  # name, inode and size

_SMALL = 2_000_000  # bytes
_MAX_ALIKE = 8  # small segments of about one size that a view reads before it joins them
_MAX_SEGMENTS = 1000
_ATTEMPTS = 4


class Index:
    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._paths = Paths()
        self._lock = threading.Lock()
        self._held: dict[_File, NDArray[np.uint64]] = {}
        self._open: WeakValueDictionary[_File, Segment] = WeakValueDictionary()
        self._last: list[Share] = []  # keeps segments open from one view to the next

    def view(self, source: Source, progress: Progress | None = None) -> View:
        """The source as it is now. Only contents that the cache lacks are indexed."""
        self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        name = xxh3_64_hexdigest(os.fsencode(source.place))
        keys = source.listing(self._paths.wanted, self._cache / f"{name}.keys")
        files = {path: facts for path in sorted(keys) if (facts := self._paths.facts(path))}
        paths, kinds = list(files), [facts.kind for facts in files.values()]
        entries = np.fromiter(map(entry_of, map(keys.__getitem__, paths), kinds), np.uint64)

        def unread(missing: list[int]) -> Iterator[Unread]:
            with source.reader() as read:
                for done, at in enumerate(missing):
                    if progress:
                        progress(done, len(missing))
                    # A working file may have changed since it was listed.
                    keys[paths[at]], content = read(paths[at], keys[paths[at]])
                    entries[at] = entry = entry_of(keys[paths[at]], kinds[at])
                    yield Unread(entry, kinds[at], content)

        shares, missing = self._find(entries)
        for _ in range(_ATTEMPTS):
            if not missing:
                return View(Corpus(files, shares), keys)
            with _locked(self._cache / f"{name}.lock"):
                shares, missing = self._find(entries)
                if missing:
                    missing = sorted(missing + _scattered(shares))
                    build(self._cache, unread(missing), len(missing))
                    if progress:
                        progress(len(missing), len(missing))
                    shares, missing = self._find(entries)
                    self._limit_segments()
        raise EnvironmentProblem(f"something keeps deleting the index in {self._cache}")

    def prune(self, older_than_seconds: float) -> None:
        """Delete what no view has used for that long."""
        limit = time.time() - older_than_seconds
        for pattern in ("*.segment", "*.keys", "*.lock", "*.draft"):
            for path in self._cache.glob(pattern):
                with suppress(FileNotFoundError):
                    # A draft may be a moment from its rename.
                    if path.stat().st_mtime < limit - 60 * (path.suffix == ".draft"):
                        path.unlink()

    def _find(self, entries: NDArray[np.uint64]) -> tuple[list[Share], list[int]]:
        """The segments that hold these entries, and a position for each entry that none holds."""
        distinct, firsts, positions = np.unique(entries, return_index=True, return_inverse=True)
        lacking = np.ones(len(distinct), bool)
        shares = []
        with self._lock:
            offers = [(name, *_common(held, distinct)) for name, held in self._catalogue().items()]
            for name, slots, found in sorted(offers, key=lambda offer: (-len(offer[1]), offer[0])):
                if (new := lacking[found]).any() and (segment := self._segment(name)):
                    slot_of = np.full(len(distinct), -1)
                    slot_of[found[new]] = slots[new]
                    lacking[found] = False
                    files = np.flatnonzero(slot_of[positions] >= 0)
                    shares.append(Share(segment, files, slot_of[positions[files]]))
            self._last = shares
        return shares, firsts[lacking].tolist()

    def _catalogue(self) -> dict[_File, NDArray[np.uint64]]:
        known, self._held = self._held, {}
        for found in os.scandir(self._cache):
            if found.name.endswith(SUFFIX):
                with suppress(FileNotFoundError, ValueError):
                    status = found.stat()
                    held = known.get(file := (found.name, status.st_ino, status.st_size))
                    self._held[file] = read_entries(Path(found)) if held is None else held
        return self._held

    def _segment(self, file: _File) -> Segment | None:
        path = self._cache / file[0]
        try:
            os.utime(path)
            segment = self._open[file] = self._open.get(file) or Segment(path)
        except (FileNotFoundError, ValueError):
            path.unlink(missing_ok=True)
            return None
        return segment

    def _limit_segments(self) -> None:
        """Each edit leaves a small segment behind, and each costs every later view a look."""
        if len(self._held) > _MAX_SEGMENTS:
            with suppress(FileNotFoundError):
                found = [(path.stat(), path) for path in self._cache.glob(f"*{SUFFIX}")]
                small = sorted((s.st_mtime, path) for s, path in found if s.st_size < _SMALL)
                for _, path in small[: -_MAX_SEGMENTS // 2]:
                    path.unlink()


def _common(
    held: NDArray[np.uint64], wanted: NDArray[np.uint64]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The positions, in each, of what both have. `wanted` is sorted."""
    at = wanted.searchsorted(held)
    slots = np.flatnonzero(wanted.searchsorted(held, "right") > at)
    return slots, at[slots]


def _scattered(shares: list[Share]) -> list[int]:
    """Files to index again, together, because queries would slow down with so many segments."""
    by_size = defaultdict(list)
    for share in shares:
        slots, firsts = np.unique(share.slots, return_index=True)
        if (size := int(np.diff(share.segment.record_bounds)[slots].sum())) < _SMALL:
            by_size[size.bit_length() // 3].append(share.files[firsts].tolist())
    crowded = (alike for alike in by_size.values() if len(alike) >= _MAX_ALIKE)
    return [file for alike in crowded for files in alike for file in files]


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """It only spares work: two who index one repository at once would both be right."""
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
