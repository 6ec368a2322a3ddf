"""Fit the weights of code search, and score each project with weights fitted to the others.

    python benchmarks/weights.py CASES.jsonl

The cases are those of search.py. A fit makes the changed files likeliest among the candidates, and
the changed definitions likeliest within their files, by a softmax.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from search import HITS, Case, judge, parser_of, releases_of, show, views_of

from patchmesh_indexer.index import Hit, View
from patchmesh_indexer.lexical.query import read_query
from patchmesh_indexer.lexical.ranking import CHUNK_WEIGHTS, FILE_WEIGHTS, Weights, candidates, rank
from patchmesh_indexer.lexical.signals import Candidates
from patchmesh_indexer.lexical.terms import Floats

SHRINKING = 0.5
ROUNDS = 15

Choice = tuple[Floats, Floats]  # a row of signals for each option, and its share of the fix


class Asked(NamedTuple):
    case: Case
    found: Candidates
    hits: dict[int, list[Hit]]  # each candidate's chunks


def ask(view: View, cases: list[Case]) -> Iterator[Asked]:
    corpus, hits = view.corpus, {}
    for case in cases:
        found = candidates(corpus, read_query(case["query"]), HITS)
        assert found, f"nothing matches {case['query']!r}"
        for file in set(found.files.tolist()) - set(hits):
            path, chunks = corpus.paths[file], corpus.document(file).chunks
            hits[file] = [Hit(path, c.symbol, c.start_line, c.end_line) for c in chunks]
        yield Asked(case, found, hits)


def among_files(asked: Asked) -> Iterator[Choice]:
    case, found, hits = asked
    changed = np.array([hits[file][0].path in case["files"] for file in found.files])
    signals = np.column_stack([found.of_files[name] for name in FILE_WEIGHTS])
    yield signals, changed / len(case["files"])


def within_files(asked: Asked) -> Iterator[Choice]:
    case, found, hits = asked
    signals = np.column_stack([found.of_chunks[name] for name in CHUNK_WEIGHTS])
    for at, file in enumerate(found.files):
        if hits[file][0].path in case["files"]:
            changed = np.array([f"{h.path}::{h.symbol}" in case["symbols"] for h in hits[file]])
            yield signals[found.owners == at], changed / max(1, len(case["symbols"]), changed.sum())


def fit(names: Weights, choices: list[Choice]) -> Weights:
    """Fit the weights by Newton's method."""
    weights = np.zeros(len(names))
    for _ in range(ROUNDS):
        slope, curve = -SHRINKING * weights, SHRINKING * np.eye(len(names))
        for signals, shares in choices:
            odds = np.exp(signals @ weights)
            chances = odds / odds.sum()
            centred = signals - chances @ signals
            slope += shares @ centred
            curve += shares.sum() * (centred.T * chances) @ centred
        step = np.linalg.solve(curve, slope)
        weights += step / max(1, np.abs(step).max())
    return dict(zip(names, weights.tolist(), strict=True))


def fit_both(some: list[Asked]) -> tuple[Weights, Weights]:
    return (
        fit(FILE_WEIGHTS, [choice for asked in some for choice in among_files(asked)]),
        fit(CHUNK_WEIGHTS, [choice for asked in some for choice in within_files(asked)]),
    )


def main() -> None:
    releases = releases_of(parser_of(__doc__).parse_args())
    everything = [asked for view, cases in views_of(releases) for asked in ask(view, cases)]
    for title, weights in zip(("Files", "Chunks"), fit_both(everything), strict=True):
        print(f"{title}:", ", ".join(f"{name} {weight:.1f}" for name, weight in weights.items()))
    rows = defaultdict(list)
    for project in dict.fromkeys(asked.case["package"] for asked in everything):
        fitted = fit_both([asked for asked in everything if asked.case["package"] != project])
        for case, found, hits in everything:
            if case["package"] == project:
                best = [hits[file][number] for file, number, _ in rank(found, HITS, *fitted)]
                rows[project].append(judge(case, best))
    show(rows | {"all, cross-validated": [row for project in rows.values() for row in project]})


if __name__ == "__main__":
    main()
