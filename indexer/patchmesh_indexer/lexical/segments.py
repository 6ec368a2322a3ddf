"""A segment is one unchanging file of the cache: some files' chunks, text and postings.

Its name is its checksum. It is written under another name first, and one that is in use stays
readable after it is deleted, so processes share a cache with no further agreement.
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
from patchmesh_indexer.parsing.chunks import Chunk, cut
from patchmesh_indexer.parsing.imports import imported
from patchmesh_indexer.parsing.selection import searchable

FORMAT = 3  # raise it with any change to what is stored for a given file
SUFFIX = f".{FORMAT}.segment"
_FULL = 6_000_000  # bytes of text; this bounds the memory that indexing takes
_MAX_WORDS = 300_000
_TYPES = "u8 u4 u4 u4 u1 u4 u4 u4 u1 u1".split()  # noqa: SIM905
_HEADER = 8 * len(_TYPES)

SECTION, FUNCTION, TYPE = range(3)


class IndexedFile(msgspec.Struct, array_like=True):
    text: bytes
    chunks: list[Chunk]


class Unread(NamedTuple):
    entry: int
    kind: str
    content: bytes


def entry_of(key: str, kind: str) -> int:
    """The same content is cut in another way under another extension."""
    return xxh3_64_intdigest(f"{key} {kind}".encode())


class Segment:
    def __init__(self, path: Path) -> None:
        """Raises ValueError if the file is damaged."""
        with path.open("rb") as file:
            if hashlib.file_digest(file, xxh3_128).hexdigest() + SUFFIX != path.name:
                raise ValueError(f"{path} is damaged")
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        arrays, at = [], _HEADER
        for kind, size in zip(_TYPES, np.frombuffer(data, "u8", len(_TYPES)).tolist(), strict=True):
            arrays.append(np.frombuffer(data, kind, size, at))
            at += -arrays[-1].nbytes // 8 * -8
        # For each file: its entry, then its slices of the records and of the chunks.
        self.entries, self.record_bounds, self.chunk_bounds = arrays[:3]
        self.lengths, self.shapes = arrays[3:5]  # for each chunk
        self.postings = Postings(*arrays[5:9])
        self._records = arrays[9]

    def document(self, slot: int) -> IndexedFile:
        start, end = self.record_bounds[slot : slot + 2]
        return msgspec.msgpack.decode(self._records[start:end].data, type=IndexedFile)


def read_entries(path: Path) -> NDArray[np.uint64]:
    """What a segment claims to hold, without the cost of checking it."""
    with path.open("rb") as file:
        count = int.from_bytes(file.read(_HEADER)[:8], "little")
        return np.frombuffer(file.read(8 * min(count, _FULL)), np.uint64)


def write_segments(folder: Path, files: Iterable[Unread]) -> None:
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
        write_whole(folder / (xxh3_128(content).hexdigest() + SUFFIX), content)


def write_whole(path: Path, content: bytes) -> None:
    handle, draft = tempfile.mkstemp(".draft", dir=path.parent)
    with open(handle, "wb") as file:
        file.write(content)
    os.replace(draft, path)


def _batch(files: Iterator[Unread]) -> Iterator[tuple[int, str, IndexedFile]]:
    size = 0
    for entry, kind, content in files:
        text = searchable(content, kind)
        yield entry, kind, IndexedFile(text, cut(text, kind))
        if (size := size + len(text) + 100) > _FULL:
            return


def _arrays(
    batch: list[tuple[int, str, IndexedFile]], vocabulary: Vocabulary
) -> list[NDArray[np.integer]]:
    documents = [document for _, _, document in batch]
    chunks = [chunk for document in documents for chunk in document.chunks]
    body = vocabulary.read(text for document in documents for text in _own_texts(document))
    names = vocabulary.read(chunk.symbol.encode() for chunk in chunks)
    pairs, in_pair = body.pairs()
    bounds = np.cumsum([0, *(len(document.chunks) for document in documents)])
    exact = [(term(name, EXACT), at) for at, c in enumerate(chunks) for name in _exact_names(c)]
    for (_, kind, document), first in zip(batch, bounds.tolist(), strict=False):
        exact += [(term(name, IMPORT), first) for name in imported(document.text, kind)]
    spelled, in_exact = np.array(exact, np.int64).reshape(-1, 2).T
    records = [msgspec.msgpack.encode(document) for document in documents]
    return [
        np.array([entry for entry, _, _ in batch], np.uint64),
        np.cumsum([0, *map(len, records)]),
        bounds,
        np.bincount(body.texts, minlength=len(chunks)),
        np.array([TYPE if c.is_type else FUNCTION if c.signature else SECTION for c in chunks]),
        *Postings.of(
            np.concatenate(
                [body.terms, pairs, names.terms ^ np.uint32(NAME), spelled.astype(np.uint32)]
            ),
            np.concatenate([body.texts, in_pair, names.texts, in_exact]),
        ),
        np.frombuffer(b"".join(records), np.uint8),
    ]


def _own_texts(document: IndexedFile) -> list[bytes]:
    lines = document.text.split(b"\n")
    return [chunk.own_text(lines) for chunk in document.chunks]


def _exact_names(chunk: Chunk) -> list[str]:
    """`method` and `Class.method`."""
    parts = chunk.symbol.split(".")[-2:] if chunk.signature else []
    return [".".join(parts[start:]) for start in range(len(parts))]
