"""Ranking: the weights of the signals, and the order of the hits.

`benchmarks/weights.py` fits the weights to real bug reports. Here they are rounded.
"""

from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np

from patchmesh_indexer.lexical.corpus import Corpus
from patchmesh_indexer.lexical.query import ParsedQuery
from patchmesh_indexer.lexical.signals import CloseUp, Signals
from patchmesh_indexer.lexical.terms import Floats

Weights = Mapping[str, float]

FILE_WEIGHTS: Weights = {
    "text": 2.5,
    "names": 1.5,
    "path": 2,
    "phrases": 2.5,
    "defines": 0.5,
    "named": 1.5,
    "named module": 1.5,
    "is the name": 15,  # not fitted: it outweighs the rest
    "best chunks": 2,
    "best function": 1,
    "used by source": 1.5,
    "used by tests": 1,
}
CHUNK_WEIGHTS: Weights = {
    "text": 3,
    "rare here": 3,
    "phrases": 2,
    "defines": 2,
    "is the name": 15,
    "named line": 2,  # above the fit, whose reports have lines of other releases
    "long function": 3,
    "definition": 1.5,
}
_CANDIDATES = 60  # files whose chunks are scored
_WITHIN_FILE = 0.5  # how much a chunk's lag behind its file's best counts against it
_REPEAT = 0.3  # against a chunk, for each better one in its file


def candidates(corpus: Corpus, query: ParsedQuery, k: int) -> CloseUp | None:
    """The files that do best by the signals that are cheap to have for all."""
    signals = Signals(corpus, query)
    rough = _weighted(signals.of_files, FILE_WEIGHTS).round(9)
    matching = np.flatnonzero(rough > 0)
    files = matching[np.argsort(-rough[matching], kind="stable")[: max(k, _CANDIDATES)]]
    return signals.close_up(files, rough) if len(files) else None


def rank(
    found: CloseUp, k: int, for_files: Weights = FILE_WEIGHTS, for_chunks: Weights = CHUNK_WEIGHTS
) -> Iterator[tuple[int, int, float]]:
    """The best chunks: each one's file, its number in that file, and its score."""
    files, of_files, of_chunks, owners, matches = found
    own = np.where(matches, _weighted(of_chunks, for_chunks), -1e9)
    firsts = owners.searchsorted(np.arange(len(files)))
    order = np.lexsort((-own, owners))
    places = np.arange(len(order)) - firsts[owners]
    lag = own[order[firsts]][owners] - own[order]
    scores = _weighted(of_files, for_files)[owners] - _WITHIN_FILE * lag - _REPEAT * places
    shown = np.flatnonzero(matches[order] | (places == 0))
    for at in shown[np.argsort(-scores[shown].round(9), kind="stable")[:k]]:
        # Like odds, so that a score is positive.
        yield files[owners[at]], order[at] - firsts[owners[at]], np.logaddexp(0, scores[at])


def _weighted(signals: Mapping[str, Floats], weights: Weights) -> Floats:
    return reduce(np.add, (weights[name] * values for name, values in signals.items()))
