"""What is embedded of a view, and the way back from a vector to the code."""

from collections import defaultdict
from collections.abc import Iterator

from xxhash import xxh3_128_hexdigest

from patchmesh_indexer.lexical.paths import Paths
from patchmesh_indexer.view import Hit, View

_MOST_CHARACTERS = 4000
_REMEMBERED = 200_000  # files


def wording(text: str) -> str:
    """Layout means nothing to a model, so indenting a passage anew does not change it."""
    return " ".join(text[: 4 * _MOST_CHARACTERS].split())[:_MOST_CHARACTERS]


def texts_of(view: View, path: str) -> Iterator[tuple[str, str, Hit]]:
    """Each passage's key, text and place. The path is in neither, so a moved file keeps both."""
    for hit, code in view.passages(path):
        if text := wording(f"{hit.symbol} {code}"):
            yield xxh3_128_hexdigest(text.encode()), text, hit


class Passages:
    """Remembers each file's keys, since nearby views have nearly the same files."""

    def __init__(self) -> None:
        self._paths = Paths()
        self._known: dict[tuple[str, str], list[tuple[str, Hit]]] = {}

    def role(self, path: str) -> int:
        facts = self._paths.facts(path)
        assert facts
        return facts.role

    def places(self, view: View) -> dict[str, list[Hit]]:
        """By key: source code first, then tests and documents."""
        if len(self._known) > _REMEMBERED + len(view.files):
            self._known = {}
        known, places = self._known, defaultdict(list)
        for path in sorted(view.files, key=self.role):
            if (file := (path, view.files[path])) not in known:
                known[file] = [(key, hit) for key, _, hit in texts_of(view, path)]
            for key, hit in known[file]:
                places[key].append(hit)
        return dict(places)
