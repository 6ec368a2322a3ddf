"""The languages that are analyzed at the level of functions, by file name."""

import re
from pathlib import PurePosixPath

from patchmesh_workspace.source.language import Language
from patchmesh_workspace.source.languages.c import C
from patchmesh_workspace.source.languages.go import Go
from patchmesh_workspace.source.languages.java import Java
from patchmesh_workspace.source.languages.python import Python, PythonStub
from patchmesh_workspace.source.languages.rust import Rust
from patchmesh_workspace.source.languages.script import Script, TypeDeclarations

_TS, _TSX = "typescript:language_typescript", "typescript:language_tsx"
_LANGUAGES: dict[str, Language] = {
    "py pyw": Python(),
    "pyi": PythonStub(),
    # The TSX grammar reads most of Flow's annotations.
    "js jsx mjs cjs": Script("javascript:language", _TSX, is_compiled=False),
    "ts mts cts": Script(_TS, is_compiled=True),
    "tsx": Script(_TSX, is_compiled=True),
    "go": Go(),
    "rs": Rust(),
    "java": Java(),
    "c": C("c:language"),
    "h": C("cpp:language", "c:language"),
    "cc cpp cxx c++ hh hpp hxx h++ ipp tpp inl": C("cpp:language"),
}
_BY_SUFFIX = {f".{name}": row for names, row in _LANGUAGES.items() for name in names.split()}
_DECLARATIONS = TypeDeclarations(_TS, is_compiled=True)


def language_of(path: str) -> Language | None:
    if re.search(r"\.d\.[cm]?ts$", path, re.IGNORECASE):
        return _DECLARATIONS
    suffix = PurePosixPath(path).suffix
    return _BY_SUFFIX.get(".cpp" if suffix == ".C" else suffix.lower())
