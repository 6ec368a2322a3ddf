"""Python."""

import re
from collections import Counter
from collections.abc import Iterator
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
    surround,
    text,
)

# Tests replace `os` and `open`, but not `posix`. The copy in `builtins` serves functions whose
# code is run with other globals. A name with two underscores at both ends is never mangled.
_SUPPORT = f"""\
import builtins, posix
folder = posix.environ.get(b"{FOLDER_VARIABLE}", b"{DEFAULT_FOLDER}")
class Markers(dict):
    def __missing__(self, number, create=posix.mkdir):
        self[number] = None
        try:
            create(folder + b"/{ENTRY_PREFIX}%d" % number)
        except Exception:
            pass
markers = builtins.__dict__.setdefault("__patchmesh__", Markers())
"""
_NO_LINT = "\n\n# flake8: noqa\n# mypy: ignore-errors\n# pylint: skip-file\n"
_DEFINITIONS = ("function_definition", "class_definition")
_PLACEHOLDER = re.compile(r"(pass|\.\.\.)$|raise\s+NotImplementedError\b")
# These declare a function, or translate its body, which then cannot hold a marker.
_NEVER_RUN = re.compile(
    r"@\s*([\w.]+\.)?(overload|abstract\w*(method|property)|njit|jit\.script)\b"
    r"|@\s*(numba|nb|cuda|triton)\."
)
_EXAMPLE = re.compile(rb">>>.*(?:\n[ \t]*\S.*)*")


def _is_string(statement: Node) -> bool:
    parts = children(statement) if statement.type == "expression_statement" else []
    return (
        len(parts) == 1
        and parts[0].type in ("string", "concatenated_string")
        and re.match(r"[rRuU]?['\"]", text(parts[0])) is not None
    )


def _docstring(body: Node) -> Node | None:
    return next(filter(_is_string, children(body)[:1]), None)


def _bodies(tree: Tree) -> list[Node]:
    bodies = (node.child_by_field_name("body") for node in tree.find(*_DEFINITIONS))
    return [tree.root, *filter(None, bodies)]


def _bodies_by_owner(tree: Tree) -> dict[tuple[str, int], Node]:
    seen: Counter[str] = Counter()
    found = {}
    for body in _bodies(tree):
        name = ".".join(field(n, "name") for n in ancestors(body) if n.type in _DEFINITIONS)
        seen[name] += 1
        found[name, seen[name]] = body
    return found


def _examples(docstring: Node | None) -> bytes:
    source = (docstring.text or b"").rstrip(b"\"'") if docstring else b""
    lines = b"\n".join(_EXAMPLE.findall(source)).splitlines()
    return b"\n".join(line.strip() for line in lines)


def _separator(tree: Tree, following: Node) -> str:
    """Return what must come between an inserted simple statement and the one that follows."""
    is_compound = following.type == "decorated_definition" or any(
        child.type == "block" for child in following.children
    )
    return "\n" + tree.indentation(following) if is_compound else "; "


def _at_start(tree: Tree, body: Node, code: str) -> Edit:
    """Insert a statement at the start of a body, after its docstring and `__future__` imports."""
    statements = children(body)
    fixed = [_docstring(body), *(s for s in statements if s.type == "future_import_statement")]
    if last := fixed[-1]:
        return insert(end_of(last), f"; {code}")
    if not statements:
        return insert(len(tree.content), f"\n{code}\n")
    return insert(statements[0].start_byte, code + _separator(tree, statements[0]))


