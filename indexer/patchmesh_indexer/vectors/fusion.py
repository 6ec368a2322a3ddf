"""Merges the keyword ranking with the vector ranking."""

from collections import defaultdict

from msgspec.structs import replace

from patchmesh_indexer.view import Hit

_RANK_OFFSET = 5  # a larger offset reduces the advantage of the top ranks


def fuse(by_words: list[Hit], by_meaning: list[Hit], weight: float) -> list[Hit]:
    """Merge two rankings by reciprocal rank fusion. `by_words` has a weight of 1.

    Ranks are used because, unlike similarity scores, they are comparable between models.
    """
    scores: dict[Hit, float] = defaultdict(float)
    for hits, list_weight in ((by_words, 1.0), (by_meaning, weight)):
        for rank, hit in enumerate(hits):
            scores[replace(hit, score=0.0)] += list_weight * _RANK_OFFSET / (_RANK_OFFSET + rank)
    ranked = sorted(scores.items(), key=lambda item: -item[1])
    return [replace(hit, score=round(score, 4)) for hit, score in ranked]
