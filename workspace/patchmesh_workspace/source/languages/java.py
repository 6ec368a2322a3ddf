"""Java."""

from collections.abc import Iterator

from tree_sitter import Node

from patchmesh_workspace.source.language import (
    ANONYMOUS,
    CORRUPTED,
    DEFAULT_FOLDER,
    ENTRY_PREFIX,
    FOLDER_VARIABLE,
    Definition,
    Language,
)
from patchmesh_workspace.source.syntax import Edit, Tree, children, field, insert

# A class of its own can be called from interfaces, enums and records, and adds no member to them.
# Error Prone warns about it, and many builds fail on a warning.
_SUPPORT = """

@java.lang.SuppressWarnings("all")
final class Patchmesh{first} {{
  private static final boolean[] SEEN = new boolean[{count}];

  private Patchmesh{first}() {{}}

  static void mark(int number) {{
    if (SEEN[number - {first}]) {{
      return;
    }}
    SEEN[number - {first}] = true;
    try {{
      java.lang.String folder = java.lang.System.getenv("{variable}");
      new java.io.File(folder == null ? "{folder}" : folder, "{prefix}" + number).mkdir();
    }} catch (java.lang.Throwable ignored) {{
      return;
    }}
  }}
}}
"""
_METHODS = ("method_declaration", "constructor_declaration", "compact_constructor_declaration")


class Java(Language):
    grammars = ("java:language",)
    scopes = (
        "class_declaration",
        "interface_declaration",
        "enum_declaration",
        "record_declaration",
        "enum_constant",
    )
    blocks = ("block", "constructor_body", "switch_block_statement_group")
    branches = ("if_statement", "for_statement", "enhanced_for_statement", "while_statement")
    other_bodies = ("switch_block", "class_body")

    def definitions(self, tree: Tree) -> Iterator[Definition]:
        for node in tree.find(*_METHODS, "lambda_expression"):
            body = node.child_by_field_name("body")
            if body and node.type in _METHODS:
                yield Definition(field(node, "name"), node, node, body)
            # An expression cannot be made a block without knowing whether it has a value.
            elif body and body.type == "block":
                user = node.parent
                name = field(user, "name") if user and user.type == "variable_declarator" else ""
                yield Definition(name or ANONYMOUS, node, node, body, is_closure=True)

    def support(self, tree: Tree, numbers: range) -> list[Edit]:
        code = _SUPPORT.format(
            first=numbers[0],
            count=len(numbers),
            variable=FOLDER_VARIABLE,
            folder=DEFAULT_FOLDER,
            prefix=ENTRY_PREFIX,
        )
        return [insert(len(tree.content), code)]

    def marker(self, number: int, first: int, function: Definition) -> str:
        return f"Patchmesh{first}.mark({number});"

    def mark_entry(self, tree: Tree, function: Definition, marker: str) -> list[Edit]:
        for statement in children(function.body)[:1]:
            if statement.type == "explicit_constructor_invocation":
                return [insert(statement.end_byte, marker)]
        return super().mark_entry(tree, function, marker)

    def is_statement(self, node: Node) -> bool:
        others = ("local_variable_declaration", "switch_expression")
        return node.type.endswith("_statement") or node.type in others

    def corrupt(self, content: bytes) -> bytes:
        return content + f'\nfinal class Patchmesh {{\n  int number = "{CORRUPTED}";\n}}\n'.encode()
