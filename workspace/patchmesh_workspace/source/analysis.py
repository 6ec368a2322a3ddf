"""What a source file defines: its functions, its code and its inline tests. No I/O."""

from typing import NamedTuple


class Function(NamedTuple):
    """A function, method or top-level closure that has a body and is not part of an inline test."""

    name: str  # with its enclosing classes and functions, such as `Cart.add`
    first_line: int
    last_line: int
    # Differs if its code does. Comments, layout, its position and nested functions do not count.
    fingerprint: bytes
    has_assertion: bool


class SourceFile(NamedTuple):
    """The result of parsing one version of a source file."""

    functions: list[Function]
    code: bytes  # a fingerprint of everything but comments, layout and inline tests
    inline_tests: bytes  # a fingerprint of its inline tests and doctests; empty if it has none
    # If no marker fires in it, a compiler or type checker may still have read it.
    is_compiled: bool


def is_source(path: str) -> bool:
    """Return whether a file is written in a programming language, judging by its name."""
    raise NotImplementedError


def analyze(path: str, content: bytes) -> SourceFile | None:
    """Parse a source file. Returns None if its language is only checked at the level of files."""
    raise NotImplementedError


def with_inline_tests(path: str, code_from: bytes, tests_from: bytes) -> bytes:
    """Return one version of a file, with the inline tests and doctests of another version."""
    raise NotImplementedError


def corrupted(path: str, content: bytes) -> bytes:
    """Return a version of a source file that fails any check that loads or compiles it."""
    raise NotImplementedError
