"""What a path alone says of a file."""

import re
from functools import lru_cache
from typing import NamedTuple

from patchmesh_indexer.parsing.selection import is_left_out, kind_of

SOURCE, TEST, DOCUMENT, DATA, ASIDE, TEXT = range(6)

_TEST_FOLDER = re.compile(r"(?i)(.*[._-])?(tests?|specs?)_*|testdata|fixtures|e2e|__mocks__")
_TEST_NAME = re.compile(
    r"tests?|conftest|tests?[_-](.+)|(.+)[._-](?:tests?|spec)|(.*[a-z0-9])Tests?"
)
_ASIDE_FOLDER = re.compile(
    r"(?i)_?(vendor(ed)?|third[_-]?party|extern(als?)?|dist|docs?|examples?|samples?|demos?"
    r"|bench(marks?|es)?|tutorials?)"
)
_ASIDE_NAME = re.compile(r"(\.d\.[cm]?ts|\.pyi|-\d+\.\d+[.\d]*\.js)$")  # stubs; a copied library
_REMEMBERED = 200_000
_STANDS_FOR_FOLDER = ("__init__", "index", "mod")


class PathFacts(NamedTuple):
    kind: str
    role: int
    module: str  # the path as an import would have it: no extension, and no `__init__`
    subject: str  # what a test is named after


class Paths:
    """Remembers its answers, since nearby commits have nearly the same paths."""

    def __init__(self) -> None:
        self.facts = lru_cache(_REMEMBERED)(self._facts)
        self._name = lru_cache(_REMEMBERED)(_name)
        self._folder = lru_cache(_REMEMBERED)(self._role_of_folder)

    def wanted(self, path: str) -> bool:
        return self.facts(path) is not None

    def _facts(self, path: str) -> PathFacts | None:
        folder, _, name = path.rpartition("/")
        if (own := self._name(name)) is None or (role := self._folder(folder)) is None:
            return None
        module = folder if own.module in _STANDS_FOR_FOLDER else f"{folder}/{own.module}"
        return PathFacts(own.kind, role or own.role, module.lstrip("/"), own.subject)

    def _role_of_folder(self, folder: str) -> int | None:
        role = 0
        for name in folder.split("/"):
            if self._name(name) is None:
                return None
            role = role or _role_of_folder(name)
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
    if _ASIDE_NAME.search(name):
        return ASIDE
    return {"prose": DOCUMENT, "data": DATA, "text": TEXT}.get(kind, SOURCE)


def _role_of_folder(name: str) -> int:
    if _TEST_FOLDER.fullmatch(name):
        return TEST
    return ASIDE if _ASIDE_FOLDER.fullmatch(name) else SOURCE
