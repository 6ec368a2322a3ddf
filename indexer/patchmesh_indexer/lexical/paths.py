"""Classifies files by their paths alone."""

import re
from functools import lru_cache
from typing import NamedTuple

from patchmesh_indexer.parsing.selection import is_left_out, kind_of

# A file's role. AUXILIARY is vendored code, examples and stubs. TEXT is code without a grammar.
SOURCE, TEST, DOCUMENT, DATA, AUXILIARY, TEXT = range(6)

_TEST_FOLDER = re.compile(r"(?i)(.*[._-])?(tests?|specs?)_*|testdata|fixtures|e2e|__mocks__")
_TEST_NAME = re.compile(
    r"tests?|conftest|tests?[_-](.+)|(.+)[._-](?:tests?|spec)|(.*[a-z0-9])Tests?"
)
_AUXILIARY_FOLDER = re.compile(
    r"(?i)_?(vendor(ed)?|third[_-]?party|extern(als?)?|dist|docs?|examples?|samples?|demos?"
    r"|bench(marks?|es)?|tutorials?)"
)
# Type stubs, and copies of libraries with a version in their name.
_AUXILIARY_NAME = re.compile(r"(\.d\.[cm]?ts|\.pyi|-\d+\.\d+[.\d]*\.js)$")
_CACHE_SIZE = 200_000
_STANDS_FOR_FOLDER = ("__init__", "index", "mod")


class PathFacts(NamedTuple):
    """What a file's path implies. `kind` is the result of `kind_of`."""

    kind: str
    role: int
    module: str  # the path as in an import: without the extension or `__init__`
    subject: str  # for a test, the name of the module that it tests


class PathClassifier:
    """Classifies paths, with a cache because related commits have nearly the same paths.

    `facts(path)` returns a `PathFacts`, or None if the file is excluded from the index.
    """

    def __init__(self) -> None:
        self.facts = lru_cache(_CACHE_SIZE)(self._facts)
        self._name = lru_cache(_CACHE_SIZE)(_name)
        self._folder = lru_cache(_CACHE_SIZE)(self._role_of_folder)

    def wanted(self, path: str) -> bool:
        return self.facts(path) is not None

    def _facts(self, path: str) -> PathFacts | None:
        folder, _, name = path.rpartition("/")
        if (by_name := self._name(name)) is None or (role := self._folder(folder)) is None:
            return None
        module = folder if by_name.module in _STANDS_FOR_FOLDER else f"{folder}/{by_name.module}"
        return PathFacts(by_name.kind, role or by_name.role, module.lstrip("/"), by_name.subject)

    def _role_of_folder(self, folder: str) -> int | None:
        """Return the role of the outermost special folder, or None if any folder is excluded."""
        role = SOURCE
        for name in folder.split("/"):
            if self._name(name) is None:
                return None
            if role == SOURCE and _TEST_FOLDER.fullmatch(name):
                role = TEST
            elif role == SOURCE and _AUXILIARY_FOLDER.fullmatch(name):
                role = AUXILIARY
        return role


def _name(name: str) -> PathFacts | None:
    if is_left_out(name):
        return None
    kind = kind_of(name)
    stem = name.rpartition(".")[0] or name
    test = _TEST_NAME.fullmatch(stem)
    subject = (test[1] or test[2] or test[3] or "") if test else ""
    return PathFacts(kind, TEST if test else _role_of_file(name, kind), stem, subject)


def _role_of_file(name: str, kind: str) -> int:
    if _AUXILIARY_NAME.search(name):
        return AUXILIARY
    return {"prose": DOCUMENT, "data": DATA, "text": TEXT}.get(kind, SOURCE)
