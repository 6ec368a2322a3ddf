"""Finds definitions and references in source code, with tree-sitter."""

import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module

import tree_sitter
from tree_sitter import Node

from patchmesh_indexer.parsing.chunks import Chunk
from patchmesh_indexer.parsing.languages import LANGUAGES, Language

_MAX_DEPTH = 60
_MAX_NAME = 200
_MAX_SIGNATURE = 300
_MODULE_LINES = 300  # a longer function probably wraps a module, so it is searched too
_MIN_BYTES = 10  # of a node that could hold a definition
_FUNCTIONS = {"arrow_function", "function_expression", "generator_function"}
_PREAMBLE = {"comment", "line_comment", "block_comment", "attribute_item", "decorator"}
_WRAPPERS = {
    "decorated_definition",
    "export_statement",
    "lexical_declaration",
    "variable_declaration",
    "expression_statement",
    "ambient_declaration",
    "template_declaration",
    "type_declaration",
}
_NEED_A_BODY = ("_specifier", "mod_item")  # `struct point p;` defines nothing
_NOT_A_NAME = re.compile(r"<.*>|\[.*\]|\bprototype\.|^(module\.)?exports\.|^this\.|[*&'\"\s]", re.S)
_PARAGRAPH = re.compile(rb"(?<=\n\n)(?=[\w/@])")
# As in `class API_EXPORT Cart` or a line with only `Q_OBJECT`, which would be read as a function.
_MACRO = re.compile(
    rb"""(?mx) ^[ \t]* (?: [A-Z0-9]*_[A-Z0-9_]+ $
    | ((?:class|struct)[ ]) [A-Z][A-Z0-9_]+ [ ] (?= (?!final) \w+ \s* (?:final\b|[:{]) ) )"""
)
_REFERENCES = ("identifier", "constant", "name")


def definitions(text: bytes, language: str) -> list[Chunk]:
    """Return a chunk for each definition, outer ones before those nested in them."""
    text = _MACRO.sub(rb"\1", text) if language == "c++" else text
    root, row = parse(text, language), LANGUAGES[language]
    from_whole_file = list(_collect(root, row, "", 0, 0))
    if not (root.has_error and any(node.is_error for node in (root, *root.children))):
        return from_whole_file
    # A syntax error can hide every definition after it. So each unindented paragraph is also parsed
    # separately, and the method that finds more definitions wins.
    by_paragraph, line = [], 0
    for piece in _PARAGRAPH.split(text):
        for chunk in _collect(parse(piece, language), row, "", 0, 0):
            chunk.start_line += line
            chunk.end_line += line
            by_paragraph.append(chunk)
        line += piece.count(b"\n")
    return max(from_whole_file, by_paragraph, key=len)


def references(text: bytes, language: str) -> Iterator[tuple[str, bytes, bytes]]:
    """Yield each name outside comments and strings, with the code just before and after it."""
    text = b"<?php " + text if language == "php" else text
    pending = [parse(text, language)]
    while pending:
        node = pending.pop()
        if node.child_count:
            pending += reversed(node.named_children)
        elif node.type.endswith(_REFERENCES):
            start, end = node.byte_range
            yield _text(node), text[max(0, start - 80) : start], text[end : end + 2]


@cache
def _grammar(language: str) -> tree_sitter.Language:
    module, _, function = LANGUAGES[language].grammar.partition(":")
    return tree_sitter.Language(getattr(import_module(module), function)())


def parse(text: bytes, language: str) -> Node:
    """Return the root node of the syntax tree."""
    return tree_sitter.Parser(_grammar(language)).parse(text).root_node


