"""Finds the project's own definitions that a piece of code refers to.

This is a heuristic, with no compiler: a name counts only if one definition is the closest match.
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
_SELF_NAMES = ("self", "this", "cls", "Self", "static")
_SHARED_SCOPE = ("go", "java", "c#", "c", "ruby", "php")  # no import is needed within a folder


class _Use(NamedTuple):
    name: str
    receiver: str | None  # the expression before the dot, if there is one


def used(corpus: Corpus, file: int, symbol: str, code: bytes) -> Iterator[tuple[str, Chunk]]:
    """Yield the path and chunk of each definition that `code` uses, in order of first use.

    `code` is the text of the definition `symbol` in `file`.
    """
    kind = corpus.facts[file].kind
    uses = list(dict.fromkeys(_uses(code, kind)))[:_MAX_NAMES]
    which, chunks, _ = corpus.find(np.array([term(use.name, EXACT) for use in uses], np.uint32))
    document = cache(corpus.document)
    file_words = {word.decode() for word in set(words(document(file).text))}
    family, folder = LANGUAGES[kind].family, corpus.paths[file].rpartition("/")[0]

    def definers(number: int) -> Iterator[tuple[int, Chunk]]:
        """Yield the definitions of the name at this position in `uses`, with their files."""
        found = chunks[which == number]
        if len(found) > _MAX_DEFINERS:
            found = found[corpus.document_of_chunk[found] == corpus.document_of_file[file]]
        for chunk in found:
            owner_document = corpus.document_of_chunk[chunk]
            for other in np.flatnonzero(corpus.document_of_file == owner_document).tolist():
                facts = corpus.facts[other]
                is_usable = facts.role != TEST or corpus.roles[file] == TEST
                if is_usable and LANGUAGES[facts.kind].family == family:
                    yield other, document(other).chunks[chunk - corpus.starts[owner_document]]

    def closeness(use: _Use, other: int, chunk: Chunk) -> int:
        """Score how likely it is that `use` refers to this definition. 0 rules it out."""
        *owners, name = chunk.symbol.split(".")
        modules = corpus.facts[other].module.split("/")[-2:]
        same_scope = family in _SHARED_SCOPE and corpus.paths[other].rpartition("/")[0] == folder
        imported = sum(set(re.findall(r"\w+", module)) <= file_words for module in modules)
        near = (4 if other == file else 0) + same_scope + imported
        if name != use.name:
            return 0
        if use.receiver and use.receiver in (*owners[-1:], *modules):
            return 16 + near
        if not owners:
            return (near or int(family in _SHARED_SCOPE)) if use.receiver is None else 0
        if use.receiver in (None, *_SELF_NAMES) and symbol.startswith(".".join([*owners, ""])):
            return 8 + near
        is_reachable = use.receiver is not None or (family in _SHARED_SCOPE and chunk.is_type)
        # A plain name, as in `items.get(...)`, is probably a built-in method and not the project's.
        is_distinctive = use.receiver in _SELF_NAMES or not name.isalpha() or not name.islower()
        return 1 + near if is_reachable and is_distinctive and owners[-1] in file_words else 0

    for number, use in enumerate(uses):
        scored = [(closeness(use, *found), *found) for found in definers(number)]
        best = max((score for score, _, _ in scored), default=0)
        closest = [(other, chunk) for score, other, chunk in scored if score == best > 0]
        if len({(other, chunk.symbol) for other, chunk in closest}) == 1:
            other, chunk = closest[0]
            if other != file or not f"{chunk.symbol}.".startswith(f"{symbol}."):
                yield corpus.paths[other], chunk


def _uses(code: bytes, kind: str) -> Iterator[_Use]:
    """Yield the references that look like calls, decorators or types."""
    for name, before, after in references(code, kind):
        receiver = _RECEIVER.search(before)
        is_applied = after[:1] in (b"(", b"<", b"!") or before.endswith(b"@") or kind == "ruby"
        if is_applied or name.lstrip("_")[:1].isupper() or before.endswith(b"struct "):
            yield _Use(name, receiver[1].decode() if receiver else None)
