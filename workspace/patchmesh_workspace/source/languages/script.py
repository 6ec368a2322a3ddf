"""JavaScript and TypeScript."""

import re
from collections.abc import Iterator
from itertools import takewhile
from types import MappingProxyType

from tree_sitter import Node

from patchmesh_workspace.source.language import (
    ANONYMOUS,
    CORRUPTED,
    DEFAULT_FOLDER,
    ENTRY_PREFIX,
    FOLDER_VARIABLE,
    Definition,
    InlineTest,
    Language,
)
from patchmesh_workspace.source.syntax import (
    Edit,
    Span,
    Tree,
    ancestors,
    children,
    edited,
    end_of,
    field,
    insert,
    preceding,
    start_of_code,
    surround,
    text,
)

# A function declaration is hoisted, so it works in a cycle of imports. It imports nothing, so it
# suits every module system, and module mocks do not reach it. Tests seldom replace `symlinkSync`;
# if it does not fail as the real one does, a child process creates the entry. Before Node 20.16,
# only `process.binding` gives an ES module the file system without an import.
_SUPPORT = """
function NAME(number) {
  var seen = NAME.seen || (NAME.seen = []);
  if (seen[number - FIRST]) return;
  seen[number - FIRST] = true;
  try {
    var host = NAME.host || globalThis.process;
    if (!host || !host.versions) host = globalThis.constructor.constructor("return process")();
    NAME.host = host;
    NAME.folder = NAME.folder || host.env["VARIABLE"] || "FOLDER";
    var path = NAME.folder + "/PREFIX" + number;
    if (!host.getBuiltinModule) {
      var binding = host.binding("fs");
      binding.mkdir(path, 511, false, binding.kUsePromises).catch(function () {});
      return;
    }
    var link = NAME.link || (NAME.link = host.getBuiltinModule("fs").symlinkSync), isReal;
    try { link("ran", "/dev/null/ran"); } catch (error) { isReal = error.code === "ENOTDIR"; }
    if (isReal) link("ran", path);
    else host.getBuiltinModule("child_process").spawnSync("/bin/mkdir", [path]);
  } catch (error) {}
}
"""
_NO_LINT = "/* eslint-disable */ /* istanbul ignore file */ /* c8 ignore start */ // @ts-nocheck\n"
_TYPE_ERROR = f'\n/* eslint-disable */\nexport type Patchmesh = Record<"{CORRUPTED}">;\n'
_DECLARED = ("function_declaration", "generator_function_declaration", "method_definition")
_CLOSURES = ("function_expression", "generator_function", "arrow_function")
_BINDINGS = {
    "variable_declarator": "name",
    "assignment_expression": "left",
    "field_definition": "property",
    "public_field_definition": "name",
    "pair": "key",
}
_TRANSPARENT = ("parenthesized_expression", "as_expression", "satisfies_expression")
_NOT_RUN = frozenset({"empty_statement", "import_statement", "export_statement"})


def _support_name(first: int) -> str:
    # Jest lets the factory of a module mock use only those outer names that start with "mock".
    return f"mockPatchmesh{first}"


def _call(number: int, first: int) -> str:
    # A function that is sent elsewhere as text, such as to a browser, lacks the file's scope.
    name = _support_name(first)
    return f'typeof {name}==="function"&&{name}({number});'


def _expression(statement: Node) -> Node | None:
    return statement.named_child(0) if statement.type == "expression_statement" else None


def _must_come_first(statement: Node) -> bool:
    """Return whether a statement is a directive, such as "use strict", or calls `super`."""
    value = _expression(statement)
    if value and value.type == "call_expression":
        value = value.child(0)
    return statement.type == "hash_bang_line" or bool(value and value.type in ("string", "super"))


def _at_start(tree: Tree, code: str) -> Edit:
    for statement in children(tree.root):
        if not _must_come_first(statement):
            return insert(statement.start_byte, code)
    return insert(len(tree.content), f"\n{code}")


def _user(node: Node) -> Node:
    """Return the node that uses a value."""
    return next((n for n in ancestors(node) if n.type not in _TRANSPARENT), node)


def _bound_name(node: Node) -> str:
    user = _user(node)
    name = field(user, _BINDINGS[user.type]) if user.type in _BINDINGS else ""
    return " ".join(name.replace(".prototype.", ".").split())


def _is_wrapper(node: Node) -> bool:
    """Return whether a closure is called at once, or is the factory of a UMD or AMD module."""
    user = _user(node)
    if user.type == "arguments" and user.parent:
        callee = user.parent.child_by_field_name("function")
        while callee and callee.type == "parenthesized_expression":
            callee = callee.named_child(0)
        return bool(callee and (callee.type in _CLOSURES or text(callee) == "define"))
    return user.type == "call_expression" or field(user, "property") in ("call", "apply")


def _test_blocks(tree: Tree) -> list[Node]:
    return [
        node
        for node in children(tree.root)
        if node.type == "if_statement"
        and "".join(field(node, "condition").split()) == "(import.meta.vitest)"
        and node.child_by_field_name("alternative") is None
    ]