def _collect(
    parent: Node, language: Language, owner: str, depth: int, preamble: int
) -> Iterator[Chunk]:
    """Yield the definitions below `parent`, with names qualified by `owner`.

    A chunk starts at the comments and decorators directly above its definition. `preamble` is the
    line where those start, or 0. A wrapper such as `export` passes its own on to its children.
    """
    previous_end = 0  # the last line of the previous node
    for node in parent.named_children if depth < _MAX_DEPTH else ():
        kind, line = node.type, node.start_point[0] + 1
        if previous_end and line > previous_end + 1 and parent.type not in _WRAPPERS:
            preamble = 0
        is_trailing, previous_end = line == previous_end, _last_line(node)
        if kind in _PREAMBLE:
            preamble = preamble or (0 if is_trailing else line)
            continue
        if definition := _definition(node, language):
            name, body, is_type = definition
            symbol = f"{owner}.{name}" if owner else name
            start, end = preamble or line, previous_end
            yield Chunk(symbol, start, end, _signature(node, body), is_type)
            if body and (is_type or end - start > _MODULE_LINES):
                yield from _collect(body, language, symbol, depth + 1, _preamble_of(body, node))
        elif kind not in language.opaque and node.end_byte - node.start_byte > _MIN_BYTES:
            inherited = (preamble or line) if kind in _WRAPPERS else 0
            yield from _collect(node, language, owner, depth + 1, inherited)
        if kind != "template_parameter_list":
            preamble = 0


def _preamble_of(body: Node, node: Node) -> int:
    """Return the line where a body's first comment starts, or 0.

    In languages such as Python and Ruby, that comment is parsed as a sibling of the body.
    """
    rows = (child.start_point[0] for child in node.children if child.type == "comment")
    return next((row + 1 for row in rows if node.start_point[0] < row < body.start_point[0]), 0)


def _definition(node: Node, language: Language) -> tuple[str, Node | None, bool] | None:
    """Return the name and body that a node defines, and whether it is a type, or else None."""
    kind, field = node.type, node.child_by_field_name
    if kind in language.bindings:
        if not (bound := _bound_body(node)):
            return None
        name = field("name") or field("left") or field("key") or field("property")
        body, is_type = bound
    elif (is_type := kind in language.types) or kind in language.functions:
        name, body = field("name") or _declared_name(node) or field("type"), field("body")
        if not body and kind.endswith(_NEED_A_BODY):
            return None
    else:
        return None
    text = _text(name)
    if (receiver := field("receiver")) and receiver.named_child_count:
        text = f"{_text(receiver.named_children[0].child_by_field_name('type'))}.{text}"
    text = _NOT_A_NAME.sub("", text[:_MAX_NAME]).replace("::", ".").strip(".")
    return (text, body, is_type) if text and text[0] not in "{(" else None


def _bound_body(node: Node) -> tuple[Node | None, bool] | None:
    """Return the body of what a JavaScript binding defines, and whether it is like a type."""
    if not (value := node.child_by_field_name("value") or node.child_by_field_name("right")):
        return None
    is_variable, parts = node.type == "variable_declarator", [value]
    if is_variable and value.type == "call_expression":  # as in `memo(() => ...)`
        parts = (value.child_by_field_name("arguments") or value).named_children
    for part in parts:
        if part.type in _FUNCTIONS or part.type == "class":
            return part.child_by_field_name("body"), part.type == "class"
    # Anything that a module exports is part of its API, so it counts as a definition too.
    statement = is_variable and node.parent and node.parent.parent
    return (value, True) if statement and statement.type == "export_statement" else None


def _declared_name(node: Node) -> Node | None:
    """Return the innermost name of a C declarator."""
    inner = node.child_by_field_name("declarator")
    while inner and inner.type.endswith("declarator") and inner.named_child_count:
        inner = inner.child_by_field_name("declarator") or inner.named_children[-1]
    return inner


def _signature(node: Node, body: Node | None) -> str:
    """Return the text of a definition before its body, on one line."""
    end = body.start_byte if body else node.end_byte
    for child in node.children:
        if child.type == "comment" and body and child.start_byte < end:
            end = child.start_byte
    head = (node.text or b"")[: min(end - node.start_byte, 4 * _MAX_SIGNATURE)]
    line = " ".join(head.decode(errors="ignore").split()).replace("( ", "(")
    line = line.replace(", )", ")").replace(" )", ")")
    return line[:_MAX_SIGNATURE].rstrip(":;").removesuffix(" =")


def _last_line(node: Node) -> int:
    row, column = node.end_point
    return max(row + (column > 0), node.start_point[0] + 1)


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""
