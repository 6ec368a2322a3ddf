"""Finding the functions and statements of a parsed file, in any language."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tree_sitter import Node

from patchmesh_workspace.source.language import Definition, InlineTest, Language
from patchmesh_workspace.source.syntax import Tree, children


class Statement(NamedTuple):
    """A statement that can take a marker. The lines of a compound one are those of its header."""

    node: Node
    first_line: int
    last_line: int
    in_block: bool
    function: Definition


class _Scope(NamedTuple):
    end: int
    prefix: str
    in_function: bool


def definitions(language: Language, tree: Tree, tests: Sequence[InlineTest]) -> list[Definition]:
    """Return a file's functions outside its tests, with qualified names, outer before inner."""
    entries: list[tuple[int, int, Definition | InlineTest | str]] = [
        *((test.start, test.end, test) for test in tests),
        *((n.start_byte, n.end_byte, language.scope_name(n)) for n in tree.find(*language.scopes)),
        *((d.first.start_byte, d.node.end_byte, d) for d in language.definitions(tree)),
    ]
    found, end_of_test = [], 0
    stack = [_Scope(len(tree.content) + 1, "", False)]
    for start, end, entry in sorted(entries, key=lambda entry: (entry[0], -entry[1])):
        while stack[-1].end <= start:
            stack.pop()
        _, prefix, in_function = stack[-1]
        if start < end_of_test:
            continue
        if isinstance(entry, InlineTest):
            end_of_test = end
        elif isinstance(entry, str):
            stack.append(_Scope(end, f"{prefix}{entry}." if entry else prefix, in_function))
        elif not (entry.is_closure and in_function):
            found.append(entry._replace(name=prefix + entry.name))
            if in_function or not entry.is_wrapper:
                stack.append(_Scope(end, f"{prefix}{entry.name}.", True))
    return found


def statements(
    language: Language, tree: Tree, functions: Sequence[Definition]
) -> Iterator[Statement]:
    """Yield the statements in the bodies of those functions that can take markers, in order."""
    blocks = tree.find(*language.blocks)
    nodes = [(node, True) for block in blocks for node in language.statements(block)]
    nodes += [(node, False) for node in _branch_bodies(language, tree)]
    nodes.sort(key=lambda entry: entry[0].start_byte)
    bodies = [*blocks, *tree.find(*language.other_bodies), *(node for node, _ in nodes)]
    starts = sorted(node.start_byte for node in bodies)
    waiting = sorted(functions, key=lambda function: -function.body.start_byte)
    enclosing: list[Definition] = []
    for node, in_block in nodes:
        while waiting and waiting[-1].body.start_byte <= node.start_byte:
            enclosing.append(waiting.pop())
        while enclosing and enclosing[-1].body.end_byte <= node.start_byte:
            enclosing.pop()
        if enclosing and enclosing[-1].can_be_marked and language.is_statement(node):
            index = bisect_right(starts, node.start_byte)
            end = min([node.end_byte, *starts[index : index + 1]])
            end = node.start_byte + len(tree.content[node.start_byte : end].rstrip())
            yield Statement(
                node, tree.line(node.start_byte), tree.line(end - 1), in_block, enclosing[-1]
            )


def _branch_bodies(language: Language, tree: Tree) -> Iterator[Node]:
    for branch in tree.find(*language.branches):
        if branch.has_error:
            continue
        if branch.type == "else_clause":
            yield from children(branch)
        for name in ("consequence", "alternative", "body"):
            body = branch.child_by_field_name(name)
            if body and body.type != "else_clause":
                yield body
