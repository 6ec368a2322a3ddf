"""Where each term occurs, and how often."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from patchmesh_indexer.lexical.terms import Ints, Terms, ranges


class Postings(NamedTuple):
    terms: Terms  # sorted
    bounds: NDArray[np.uint32]  # each term's slice of the next two
    places: NDArray[np.uint32]
    counts: NDArray[np.uint8]

    @classmethod
    def of(cls, terms: Terms, places: NDArray[np.integer]) -> Self:
        both = terms.astype(np.uint64)
        both <<= 32
        both |= places.astype(np.uint32)
        both.sort()
        firsts = run_starts(both)
        counts = np.diff(firsts, append=len(both)).clip(max=255).astype(np.uint8)
        both = both[firsts]
        terms = (both >> 32).astype(np.uint32)
        firsts = run_starts(terms)
        bounds = np.append(firsts, len(both)).astype(np.uint32)
        return cls(terms[firsts], bounds, both.astype(np.uint32), counts)

    def find(self, wanted: Terms) -> tuple[Ints, Ints, NDArray[np.uint8]]:
        """For each occurrence: the term's position in `wanted`, the place and the count."""
        starts = self.bounds[self.terms.searchsorted(wanted)].astype(np.int64)
        sizes = self.bounds[self.terms.searchsorted(wanted, "right")] - starts
        at = ranges(starts, sizes)
        which = np.repeat(np.arange(len(wanted)), sizes)
        return which, self.places[at].astype(np.int64), self.counts[at]


def run_starts(values: NDArray[np.integer]) -> Ints:
    """Where each run of equal values begins."""
    changes = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=changes[1:])
    return np.flatnonzero(changes)