class Python(Language):
    grammars = ("python:language",)
    is_compiled = False
    respelled = MappingProxyType(
        {b";": b"", b"'": b'"', b"'''": b'"""', b"f'": b'f"', b"r'": b'r"', b"b'": b'b"'}
    )
    directive = re.compile(rb"#!/|#.*\bcoding[:=]")
    scopes = ("class_definition",)
    blocks = ("block",)

    def definitions(self, tree: Tree) -> Iterator[Definition]:
        for node in tree.find("function_definition", "lambda"):
            body, parent = node.child_by_field_name("body"), node.parent
            if body is None or parent is None:
                continue
            if node.type == "lambda":
                name = field(parent, "left") if parent.type == "assignment" else ""
                yield Definition(name or ANONYMOUS, node, node, body, is_closure=True)
                continue
            decorators = children(parent)[:-1] if parent.type == "decorated_definition" else []
            runs = not any(_NEVER_RUN.match(text(d)) for d in decorators) and not all(
                _is_string(s) or _PLACEHOLDER.match(text(s)) for s in children(body)
            )
            first = parent if decorators else node
            yield Definition(field(node, "name"), first, node, body, can_be_marked=runs)

    def directives(self, tree: Tree) -> list[Node]:
        return [node for node in super().directives(tree) if tree.line(node.start_byte) <= 2]

    def documentation(self, tree: Tree) -> list[Span]:
        return [tree.span(node) for node in tree.find("expression_statement") if _is_string(node)]

    def annotations(self, tree: Tree) -> list[Span]:
        # Each follows a colon or an arrow.
        return [(start - 1, end) for start, end in map(tree.span, tree.find("type"))]

    def inline_tests(self, tree: Tree) -> list[InlineTest]:
        if b">>>" not in tree.content:
            return []
        return [
            InlineTest(node.start_byte, node.end_byte, examples)
            for node in map(_docstring, _bodies(tree))
            if node and (examples := _examples(node))
        ]

    def copy_inline_tests(self, target: Tree, origin: Tree) -> list[Edit]:
        docstrings = {owner: _docstring(body) for owner, body in _bodies_by_owner(origin).items()}
        edits = []
        for owner, body in _bodies_by_owner(target).items():
            old, new = _docstring(body), docstrings.get(owner)
            if _examples(old) == _examples(new):
                continue
            source = (new and new.text) or b'""'
            if old:
                edits.append(Edit(old.start_byte, old.end_byte, source))
            elif statements := children(body):
                start = statements[0].start_byte
                edits.append(
                    Edit(start, start, source + _separator(target, statements[0]).encode())
                )
        return edits

    def marks_loading(self) -> bool:
        return True

    def support(self, tree: Tree, numbers: range) -> list[Edit]:
        run = f"__import__('builtins').exec({_SUPPORT!r}, names)"
        code = f"__patchmesh__ = (lambda names: {run} or names['markers'])({{}})"
        return [
            _at_start(tree, tree.root, f"{code}; __patchmesh__[{numbers[0]}]"),
            Edit(len(tree.content), len(tree.content), _NO_LINT.encode(), rank=1),
        ]

    def marker(self, number: int, first: int, function: Definition) -> str:
        return f"__patchmesh__[{number}]"

    def mark_entry(self, tree: Tree, function: Definition, marker: str) -> list[Edit]:
        if function.is_closure:
            return surround(function.body, f" ({marker} or (", "))")
        return [_at_start(tree, function.body, marker)]

    def is_statement(self, node: Node) -> bool:
        return node.type.endswith("_statement") and not _is_string(node)

    def mark_statement(self, tree: Tree, node: Node, marker: str, in_block: bool) -> list[Edit]:
        return [insert(node.start_byte, marker + _separator(tree, node))]

    def corrupt(self, content: bytes) -> bytes:
        tree = self.parse(content)
        # An ImportError would be taken for a missing optional dependency.
        failure = _at_start(tree, tree.root, f"raise RuntimeError({CORRUPTED!r})")
        return edited(content, [failure]) + b"\n# flake8: noqa\n"


class PythonStub(Python):
    is_compiled = True

    def definitions(self, tree: Tree) -> Iterator[Definition]:
        return iter(())

    def marks_loading(self) -> bool:
        return False

    def corrupt(self, content: bytes) -> bytes:
        return content + f'\npatchmesh: int = "{CORRUPTED}"\n'.encode()
