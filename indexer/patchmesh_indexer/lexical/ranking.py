"""Combines the ranking signals into an ordered list of hits.

Ranking has two stages: cheap signals over all files select the candidates, and costlier signals
then score the candidates and their chunks. `benchmarks/weights.py` fits the weights to real bug
reports, and the values here are rounded from its results.
"""

from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np

from patchmesh_indexer.lexical.corpus import Corpus
from patchmesh_indexer.lexical.query import ParsedQuery
from patchmesh_indexer.lexical.signals import Candidates, Signals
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
    "named line": 2,  # higher than fitted, since those reports cite other releases' lines
    "long function": 3,
    "definition": 1.5,
}
_CANDIDATES = 60  # files whose chunks are scored
_WITHIN_FILE = 0.5  # penalty for each point that a chunk scores below its file's best
_REPEAT = 0.3  # penalty for each better chunk in the same file


def candidates(corpus: Corpus, query: ParsedQuery, k: int) -> Candidates | None:
    """Select the best files by the cheap signals, and score them. None if nothing matches."""
    signals = Signals(corpus, query)
    rough = _weighted(signals.of_files, FILE_WEIGHTS).round(9)
    matching = np.flatnonzero(rough > 0)
    files = matching[np.argsort(-rough[matching], kind="stable")[: max(k, _CANDIDATES)]]
    return signals.score_candidates(files, rough) if len(files) else None


def rank(
    scored: Candidates,
    k: int,
    for_files: Weights = FILE_WEIGHTS,
    for_chunks: Weights = CHUNK_WEIGHTS,
) -> Iterator[tuple[int, int, float]]:
    """Yield the `k` best chunks, as the file, the chunk's number in that file, and the score."""
    files, of_files, of_chunks, owners, matches = scored
    chunk_scores = np.where(matches, _weighted(of_chunks, for_chunks), -1e9)
    firsts = owners.searchsorted(np.arange(len(files)))
    order = np.lexsort((-chunk_scores, owners))
    rank_in_file = np.arange(len(order)) - firsts[owners]
    lag = chunk_scores[order[firsts]][owners] - chunk_scores[order]
    scores = _weighted(of_files, for_files)[owners] - _WITHIN_FILE * lag - _REPEAT * rank_in_file
    shown = np.flatnonzero(matches[order] | (rank_in_file == 0))
    for at in shown[np.argsort(-scores[shown].round(9), kind="stable")[:k]]:
        # Softplus keeps the order, and makes every score positive.
        yield files[owners[at]], order[at] - firsts[owners[at]], np.logaddexp(0, scores[at])


def _weighted(signals: Mapping[str, Floats], weights: Weights) -> Floats:
    return reduce(np.add, (weights[name] * values for name, values in signals.items()))
