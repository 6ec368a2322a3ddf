"""Finds the files that a query mentions, by path (a stack trace) or by module (an import)."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from patchmesh_indexer.lexical.corpus import Corpus
from patchmesh_indexer.lexical.query import ParsedQuery
from patchmesh_indexer.lexical.terms import Floats

_MAX_COMPARISONS = 50_000


class Mentions(NamedTuple):
    """A score from 0 to 1 for each file, and the line numbers that the query gives for it."""

    as_file: Floats  # a mention that matches several files is divided among them
    as_module: Floats
    lines: dict[int, list[int]]


def find_mentions(corpus: Corpus, query: ParsedQuery) -> Mentions:
    """Match each path and dotted name in the query to the files that it fits best."""
    as_file, as_module = np.zeros((2, len(corpus.paths)))
    lines, comparisons_left = defaultdict(list), _MAX_COMPARISONS
    for chain, line in query.chains:
        for at, part in enumerate(chain):
            files = corpus.by_last_name.get(part, ())
            if not files or (comparisons_left := comparisons_left - len(files)) < 0:
                continue
            matches = [_match(corpus, file, chain, at) for file in files]
            depth, is_file = best = max(matches)
            matched = [file for file, match in zip(files, matches, strict=True) if match == best]
            if is_file:
                as_file[matched] = np.maximum(as_file[matched], 1 / len(matched))
                for file in matched if line else ():
                    lines[file].append(line)
            elif depth > 1:  # skip files such as __init__.py, which only re-export names
                matched = [file for file in matched if f"/{part}." in corpus.paths[file]]
                as_module[matched] = np.maximum(as_module[matched], 1 / max(1, len(matched)))
    # The longer a stack trace is, the less each of its frames counts.
    return Mentions(as_file / np.sqrt(max(1, as_file.sum())), as_module, lines)


def _match(corpus: Corpus, file: int, chain: tuple[str, ...], at: int) -> tuple[int, bool]:
    """Compare a file's module path with the components of `chain` that end at `at`.

    Returns how many components match, and whether the chain goes on to complete the file's name.
    """
    module, depth = corpus.facts[file].module.split("/"), 1
    while depth <= at and depth < len(module) and module[-1 - depth] == chain[at - depth]:
        depth += 1
    path, rest = f"/{corpus.paths[file]}", ".".join(chain[at + 1 :])
    return depth, bool(rest) and path.endswith((f"/{chain[at]}.{rest}", f"/{chain[at]}/{rest}"))
