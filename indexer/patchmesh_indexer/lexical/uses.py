"""Which of the project's own definitions a piece of code refers to.

No compiler is asked, so a name counts only where the file that uses it points to one definition.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from patchmesh_indexer.lexical.corpus import Corpus
from patchmesh_indexer.lexical.paths import TEST
from patchmesh_indexer.lexical.terms import EXACT, term, words
from patchmesh_indexer.parsing.chunks import Chunk
from patchmesh_indexer.parsing.languages import LANGUAGES
from patchmesh_indexer.parsing.syntax import references

_MAX_NAMES = 200
_MAX_DEFINERS = 40
_RECEIVER = re.compile(rb"(\w*)\s*(?:\.|->|::)\s*$")
_ITSELF = ("self", "this", "cls", "Self", "static")
_SHARED_SCOPE = ("go", "java", "c#", "c", "ruby", "php")  # no import is needed within a folder


class _Use(NamedTuple):
    name: str
    receiver: str | None  # what stands before the dot, if there is one


def used(corpus: Corpus, file: int, symbol: str, code: bytes) -> Iterator[tuple[str, Chunk]]:
    """In the order of their first use."""
    kind = corpus.facts[file].kind
    uses = list(dict.fromkeys(_uses(code, kind)))[:_MAX_NAMES]
    which, chunks, _ = corpus.find(np.array([term(use.name, EXACT) for use in uses], np.uint32))
    document = cache(corpus.document)
    known = {word.decode() for word in set(words(document(file).text))}
    family, folder = LANGUAGES[kind].family, corpus.paths[file].rpartition("/")[0]

    def definers(number: int) -> Iterator[tuple[int, Chunk]]:
        found = chunks[which == number]
        if len(found) > _MAX_DEFINERS:
            found = found[corpus.document_of_chunk[found] == corpus.document_of_file[file]]
        for chunk in found:
            holder = corpus.document_of_chunk[chunk]
            for other in np.flatnonzero(corpus.document_of_file == holder).tolist():
                facts = corpus.facts[other]
                is_usable = facts.role != TEST or corpus.roles[file] == TEST
                if is_usable and LANGUAGES[facts.kind].family == family:
                    yield other, document(other).chunks[chunk - corpus.starts[holder]]

    def closeness(use: _Use, other: int, chunk: Chunk) -> int:
        *owners, name = chunk.symbol.split(".")
        modules = corpus.facts[other].module.split("/")[-2:]
        beside = family in _SHARED_SCOPE and corpus.paths[other].rpartition("/")[0] == folder
        near = (
            4 * (other == file) + beside + sum(set(re.findall(r"\w+", m)) <= known for m in modules)
        )
        if name != use.name:
            return 0
        if use.receiver and use.receiver in (*owners[-1:], *modules):
            return 16 + near
        if not owners:
            return (near or family in _SHARED_SCOPE) * (use.receiver is None)
        if use.receiver in (None, *_ITSELF) and symbol.startswith(".".join([*owners, ""])):
            return 8 + near
        is_reachable = use.receiver is not None or (family in _SHARED_SCOPE and chunk.is_type)
        # `items.get(...)` is more likely the language's own than the project's.
        is_telling = use.receiver in _ITSELF or not name.isalpha() or not name.islower()
        return (1 + near) * (is_reachable and is_telling and owners[-1] in known)

    for number, use in enumerate(uses):
        scored = [(closeness(use, *found), *found) for found in definers(number)]
        best = max((score for score, _, _ in scored), default=0)
        closest = [(other, chunk) for score, other, chunk in scored if score == best > 0]
        if len({(other, chunk.symbol) for other, chunk in closest}) == 1:
            other, chunk = closest[0]
            if other != file or not f"{chunk.symbol}.".startswith(f"{symbol}."):
                yield corpus.paths[other], chunk


def _uses(code: bytes, kind: str) -> Iterator[_Use]:
    for name, before, after in references(code, kind):
        receiver = _RECEIVER.search(before)
        is_applied = after[:1] in (b"(", b"<", b"!") or before.endswith(b"@") or kind == "ruby"
        if is_applied or name.lstrip("_")[:1].isupper() or before.endswith(b"struct "):
            yield _Use(name, receiver[1].decode() if receiver else None)
