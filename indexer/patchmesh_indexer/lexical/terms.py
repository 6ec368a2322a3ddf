"""Tokenizes text into terms. A term is a 32-bit hash, so an index needs no dictionary."""

import re
import sys
import unicodedata
from array import array
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

if sys.version_info < (3, 15):
    from Stemmer import Stemmer as stemmer_for
else:  # PyStemmer has no wheels for these. This is the same algorithm in pure Python.
    from snowballstemmer import stemmer as stemmer_for

Ints = NDArray[np.int64]
Floats = NDArray[np.floating]
Terms = NDArray[np.uint32]

# A term is XORed with one of these, so that the same word is a different term in each field.
BODY, NAME, EXACT, IMPORT = 0, 0x5BD1E995, 0x27D4EB2F, 0x165667B1
_PAIR = 1 << 31  # set on word pairs, which are so many that they would collide with words

_MAX_WORD = 80
_SEPARATORS = bytes(c if c > 127 or chr(c).isalnum() or c == 95 else 32 for c in range(256))
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_PART = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_NON_ASCII_PART = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_STOP_WORDS = frozenset(
    """a about also am an and any are as at be been but by can could did do does for from had has
    have here how i if in into is it its just me my of on or our should so some such than that the
    their them then there these they this those to us very was we were what when where which while
    who why will with would you your self def""".split()  # noqa: SIM905
)


def term(text: str, field: int = BODY) -> int:
    """Return the term for `text` in a field. Its top bit is clear."""
    return xxh32_intdigest(text.encode(errors="replace")) >> 1 ^ field


def words(text: bytes) -> list[bytes]:
    """Split text at every ASCII character that cannot be part of an identifier."""
    return text.translate(_SEPARATORS).split()


def ranges(starts: Ints, sizes: Ints) -> Ints:
    """Return the concatenation of `arange(start, start + size)` for each start and size."""
    ends = np.cumsum(sizes)
    steps: Ints = np.arange(ends[-1] if len(ends) else 0)
    steps += np.repeat(starts - ends + sizes, sizes)
    return steps


class Tokenized(NamedTuple):
    """The terms of some texts, in order.

    `getUser` gives `get`, `user`, and `getuser`, for which `is_whole` is set.
    """

    terms: Terms
    texts: NDArray[np.int32]  # which text each is from
    is_whole: NDArray[np.bool_]

    def pairs(self) -> tuple[Terms, NDArray[np.int32]]:
        """Return a term for each pair of adjacent words, and the text that it is from."""
        terms, texts = self.terms[~self.is_whole], self.texts[~self.is_whole]
        pairs = terms[:-1] * np.uint32(0x9E3779B1) + terms[1:] | np.uint32(_PAIR)
        together = texts[:-1] == texts[1:]
        return pairs[together], texts[1:][together]


class Vocabulary(dict[bytes, int]):
    """A tokenizer that splits and stems each distinct word only once. It is not thread-safe.

    It maps a word to a number `n`. The word's terms are `_terms[_bounds[n] : _bounds[n + 1]]`.
    """

    def __init__(self) -> None:
        stemmer = stemmer_for("english")
        stemmer.maxCacheSize = 0  # `_stems` is the cache
        self._stem = stemmer.stemWord
        self._stems: dict[str, int] = {}
        self._terms = array("I")  # the top bit marks a whole compound identifier
        self._bounds = array("q", [0])

    def __missing__(self, word: bytes) -> int:
        text = word.decode(errors="ignore")
        parts = _parts(text) if len(text) <= _MAX_WORD or not text.isascii() else []
        kept = [part for part in parts if part not in _STOP_WORDS and (part[1:] or part > "~")]
        for part in kept:
            if (found := self._stems.get(part)) is None:
                found = self._stems[part] = term(self._stem(part))
            self._terms.append(found)
        if len(parts) > 1:
            self._terms.append(term(self._stem("".join(parts))) | _PAIR)
        self._bounds.append(len(self._terms))
        number = self[word] = len(self)
        return number

    def read(self, texts: Iterable[bytes]) -> Tokenized:
        """Tokenize `texts`."""
        numbers, counts = array("i"), array("q")
        for text in texts:
            found = words(text)
            numbers.fromlist(list(map(self.__getitem__, found)))
            counts.append(len(found))
        bounds, at = np.array(self._bounds), np.array(numbers)
        sizes = np.diff(bounds)[at]
        owners = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        marked = np.array(self._terms)[ranges(bounds[at], sizes)]
        return Tokenized(marked & np.uint32(_PAIR - 1), np.repeat(owners, sizes), marked >= _PAIR)


def _parts(word: str) -> list[str]:
    """Split an identifier into lower-case words, at case changes, digits and underscores."""
    if word.isascii():
        return " ".join(_PART.findall(word)).lower().split()
    parts: list[str] = []
    for match in _NON_ASCII_PART.finditer(unicodedata.normalize("NFKC", word)):
        if match[1]:  # scripts without spaces are searched by pairs of characters
            parts += map("".join, pairwise(match[1])) if match[1][1:] else match[1]
        else:
            parts += _parts(match[0]) if match[0].isascii() else [match[0].casefold()]
    return parts
