"""Computes the features by which files and chunks are ranked for a query.

They are called signals here, and each is roughly from 0 to 1. `ranking` has their weights, and
`corpus` explains how files, documents and chunks are numbered. A file has these:

- `text`, `names`: BM25 of the query's terms in its text, and in the names of its definitions.
- `path`, `phrases`: the terms in its path, and pairs of adjacent terms in its text.
- `named`, `named module`: the query cites its path, or its module name.
- `defines`: it defines an identifier that the query contains.
- `is the name`: the whole query is one identifier, which it defines.
- `best chunks`, `best function`: the text scores of its best three chunks and its best function.
- `used by source`, `used by tests`: well-ranked files import it.

A chunk also has `rare here` (it has terms that the rest of its file lacks), `named line` (the query
cites one of its lines), `long function` and `definition`.

In the formulas, 1.2 and 1.5 are BM25's k1, and 0.75 and 0.5 its b. The other constants damp a
signal for long files or for weak matches.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from patchmesh_indexer.lexical.corpus import Corpus
from patchmesh_indexer.lexical.mentions import find_mentions
from patchmesh_indexer.lexical.paths import AUXILIARY, DATA, DOCUMENT, SOURCE, TEST, TEXT
from patchmesh_indexer.lexical.postings import run_starts
from patchmesh_indexer.lexical.query import ParsedQuery
from patchmesh_indexer.lexical.segments import FUNCTION, SECTION
from patchmesh_indexer.lexical.terms import EXACT, NAME, Floats, Ints, Terms, ranges, term

# The factor that scales a file's signals, by its role.
PRIORS = {SOURCE: 1.0, TEXT: 0.7, AUXILIARY: 0.4, TEST: 0.3, DOCUMENT: 0.3, DATA: 0.3}
_MAX_TERMS = 80
_TITLE_WEIGHT = 3  # a term in a chunk's name or path counts as this many in its body
_MAX_VOTERS = 10


class _Matches(NamedTuple):
    """The occurrences of some terms.

    `terms`, `chunks` and `counts` have a row for each term and chunk. `firsts`, `document_terms`
    and `documents` have a row for each term and document. A term is given by its position in the
    lookup.
    """

    terms: Ints
    chunks: Ints
    counts: NDArray[np.uint8]
    firsts: Ints  # the first of the chunk rows for this term and document
    document_terms: Ints
    documents: NDArray[np.int32]
    doc_counts: Ints  # for each term, how many documents have it


class Candidates(NamedTuple):
    """The candidate files and all their chunks, with the signals of both by name."""

    files: Ints
    of_files: dict[str, Floats]
    of_chunks: dict[str, Floats]
    owners: Ints  # for each chunk, its file's position among the candidates
    matches: NDArray[np.bool_]  # for each chunk, whether anything in the query points to it


class Signals:
    """The signals for one query. Creating it computes `of_files`, the cheap ones for all files."""

    def __init__(self, corpus: Corpus, query: ParsedQuery) -> None:
        self._corpus = corpus
        priors = PRIORS | dict.fromkeys(query.roles, 1.2)
        self._prior: Floats = np.array([priors[role] for role in sorted(priors)])[corpus.roles]
        self._body = body = self._find(query.terms)
        self._weights = weights = query.weights * self._idf(body)
        # XOR with NAME turns a term's hash into its hash as part of a definition's name.
        self._names = names = self._find(query.terms ^ np.uint32(NAME))
        self._pairs = pairs = self._find(query.pairs)
        self._in_path = path_terms, path_files, _ = corpus.path_postings.find(query.terms)
        self._mentions = find_mentions(corpus, query)
        self._exact_names = {
            "defines": self._definitions(query.names),
            "is the name": self._definitions(query.only_name, sharing=0),
        }

        lengths = corpus.document_lengths * (corpus.document_count / corpus.total_length)
        counts = np.add.reduceat(body.counts, body.firsts, dtype=np.int64)
        value = _saturated(counts, lengths[body.documents], 0.75) * weights[body.document_terms]
        text = self._by_file(body.documents, value)
        counts = np.diff(names.firsts, append=len(names.terms))
        sizes = corpus.sizes[names.documents] * (corpus.document_count / corpus.chunk_count)
        in_names = _saturated(counts, sizes, 0.5) * weights[names.document_terms]
        phrases = self._idf(pairs)[pairs.document_terms] / (1 + lengths[pairs.documents] / 4) ** 0.3
        path = np.bincount(path_files, weights[path_terms], len(corpus.paths))
        self.of_files = {
            "text": _scaled(text),
            "names": _scaled(self._by_file(names.documents, in_names)),
            "path": _scaled(path * self._prior, float(text.max()) / 4),
            "phrases": _scaled(self._by_file(pairs.documents, phrases), 5),
            "named": self._mentions.as_file,
            "named module": self._mentions.as_module * self._prior,
        }
        for label, (found, each) in self._exact_names.items():
            defined = self._by_file(found.documents, each[found.document_terms])
            self.of_files[label] = np.log1p(defined)

    def score_candidates(self, files: Ints, first_scores: Floats) -> Candidates:
        """Add the signals that are too costly for all files. `first_scores` covers all files."""
        corpus, prior = self._corpus, self._prior[files]
        documents = corpus.document_of_file[files]
        sizes = corpus.sizes[documents]
        chunks = ranges(corpus.starts[documents], sizes)
        owners, firsts = np.repeat(np.arange(len(files)), sizes), np.cumsum(sizes) - sizes

        def summed(found: _Matches, value: Floats) -> Floats:
            return _sums(found.chunks, value[found.terms], len(corpus.lengths))[chunks]

        text, rare, matches = self._chunk_text(files, chunks, owners)
        shapes = corpus.shapes[chunks]
        of_chunks = {
            "text": _scaled(text),
            "rare here": rare / np.maximum.reduceat(rare, firsts).clip(1e-9)[owners],
            "phrases": _scaled(summed(self._pairs, self._idf(self._pairs)), 5),
            **{label: np.log1p(summed(*found)) for label, found in self._exact_names.items()},
            "named line": self._named_lines(files, firsts, len(chunks)),
            "long function": np.log1p(corpus.lengths[chunks]) / 10 * (shapes == FUNCTION),
            "definition": (shapes != SECTION) * 1.0,
        }
        # Sort each file's chunks by score, and keep the scores of its top three.
        order = np.lexsort((-text, owners))
        best = text[order] * (np.arange(len(order)) - firsts[owners] < 3)
        of_files = {
            **{label: values[files] for label, values in self.of_files.items()},
            "best chunks": _scaled(np.bincount(owners, best) * prior),
            "best function": _scaled(
                np.maximum.reduceat(text * (shapes == FUNCTION), firsts) * prior
            ),
            **{label: votes * prior for label, votes in self._imports(files, first_scores).items()},
        }
        matches |= of_chunks["defines"] + of_chunks["named line"] > 0
        return Candidates(files, of_files, of_chunks, owners, matches)

    def _chunk_text(
        self, files: Ints, chunks: Ints, owners: Ints
    ) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """Score each chunk's text against the query.

        Returns BM25F over the body, name and path; the same weighted towards terms that are rare
        within the chunk's file; and whether any term occurs in the body or name.
        """
        corpus, body, names = self._corpus, self._body, self._names
        terms = np.argsort(-self._weights * (body.doc_counts > 0), kind="stable")[:_MAX_TERMS]
        # The table has a row per chunk and a column per term. A spare last row and column absorb
        # the matches of all other chunks and terms.
        column_of = np.full(len(self._weights), len(terms))
        column_of[terms] = np.arange(len(terms))
        distinct, inverse = np.unique(chunks, return_inverse=True)
        row_of = np.full(len(corpus.lengths), len(distinct))
        row_of[distinct] = np.arange(len(distinct))
        table = np.zeros((len(distinct) + 1, len(terms) + 1), np.float32)
        table[row_of[body.chunks], column_of[body.terms]] = body.counts
        lengths = corpus.lengths[distinct] * (corpus.chunk_count / corpus.total_length)
        table[:-1] /= (0.25 + 0.75 * lengths[:, None]).astype(np.float32)
        table[row_of[names.chunks], column_of[names.terms]] += _TITLE_WEIGHT
        table = table[inverse, :-1]
        occurs = table > 0

        path_terms, path_files, _ = self._in_path
        places = np.full(len(corpus.paths), len(files))
        places[files] = np.arange(len(files))
        in_path = np.zeros((len(files) + 1, len(terms) + 1), np.float32)
        in_path[places[path_files], column_of[path_terms]] = _TITLE_WEIGHT
        table += in_path[owners, :-1]
        table /= table + 1.5
        table *= self._weights[terms].astype(np.float32)

        chunk_counts = np.add.reduceat(occurs, run_starts(owners), dtype=np.float32)
        rarity = np.log1p(np.bincount(owners)[:, None] / (chunk_counts + 0.5)).astype(np.float32)
        rare = (table * occurs * rarity[owners]).sum(1, float)
        return table.sum(1, float), rare, np.asarray(occurs.any(1))

    def _imports(self, files: Ints, first_scores: Floats) -> dict[str, Floats]:
        """Score each file by the best-ranked sources and tests that import it.

        A higher-ranked importer counts more, and a file that is imported widely is discounted.
        """
        which, importers = self._corpus.importers(files)
        count = np.bincount(which, minlength=len(files))
        found: dict[str, Floats] = {}
        for label, role in (("used by source", SOURCE), ("used by tests", TEST)):
            scores = first_scores * (self._corpus.roles == role)
            voters = np.argsort(-scores, kind="stable")[:_MAX_VOTERS]
            votes = np.zeros(len(first_scores))
            votes[voters] = (scores[voters] > 0) / np.arange(1, len(voters) + 1)
            found[label] = np.bincount(which, votes[importers], len(files)) / np.log(3 + count)
        return found

    def _named_lines(self, files: Ints, firsts: Ints, count: int) -> Floats:
        """Mark the chunks that contain a line that the query cites, as in a stack trace."""
        named = np.zeros(count)
        for file, first in zip(files.tolist(), firsts, strict=True):
            if lines := self._mentions.lines.get(file):
                for number, chunk in enumerate(self._corpus.document(file).chunks):
                    spans = chunk.spans
                    named[first + number] = any(a < n <= b for a, b in spans for n in lines[:20])
        return named

    def _definitions(
        self, names: dict[str, float], sharing: float = 0.5
    ) -> tuple[_Matches, Floats]:
        """Return where `names` are defined, and a weight for each name.

        A name's weight is divided by its number of definitions to the power of `sharing`.
        """
        found = self._find(np.array([term(name, EXACT) for name in names], np.uint32))
        definitions = np.bincount(found.terms, minlength=len(names)).clip(1)
        return found, np.array(list(names.values())) / definitions**sharing

    def _find(self, terms: Terms) -> _Matches:
        which, chunks, counts = self._corpus.find(terms)
        documents = self._corpus.document_of_chunk[chunks]
        # Pack term and document into one number, so that each run is one term in one document.
        firsts = run_starts(which << 32 | documents)
        doc_counts = np.bincount(which[firsts], minlength=len(terms))
        return _Matches(which, chunks, counts, firsts, which[firsts], documents[firsts], doc_counts)

    def _idf(self, found: _Matches) -> Floats:
        return np.log((self._corpus.document_count + 1) / (found.doc_counts + 0.5))

    def _by_file(self, documents: NDArray[np.int32], values: Floats) -> Floats:
        """Sum values by document, and return the sum for each file, scaled by its prior."""
        sums = _sums(documents, values, len(self._corpus.sizes))
        return sums[self._corpus.document_of_file] * self._prior


def _sums(places: NDArray[np.integer], values: Floats, count: int) -> Floats:
    return np.bincount(places, values, count).astype(float, copy=False)


def _saturated(counts: Ints, lengths: Floats, by_length: float) -> Floats:
    """Return BM25's term frequency factor. `lengths` are relative to the mean length."""
    share: Floats = counts / (counts + 1.2 * (1 - by_length + by_length * lengths))
    return share


def _scaled(values: Floats, slack: float = 0) -> Floats:
    """Scale values so that the largest is 1, or less if it is small compared with `slack`."""
    return values / (float(values.max()) + slack or 1)
