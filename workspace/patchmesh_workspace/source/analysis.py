"""What a source file defines: its functions, its code and its inline tests. No I/O."""

from typing import NamedTuple

from patchmesh_workspace.source import fingerprints, outline
from patchmesh_workspace.source.fingerprints import Function
from patchmesh_workspace.source.languages import unparsed
from patchmesh_workspace.source.languages.catalog import language_of
from patchmesh_workspace.source.syntax import edited

__all__ = ["Function", "SourceFile", "analyze", "corrupted", "is_source", "with_inline_tests"]


class SourceFile(NamedTuple):
    """The result of parsing one version of a source file."""

    functions: list[Function]
    code: bytes  # a fingerprint of everything but comments, layout and inline tests
    inline_tests: bytes  # a fingerprint of its inline tests and doctests; empty if it has none
    # If no marker fires in it, a compiler or type checker may still have read it.
    is_compiled: bool


def is_source(path: str) -> bool:
    """Return whether a file is written in a programming language, judging by its name."""
    return language_of(path) is not None or unparsed.is_source(path)


def analyze(path: str, content: bytes) -> SourceFile | None:
    """Parse a source file. Returns None if its language is only checked at the level of files."""
    language = language_of(path)
    if language is None:
        return None
    tree = language.parse(content)
    tests = language.inline_tests(tree)
    definitions = outline.definitions(language, tree, tests)
    return SourceFile(
        [function for _, function in fingerprints.of_functions(language, tree, definitions)],
        fingerprints.of_code(language, tree, tests),
        fingerprints.of_tests(tests),
        language.is_compiled,
    )


def with_inline_tests(path: str, code_from: bytes, tests_from: bytes) -> bytes:
    """Return one version of a file, with the inline tests and doctests of another version."""
    language = language_of(path)
    if language is None:
        return code_from
    edits = language.copy_inline_tests(language.parse(code_from), language.parse(tests_from))
    return edited(code_from, edits)


def corrupted(path: str, content: bytes) -> bytes:
    """Return a version of a source file that fails any check that loads or compiles it."""
    language = language_of(path)
    return language.corrupt(content) if language else unparsed.corrupt(path, content)
