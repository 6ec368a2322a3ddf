"""Go."""

import re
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
from patchmesh_workspace.source.syntax import (
    Edit,
    Tree,
    children,
    field,
    insert,
    preceding,
    text,
)

_SUPPORT = """

var {name}Seen [{count}]uint32

func {name}(index int, number string) {{
	if {name}Atomic.LoadUint32(&{name}Seen[index]) != 0 {{
		return
	}}
	folder, _ := {name}Syscall.Getenv("{variable}")
	if folder == "" {{
		folder = "{folder}"
	}}
	_ = {name}Syscall.Mkdir(folder+"/{prefix}"+number, 0700)
	{name}Atomic.StoreUint32(&{name}Seen[index], 1)
}}
"""


class Go(Language):
    grammars = ("go:language",)
    directive = re.compile(rb"//(go:(?!generate)|export |\s*\+build )")
    blocks = ("statement_list",)
    other_bodies = ("block", "expression_case", "type_case", "communication_case", "default_case")

    def definitions(self, tree: Tree) -> Iterator[Definition]:
        for node in tree.find("function_declaration", "method_declaration", "func_literal"):
            body = node.child_by_field_name("body")
            if body is None:
                continue
            if node.type == "func_literal":
                user = node.parent and node.parent.parent
                name = field(user, "name") if user and user.type == "var_spec" else ANONYMOUS
                yield Definition(name, node, node, body, is_closure=True)
                continue
            receivers = children(node.child_by_field_name("receiver"))
            owners = [
                field(receiver, "type").strip("*()").partition("[")[0] for receiver in receivers
            ]
            can_grow_stack = "//go:nosplit" not in [
                text(c).strip() for c in preceding(node, "comment")
            ]
            name = ".".join([*owners, field(node, "name")])
            yield Definition(name, node, node, body, can_be_marked=can_grow_stack)

    def directives(self, tree: Tree) -> list[Node]:
        # The comment before `import "C"` is C code.
        imports = [node for node in tree.find("import_declaration") if '"C"' in text(node)]
        return [*super().directives(tree), *(c for n in imports for c in preceding(n, "comment"))]

    def support(self, tree: Tree, numbers: range) -> list[Edit]:
        name = f"patchmesh{numbers[0]}"
        imports = f'; import {name}Atomic "sync/atomic"; import {name}Syscall "syscall"'
        code = _SUPPORT.format(
            name=name,
            count=len(numbers),
            variable=FOLDER_VARIABLE,
            folder=DEFAULT_FOLDER,
            prefix=ENTRY_PREFIX,
        )
        edits = [insert(clause.end_byte, imports) for clause in tree.find("package_clause")[:1]]
        return [*edits, insert(len(tree.content), code)]

    def marker(self, number: int, first: int, function: Definition) -> str:
        return f'patchmesh{first}({number - first}, "{number}");'

    def is_statement(self, node: Node) -> bool:
        # `goto` would pass a marker that precedes a label.
        return node.type not in ("labeled_statement", "empty_statement", "block")

    def corrupt(self, content: bytes) -> bytes:
        return content + f'\nvar _ int = "{CORRUPTED}"\n'.encode()
