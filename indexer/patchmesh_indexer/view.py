"""A searchable, immutable snapshot of a folder or a commit."""

from bisect import bisect_left
from collections.abc import Mapping
from functools import cache

import msgspec

from patchmesh_indexer.lexical.corpus import Corpus
from patchmesh_indexer.lexical.query import read_query
from patchmesh_indexer.lexical.ranking import candidates, rank
from patchmesh_indexer.parsing.chunks import Chunk
from patchmesh_indexer.parsing.languages import LANGUAGES
from patchmesh_indexer.parsing.selection import without_tokens

_MAX_USES = 12


class Hit(msgspec.Struct, frozen=True):
    """A search result: the location of a definition, a section, or a range of lines."""

    path: str
    symbol: str  # `Class.method`, a section's heading, or empty
    start_line: int
    end_line: int
    score: float = 0.0


class View:
    """The indexed files of a source at one moment. `files` maps each path to its content key."""

    def __init__(self, corpus: Corpus, keys: Mapping[str, str]) -> None:
        self.corpus = corpus
        self.files: Mapping[str, str] = {path: keys[path] for path in corpus.paths}

    @property
    def chunk_count(self) -> int:
        return int(self.corpus.sizes[self.corpus.document_of_file].sum())

    def search(self, query: str, k: int = 10) -> list[Hit]:
        """Return the `k` best hits for the query, the best first."""
        if k < 1 or not self.files:
            return []
        corpus, document = self.corpus, cache(self.corpus.document)
        found = candidates(corpus, read_query(query), k)
        return [
            _hit(corpus.paths[file], document(file).chunks[number], round(float(score), 4))
            for file, number, score in (rank(found, k) if found else ())
        ]

    def definition(self, hit: Hit) -> str:
        """Return the text of the hit's lines, with API tokens masked."""
        return without_tokens(self._lines(hit).decode())

    def uses(self, hit: Hit) -> list[str]:
        """Return `path:line: signature` for the project's definitions that the hit refers to."""
        from patchmesh_indexer.lexical.uses import used

        file = self._file(hit.path)
        if self.corpus.facts[file].kind not in LANGUAGES:
            return []
        found = used(self.corpus, file, hit.symbol, self._lines(hit))
        lines = (f"{path}:{chunk.start_line}: {chunk.signature}" for path, chunk in found)
        return list(map(without_tokens, dict.fromkeys(lines)))[:_MAX_USES]

    def passages(self, path: str) -> list[tuple[Hit, str]]:
        """Return each chunk of a file with its text. A class's text excludes its methods."""
        document = self.corpus.document(self._file(path))
        lines = document.text.split(b"\n")
        texts = ((chunk, chunk.own_text(lines).decode()) for chunk in document.chunks)
        return [(_hit(path, chunk), without_tokens(text)) for chunk, text in texts if text.strip()]

    def _file(self, path: str) -> int:
        if path not in self.files:
            raise KeyError(path)
        return bisect_left(self.corpus.paths, path)

    def _lines(self, hit: Hit) -> bytes:
        lines = self.corpus.document(self._file(hit.path)).text.split(b"\n")
        return b"\n".join(lines[hit.start_line - 1 : hit.end_line])


def _hit(path: str, chunk: Chunk, score: float = 0.0) -> Hit:
    return Hit(path, without_tokens(chunk.symbol), chunk.start_line, chunk.end_line, score)
