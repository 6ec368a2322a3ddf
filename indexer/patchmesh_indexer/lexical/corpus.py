"""Presents the segments of one view as a single set of arrays.

Three kinds of number index these arrays:
- A file is a path in the view. Files are numbered in the order of their paths.
- A document is one indexed content. Files with the same content share a document.
- A chunk is a part of a document.

Documents and chunks are numbered consecutively through the segments. Segments also hold documents
of other views, so those that belong to this view are marked as "live".
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from patchmesh_indexer.lexical.paths import PathFacts
from patchmesh_indexer.lexical.postings import Postings
from patchmesh_indexer.lexical.segments import IndexedFile, Segment
from patchmesh_indexer.lexical.terms import IMPORT, Ints, Terms, Vocabulary, term

_Number = TypeVar("_Number", bound=np.generic)


class SegmentFiles(NamedTuple):
    """The files of a view that one segment supplies, and each one's position in the segment."""

    segment: Segment
    files: Ints
    slots: Ints


class Corpus:
    """The non-empty files of a view, with the statistics that ranking needs."""

    def __init__(self, files: Mapping[str, PathFacts], parts: list[SegmentFiles]) -> None:
        self._segments = segments = [part.segment for part in parts]
        self._first_documents = np.cumsum([0, *(len(s.entries) for s in segments)])
        self._first_chunks = np.cumsum([0, *(len(s.lengths) for s in segments)])
        documents = np.zeros(len(files), np.int64)
        for part, first in zip(parts, self._first_documents, strict=False):
            documents[part.files] = first + part.slots
        # For each document: its number of chunks, and the number of its first chunk.
        self.sizes = _concatenate([np.diff(s.chunk_bounds) for s in segments], np.int64)
        self.starts = np.cumsum(self.sizes) - self.sizes
        kept = self.sizes[documents] > 0  # not empty, and not excluded for its content
        self.paths = [path for path, keep in zip(files, kept.tolist(), strict=True) if keep]
        self.facts = [files[path] for path in self.paths]
        self.roles = np.array([facts.role for facts in self.facts], np.int8)
        self.document_of_file = documents[kept]
        self.document_of_chunk = np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)
        self.live_documents = np.bincount(self.document_of_file, minlength=len(self.sizes)) > 0
        self.live_chunks = self.live_documents[self.document_of_chunk]
        self.lengths = _concatenate([s.lengths for s in segments], np.float64)
        self.shapes = _concatenate([s.shapes for s in segments], np.uint8)
        self.document_lengths = np.bincount(self.document_of_chunk, self.lengths, len(self.sizes))
        self.document_count = int(self.live_documents.sum())
        self.chunk_count = int(self.live_chunks.sum())
        self.total_length = max(1.0, float(self.document_lengths[self.live_documents].sum()))

    def find(self, terms: Terms) -> tuple[Ints, Ints, NDArray[np.uint8]]:
        """Like `Postings.find`, for live chunks. A document's rows for one term are adjacent."""
        found = [segment.postings.find(terms) for segment in self._segments]
        which = _concatenate([rows[0] for rows in found], np.int64)
        offset = zip(found, self._first_chunks, strict=False)
        chunks = _concatenate([rows[1] + first for rows, first in offset], np.int64)
        counts = _concatenate([rows[2] for rows in found], np.uint8)
        live = self.live_chunks[chunks]
        return which[live], chunks[live], counts[live]

    def document(self, file: int) -> IndexedFile:
        """Return the stored text and chunks of a file."""
        number = self.document_of_file[file]
        at = int(self._first_documents.searchsorted(number, "right")) - 1
        return self._segments[at].document(number - self._first_documents[at])

    def importers(self, files: Ints) -> tuple[Ints, Ints]:
        """Return the imports of `files` as two arrays: a position in `files`, and the importer."""
        # Each file is looked up by two names: `folder/name` (even rows) and `name` (odd rows).
        modules = [self.facts[file].module.split("/")[-2:] for file in files]
        names = [name for parts in modules for name in ("/".join(parts), parts[-1])]
        which, chunks, _ = self.find(np.array([term(name, IMPORT) for name in names], np.uint32))
        at, importers = which // 2, self._file_of_document[self.document_of_chunk[chunks]]
        # A bare name matches a file in the importer's folder, or the only file with that name.
        is_unique = np.array([len(self.by_last_name[parts[-1]]) == 1 for parts in modules], bool)
        same_folder = self._folders[importers] == self._folders[files[at]]
        valid = (which % 2 == 0) | same_folder | is_unique[at]
        # A test in the same package as its subject needs no import, so its name counts as one.
        named = [(n, t) for n, parts in enumerate(modules) for t in self._tests.get(parts[-1], ())]
        edges = np.concatenate([np.c_[at, importers][valid], np.array(named, int).reshape(-1, 2)])
        return np.divmod(np.unique(edges[:, 0] * len(self.paths) + edges[:, 1]), len(self.paths))

    @cached_property
    def path_postings(self) -> Postings:
        """The index of the terms in the files' paths."""
        reading = Vocabulary().read(os.fsencode(facts.module) for facts in self.facts)
        return Postings.of(reading.terms, reading.texts)

    @cached_property
    def by_last_name(self) -> Mapping[str, list[int]]:
        """The files for each last component of a module path."""
        return _positions(facts.module.rpartition("/")[2] for facts in self.facts)

    @cached_property
    def _tests(self) -> Mapping[str, list[int]]:
        return _positions(facts.subject for facts in self.facts)

    @cached_property
    def _folders(self) -> Ints:
        return np.array([hash(path.rpartition("/")[0]) for path in self.paths], np.int64)

    @cached_property
    def _file_of_document(self) -> Ints:
        files = np.zeros(len(self.sizes), np.int64)
        documents, firsts = np.unique(self.document_of_file, return_index=True)
        files[documents] = firsts
        return files


def _positions(names: Iterable[str]) -> dict[str, list[int]]:
    positions = defaultdict(list)
    for at, name in enumerate(names):
        positions[name].append(at)
    return dict(positions)


def _concatenate(arrays: list[NDArray[Any]], kind: type[_Number]) -> NDArray[_Number]:
    return np.concatenate([np.zeros(0, kind), *arrays], dtype=kind)
