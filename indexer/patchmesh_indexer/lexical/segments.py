"""Reads and writes segments: immutable index files with some files' text, chunks and postings.

A segment is named by its checksum and written atomically, and an open one stays readable after it
is deleted. Processes can therefore share a cache without locking.

The file is a header with the lengths of ten arrays, followed by the arrays, each padded to a
multiple of 8 bytes. `_TYPES` has their types, and `Segment` their meanings.
"""

import hashlib
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128

from patchmesh_indexer.lexical.postings import Postings
from patchmesh_indexer.lexical.terms import EXACT, IMPORT, NAME, Vocabulary, term
from patchmesh_indexer.parsing.chunks import Chunk
from patchmesh_indexer.parsing.imports import imported
from patchmesh_indexer.parsing.selection import searchable
from patchmesh_indexer.parsing.splitting import split_file

FORMAT = 3  # increase this with any change to what is stored for a given file
SUFFIX = f".{FORMAT}.segment"
_MAX_TEXT_BYTES = 6_000_000  # per segment; this bounds the memory that indexing takes
_MAX_WORDS = 300_000
_TYPES = "u8 u4 u4 u4 u1 u4 u4 u4 u1 u1".split()  # noqa: SIM905
_HEADER = 8 * len(_TYPES)

SECTION, FUNCTION, TYPE = range(3)  # the shape of a chunk


class IndexedFile(msgspec.Struct, array_like=True):
    """The stored record of one file."""

    text: bytes
    chunks: list[Chunk]


class PendingFile(NamedTuple):
    """A file that is yet to be indexed."""

    entry: int
    kind: str
    content: bytes


def entry_of(key: str, kind: str) -> int:
    """Return a file's id in the index. It includes the kind, which decides how it is split."""
    return xxh3_64_intdigest(f"{key} {kind}".encode())


class Segment:
    """A memory-mapped segment file."""

    def __init__(self, path: Path) -> None:
        """Open the file. Raises `ValueError` if it does not match its checksum."""
        with path.open("rb") as file:
            if hashlib.file_digest(file, xxh3_128).hexdigest() + SUFFIX != path.name:
                raise ValueError(f"{path} is damaged")
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        arrays, at = [], _HEADER
        for kind, size in zip(_TYPES, np.frombuffer(data, "u8", len(_TYPES)).tolist(), strict=True):
            arrays.append(np.frombuffer(data, kind, size, at))
            at += -arrays[-1].nbytes // 8 * -8
        # For each file: its entry, and the bounds of its slices of the records and of the chunks.
        self.entries, self.record_bounds, self.chunk_bounds = arrays[:3]
        self.lengths, self.shapes = arrays[3:5]  # for each chunk: its number of terms, and shape
        self.postings = Postings(*arrays[5:9])
        self._records = arrays[9]

    def document(self, slot: int) -> IndexedFile:
        """Return the record of the file at this position in the segment."""
        start, end = self.record_bounds[slot : slot + 2]
        return msgspec.msgpack.decode(self._records[start:end].data, type=IndexedFile)


def read_entries(path: Path) -> NDArray[np.uint64]:
    """Return a segment's entries, without the cost of verifying its checksum."""
    with path.open("rb") as file:
        count = int.from_bytes(file.read(_HEADER)[:8], "little")
        return np.frombuffer(file.read(8 * min(count, _MAX_TEXT_BYTES)), np.uint64)


def write_segments(folder: Path, files: Iterable[PendingFile]) -> None:
    """Index `files` into as many new segments as their size requires."""
    remaining, vocabulary = iter(files), Vocabulary()
    while batch := list(_batch(remaining)):
        if len(vocabulary) > _MAX_WORDS:
            vocabulary = Vocabulary()
        arrays = _arrays(batch, vocabulary)
        parts = [np.array([len(array) for array in arrays], "u8").tobytes()]
        for array, kind in zip(arrays, _TYPES, strict=True):
            data = np.asarray(array, kind).tobytes()
            parts += [data, bytes(-len(data) % 8)]
        content = b"".join(parts)
        write_atomically(folder / (xxh3_128(content).hexdigest() + SUFFIX), content)


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file through a temporary one, so that readers never see a part of it."""
    handle, draft = tempfile.mkstemp(".draft", dir=path.parent)
    with open(handle, "wb") as file:
        file.write(content)
    os.replace(draft, path)


def _batch(files: Iterator[PendingFile]) -> Iterator[tuple[int, str, IndexedFile]]:
    """Split files into chunks until there are enough for one segment."""
    size = 0
    for entry, kind, content in files:
        text = searchable(content, kind)
        yield entry, kind, IndexedFile(text, split_file(text, kind))
        if (size := size + len(text) + 100) > _MAX_TEXT_BYTES:
            return


def _arrays(
    batch: list[tuple[int, str, IndexedFile]], vocabulary: Vocabulary
) -> list[NDArray[np.integer]]:
    """Return the arrays of a segment, in the order of `_TYPES`."""
    documents = [document for _, _, document in batch]
    chunks = [chunk for document in documents for chunk in document.chunks]
    body = vocabulary.read(text for document in documents for text in _own_texts(document))
    names = vocabulary.read(chunk.symbol.encode() for chunk in chunks)
    pairs, in_pair = body.pairs()
    bounds = np.cumsum([0, *(len(document.chunks) for document in documents)])
    exact = [(term(name, EXACT), at) for at, c in enumerate(chunks) for name in _exact_names(c)]
    for (_, kind, document), first in zip(batch, bounds.tolist(), strict=False):
        exact += [(term(name, IMPORT), first) for name in imported(document.text, kind)]
    exact_terms, in_exact = np.array(exact, np.int64).reshape(-1, 2).T
    records = [msgspec.msgpack.encode(document) for document in documents]
    return [
        np.array([entry for entry, _, _ in batch], np.uint64),
        np.cumsum([0, *map(len, records)]),
        bounds,
        np.bincount(body.texts, minlength=len(chunks)),
        np.array([TYPE if c.is_type else FUNCTION if c.signature else SECTION for c in chunks]),
        *Postings.of(
            np.concatenate(
                [body.terms, pairs, names.terms ^ np.uint32(NAME), exact_terms.astype(np.uint32)]
            ),
            np.concatenate([body.texts, in_pair, names.texts, in_exact]),
        ),
        np.frombuffer(b"".join(records), np.uint8),
    ]


def _own_texts(document: IndexedFile) -> list[bytes]:
    lines = document.text.split(b"\n")
    return [chunk.own_text(lines) for chunk in document.chunks]


def _exact_names(chunk: Chunk) -> list[str]:
    """Return the names by which a definition can be looked up: `Class.method` and `method`."""
    parts = chunk.symbol.split(".")[-2:] if chunk.signature else []
    return [".".join(parts[start:]) for start in range(len(parts))]
