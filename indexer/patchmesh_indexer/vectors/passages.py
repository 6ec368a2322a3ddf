"""The texts that are embedded for a view, and the mapping from their keys back to the code."""

from collections import defaultdict
from collections.abc import Iterator

from xxhash import xxh3_128_hexdigest

from patchmesh_indexer.view import Hit, View

_MAX_CHARACTERS = 4000
_MAX_CACHED_FILES = 200_000


def normalize(text: str) -> str:
    """Collapse whitespace and truncate, so that reindenting a passage does not change its key."""
    return " ".join(text[: 4 * _MAX_CHARACTERS].split())[:_MAX_CHARACTERS]


def passages_of(view: View, path: str) -> Iterator[tuple[str, str, Hit]]:
    """Yield each passage's key, text and location. Moving a file changes neither key nor text."""
    for hit, code in view.passages(path):
        if text := normalize(f"{hit.symbol} {code}"):
            yield xxh3_128_hexdigest(text.encode()), text, hit


class PassageKeys:
    """Finds the passages of views, caching each file's because related views share most files."""

    def __init__(self) -> None:
        self._cache: dict[tuple[str, str], list[tuple[str, Hit]]] = {}

    def places(self, view: View) -> dict[str, list[Hit]]:
        """Return the locations of each passage key: source code first, then tests and documents."""
        if len(self._cache) > _MAX_CACHED_FILES + len(view.files):
            self._cache = {}
        cache, places = self._cache, defaultdict(list)
        for _, path in sorted(zip(view.corpus.roles.tolist(), view.corpus.paths, strict=True)):
            if (file := (path, view.files[path])) not in cache:
                cache[file] = [(key, hit) for key, _, hit in passages_of(view, path)]
            for key, hit in cache[file]:
                places[key].append(hit)
        return dict(places)
