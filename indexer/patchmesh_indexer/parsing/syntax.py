"""What tree-sitter finds in source code: definitions, and the names that code refers to."""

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
_MODULE_LINES = 300  # a function as long as this is a module in disguise, so look into it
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
_MENTIONS_WITHOUT_BODY = ("_specifier", "mod_item")  # `struct point p;` defines nothing
_NOT_A_NAME = re.compile(r"<.*>|\[.*\]|\bprototype\.|^(module\.)?exports\.|^this\.|[*&'\"\s]", re.S)
_PARAGRAPH = re.compile(rb"(?<=\n\n)(?=[\w/@])")
# As in `class API_EXPORT Cart` or a line with only `Q_OBJECT`, which would be read as a function.
_MACRO = re.compile(
    rb"""(?mx) ^[ \t]* (?: [A-Z0-9]*_[A-Z0-9_]+ $
    | ((?:class|struct)[ ]) [A-Z][A-Z0-9_]+ [ ] (?= (?!final) \w+ \s* (?:final\b|[:{]) ) )"""
)
_REFERENCES = ("identifier", "constant", "name")


def definitions(text: bytes, language: str) -> list[Chunk]:
    """Outer ones first."""
    text = _MACRO.sub(rb"\1", text) if language == "c++" else text
    root, row = parse(text, language), LANGUAGES[language]
    whole = list(_within(root, row, "", 0, 0))
    if not (root.has_error and any(node.is_error for node in (root, *root.children))):
        return whole
    # An error can swallow all that follows it, so each unindented paragraph gets a fresh start.
    apart, line = [], 0
    for piece in _PARAGRAPH.split(text):
        for chunk in _within(parse(piece, language), row, "", 0, 0):
            chunk.start_line += line
            chunk.end_line += line
            apart.append(chunk)
        line += piece.count(b"\n")
    return max(whole, apart, key=len)


def references(text: bytes, language: str) -> Iterator[tuple[str, bytes, bytes]]:
    """Each name outside comments and strings, with the code just before it and just after."""
    text = b"<?php " * (language == "php") + text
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
    return tree_sitter.Parser(_grammar(language)).parse(text).root_node


def _within(parent: Node, language: Language, owner: str, depth: int, lead: int) -> Iterator[Chunk]:
    """`lead` is the line where the comments and decorators of a wrapping `parent` begin, or 0."""
    above = 0  # the last line of the node before
    for node in parent.named_children if depth < _MAX_DEPTH else ():
        kind, line = node.type, node.start_point[0] + 1
        if above and line > above + 1 and parent.type not in _WRAPPERS:
            lead = 0
        is_trailing, above = line == above, _last_line(node)
        if kind in _PREAMBLE:
            lead = lead or (0 if is_trailing else line)
            continue
        if found := _definition(node, language):
            name, body, is_type = found
            symbol = f"{owner}.{name}" if owner else name
            start, end = lead or line, above
            yield Chunk(symbol, start, end, _signature(node, body), is_type)
            if body and (is_type or end - start > _MODULE_LINES):
                yield from _within(body, language, symbol, depth + 1, _lead_of(body, node))
        elif kind not in language.opaque and node.end_byte - node.start_byte > _MIN_BYTES:
            passed = (lead or line) if kind in _WRAPPERS else 0
            yield from _within(node, language, owner, depth + 1, passed)
        if kind != "template_parameter_list":
            lead = 0


def _lead_of(body: Node, node: Node) -> int:
    """Where indentation or `end` closes a body, its first comment is parsed as outside it."""
    rows = (child.start_point[0] for child in node.children if child.type == "comment")
    return next((row + 1 for row in rows if node.start_point[0] < row < body.start_point[0]), 0)


def _definition(node: Node, language: Language) -> tuple[str, Node | None, bool] | None:
    """Its name, its body, and whether it is a type."""
    kind, field = node.type, node.child_by_field_name
    if kind in language.bindings:
        if not (bound := _bound(node)):
            return None
        name = field("name") or field("left") or field("key") or field("property")
        body, is_type = bound
    elif (is_type := kind in language.types) or kind in language.functions:
        name, body = field("name") or _declared(node) or field("type"), field("body")
        if not body and kind.endswith(_MENTIONS_WITHOUT_BODY):
            return None
    else:
        return None
    text = _text(name)
    if (receiver := field("receiver")) and receiver.named_child_count:
        text = f"{_text(receiver.named_children[0].child_by_field_name('type'))}.{text}"
    text = _NOT_A_NAME.sub("", text[:_MAX_NAME]).replace("::", ".").strip(".")
    return (text, body, is_type) if text and text[0] not in "{(" else None


def _bound(node: Node) -> tuple[Node | None, bool] | None:
    """The body of what a script's binding defines, and whether it holds further definitions."""
    if not (value := node.child_by_field_name("value") or node.child_by_field_name("right")):
        return None
    is_variable, parts = node.type == "variable_declarator", [value]
    if is_variable and value.type == "call_expression":  # as in `memo(() => ...)`
        parts = (value.child_by_field_name("arguments") or value).named_children
    for part in parts:
        if part.type in _FUNCTIONS or part.type == "class":
            return part.child_by_field_name("body"), part.type == "class"
    # Whatever a module exports is part of its API, be it a schema, a store or another name.
    statement = is_variable and node.parent and node.parent.parent
    return (value, True) if statement and statement.type == "export_statement" else None


def _declared(node: Node) -> Node | None:
    """The name at the heart of a C declarator."""
    inner = node.child_by_field_name("declarator")
    while inner and inner.type.endswith("declarator") and inner.named_child_count:
        inner = inner.child_by_field_name("declarator") or inner.named_children[-1]
    return inner


def _signature(node: Node, body: Node | None) -> str:
    end = body.start_byte if body else node.end_byte
    for child in node.children:
        if child.type == "comment" and body and child.start_byte < end:
            end = child.start_byte
    head = (node.text or b"")[: min(end - node.start_byte, 4 * _MAX_SIGNATURE)]
    line = " ".join(head.decode(errors="ignore").split()).replace("( ", "(")
    return (
        line.replace(", )", ")").replace(" )", ")")[:_MAX_SIGNATURE].rstrip(":;").removesuffix(" =")
    )


def _last_line(node: Node) -> int:
    row, column = node.end_point
    return max(row + (column > 0), node.start_point[0] + 1)


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""
