"""An inverted index in flat arrays: where each term occurs, and how often."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from patchmesh_indexer.lexical.terms import Ints, Terms, ranges


class Postings(NamedTuple):
    """The occurrences of terms. A place is the number of a chunk or of a file."""

    terms: Terms  # sorted
    bounds: NDArray[np.uint32]  # term n owns bounds[n]:bounds[n + 1] of the next two arrays
    places: NDArray[np.uint32]
    counts: NDArray[np.uint8]

    @classmethod
    def of(cls, terms: Terms, places: NDArray[np.integer]) -> Self:
        """Build postings from parallel arrays with one item for each occurrence."""
        # With the term and the place packed into one integer, a single sort groups both.
        packed = terms.astype(np.uint64)
        packed <<= 32
        packed |= places.astype(np.uint32)
        packed.sort()
        firsts = run_starts(packed)
        counts = np.diff(firsts, append=len(packed)).clip(max=255).astype(np.uint8)
        packed = packed[firsts]
        terms = (packed >> 32).astype(np.uint32)
        firsts = run_starts(terms)
        bounds = np.append(firsts, len(packed)).astype(np.uint32)
        return cls(terms[firsts], bounds, packed.astype(np.uint32), counts)

    def find(self, wanted: Terms) -> tuple[Ints, Ints, NDArray[np.uint8]]:
        """Return three parallel arrays: the term's position in `wanted`, the place, the count."""
        starts = self.bounds[self.terms.searchsorted(wanted)].astype(np.int64)
        sizes = self.bounds[self.terms.searchsorted(wanted, "right")] - starts
        at = ranges(starts, sizes)
        which = np.repeat(np.arange(len(wanted)), sizes)
        return which, self.places[at].astype(np.int64), self.counts[at]


def run_starts(values: NDArray[np.integer]) -> Ints:
    """Return the index at which each run of equal values begins."""
    changes = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=changes[1:])
    return np.flatnonzero(changes)
