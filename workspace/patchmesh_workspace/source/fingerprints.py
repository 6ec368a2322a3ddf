"""Fingerprints of functions and files, which change only if the code does."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from patchmesh_workspace.source.language import Definition, InlineTest, Language
from patchmesh_workspace.source.syntax import Tree, digest, end_of

# It is matched against tokens that are separated by NUL.
_ASSERTION = re.compile(
    rb"""\0(
        assert\0 | Assertion(Failed)?Error\0
      | (\w*_)?(?i:assert)\w*\0[(.!]\0
      | (EXPECT_\w+|REQUIRE\w*|fail|Fail|FailNow)\0\(\0
      | (?<!\.\0)expect\0[(.]\0
      | (t|tb|b)\0\.\0(Error|Fatal)f?\0
      | require\0\.\0[A-Z] | \.\0should\0\. | pytest\0\.\0(raises|warns)\0
    )""",
    re.VERBOSE,
)


class Function(NamedTuple):
    """A function, method or top-level closure that has a body and is not part of an inline test."""

    name: str  # with its enclosing classes and functions, such as `Cart.add`
    first_line: int
    last_line: int
    # Differs if its code does. Comments, layout, its position and nested functions do not count.
    fingerprint: bytes
    has_assertion: bool


def of_functions(
    language: Language, tree: Tree, definitions: Sequence[Definition]
) -> Iterator[tuple[Definition, Function]]:
    """Yield each definition that can take a marker, with its description."""
    marked = [definition for definition in definitions if definition.can_be_marked]
    spans = [tree.span(definition.first, definition.node) for definition in marked]
    # A function's own first token is taken apart, so that only nested functions are left out.
    ignored = sorted([*language.documentation(tree), *language.annotations(tree), *spans])
    for definition, (start, end) in zip(marked, spans, strict=True):
        tokens = tree.tokens((start, start + 1)) + b"\0" + tree.tokens((start + 1, end), ignored)
        name = definition.name.rpartition(".")[2].encode()
        yield (
            definition,
            Function(
                definition.name,
                tree.line(definition.first.start_byte),
                tree.line(end_of(definition.node) - 1),
                digest(name + b"\0" + tokens),
                _ASSERTION.search(tokens.replace(b"\0" + name + b"\0", b"\0", 1)) is not None,
            ),
        )


def of_code(language: Language, tree: Tree, tests: Sequence[InlineTest]) -> bytes:
    if tree.root.has_error:
        return digest(b"\2" + tree.content)
    ignored = sorted([*language.documentation(tree), *(test.span for test in tests)])
    directives = [(node.text or b"").rstrip() for node in language.directives(tree)]
    return digest(b"\0".join([*directives, tree.tokens(tree.span(tree.root), ignored)]))


def of_tests(tests: Sequence[InlineTest]) -> bytes:
    return digest(b"\2".join(test.content for test in tests)) if tests else b""