class Script(Language):
    respelled = MappingProxyType({b";": b"", b"'": b'"'})
    directive = re.compile(rb"///\s*<reference|/[/*]+\s*@jsx")
    scopes = (
        "class_declaration",
        "abstract_class_declaration",
        "class",
        "internal_module",
        "object",
    )
    blocks = ("statement_block", "switch_case", "switch_default")
    branches = (
        "if_statement",
        "else_clause",
        "for_statement",
        "for_in_statement",
        "while_statement",
    )
    other_bodies = ("class_body",)

    def __init__(self, *grammars: str, is_compiled: bool) -> None:
        self.grammars = grammars
        self.is_compiled = is_compiled

    def scope_name(self, node: Node) -> str:
        if node.type == "object" and not any(
            child.type == "method_definition"
            or ((value := child.child_by_field_name("value")) and value.type in _CLOSURES)
            for child in node.named_children
        ):
            return ""
        return field(node, "name") or _bound_name(node)

    def definitions(self, tree: Tree) -> Iterator[Definition]:
        for node in tree.find(*_DECLARED, *_CLOSURES):
            body = node.child_by_field_name("body")
            if body is None:
                continue
            name = field(node, "name")
            if node.type in _DECLARED:
                is_method = node.type == "method_definition"
                decorators = preceding(node, "decorator") if is_method else []
                yield Definition(name, [*decorators, node][0], node, body)
                continue
            bound = _bound_name(node)
            is_wrapper = _is_wrapper(node)
            is_closure = not name and (not bound or _user(node).type == "pair")
            # In a misread expression, the closing parenthesis would be put in the wrong place.
            is_sound = body.type == "statement_block" or not _user(node).has_error
            name = bound or name or ANONYMOUS
            yield Definition(name, node, node, body, is_closure, is_wrapper, is_sound)

    def annotations(self, tree: Tree) -> list[Span]:
        types = ("type_annotation", "type_predicate_annotation", "asserts_annotation")
        return [tree.span(node) for node in tree.find(*types, "type_parameters", "type_arguments")]

    def inline_tests(self, tree: Tree) -> list[InlineTest]:
        return [
            InlineTest(
                node.start_byte, node.end_byte, tree.tokens(tree.span(node)), tree.span(node)
            )
            for node in _test_blocks(tree)
        ]

    def copy_inline_tests(self, target: Tree, origin: Tree) -> list[Edit]:
        new = [node.text or b"" for node in _test_blocks(origin)]
        edits = [
            Edit(node.start_byte, node.end_byte, new.pop(0) if new else b"")
            for node in _test_blocks(target)
        ]
        end = len(target.content)
        return [*edits, *(Edit(end, end, b"\n" + block + b"\n") for block in new)]

    def marks_loading(self) -> bool:
        return True

    def support(self, tree: Tree, numbers: range) -> list[Edit]:
        first, end = numbers[0], len(tree.content)
        values = {
            "NAME": _support_name(first),
            "FIRST": str(first),
            "VARIABLE": FOLDER_VARIABLE,
            "FOLDER": DEFAULT_FOLDER,
            "PREFIX": ENTRY_PREFIX,
        }
        code = re.sub("|".join(values), lambda match: values[match[0]], _SUPPORT)
        return [
            insert(start_of_code(tree.content), _NO_LINT),
            _at_start(tree, _call(first, first)),
            Edit(end, end, code.encode(), rank=1),
        ]

    def marker(self, number: int, first: int, function: Definition) -> str:
        return _call(number, first)

    def mark_entry(self, tree: Tree, function: Definition, marker: str) -> list[Edit]:
        if function.body.type != "statement_block":
            return surround(function.body, f"({marker.removesuffix(';')},", ")")
        if leading := list(takewhile(_must_come_first, children(function.body))):
            return [insert(end_of(leading[-1]), f";{marker}")]
        return super().mark_entry(tree, function, marker)

    def is_statement(self, node: Node) -> bool:
        if node.type in ("lexical_declaration", "variable_declaration", "using_declaration"):
            return True
        is_run = node.type.endswith("_statement") and node.type not in _NOT_RUN
        return is_run and not _must_come_first(node)

    def corrupt(self, content: bytes) -> bytes:
        edits = [
            insert(start_of_code(content), "/* eslint-disable */\n"),
            _at_start(self.parse(content), f'throw new Error("{CORRUPTED}");\n'),
        ]
        failing = edited(content, edits)
        if not self.is_compiled:
            return failing
        return failing.replace(b"@ts-nocheck", b"") + _TYPE_ERROR.encode()


class TypeDeclarations(Script):
    """A `.d.ts` file, which is never run."""

    def definitions(self, tree: Tree) -> Iterator[Definition]:
        return iter(())

    def marks_loading(self) -> bool:
        return False

    def corrupt(self, content: bytes) -> bytes:
        # `skipLibCheck` hides the type error, but not that the declarations are missing.
        return _TYPE_ERROR.encode()
