"""Rust."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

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
    Tree,
    ancestors,
    field,
    insert,
    preceding,
    surround,
    text,
)

# Each marker stands alone, because no path to a shared function is valid in every module and
# edition. It names `std` itself, for `no_std` crates.
_MARKER = (
    "#[cfg(unix)] #[allow(unused_qualifications, clippy::all, clippy::pedantic, clippy::nursery, "
    "clippy::restriction)] {{ extern crate std as patchmesh_std; fn patchmesh() {{ "
    "static SEEN: patchmesh_std::sync::atomic::AtomicBool = "
    "patchmesh_std::sync::atomic::AtomicBool::new(false); "
    "if !SEEN.load(patchmesh_std::sync::atomic::Ordering::Relaxed) {{ "
    "SEEN.store(true, patchmesh_std::sync::atomic::Ordering::Relaxed); "
    'patchmesh_std::fs::create_dir(patchmesh_std::path::Path::new(&patchmesh_std::env::var_os("{variable}")'
    '.unwrap_or_else(|| "{folder}".into())).join("{prefix}{number}")).unwrap_or(()) '
    "}} }} patchmesh() }};"
)
_TEST_ATTRIBUTE = re.compile(
    r"#!?\[(cfg\((test|all\((.*\),|[^()]*,)?test(,[^()]*|,.*\))?\))\)\]"
    r"|(\w+::)*(test|rstest|test_case|bench|quickcheck|proptest|\w+_test)[(\]])"
)
_COMMENTS = ("line_comment", "block_comment")
_FENCE = re.compile(rb"(```|~~~)(.*?)\1", re.DOTALL)
_CONSTANT = ("const_block", "const_item", "static_item", "array_type", "type_arguments")

_Key = tuple[str, ...]


class _Item(NamedTuple):
    """An item, or the inside of a file or module, which can have documentation of its own."""

    key: _Key  # its path in the file, which identifies it in another version
    start: int
    end: int
    docs: list[Node]
    test: tuple[Node, Node] | None = None  # its first and last node, if it is a test


def _is_test(attribute: Node) -> bool:
    source = "".join(text(attribute).split())
    return _TEST_ATTRIBUTE.match(source) is not None


def _label(node: Node) -> str:
    if node.type == "impl_item":
        return f"impl {field(node, 'trait')} for {field(node, 'type')}"
    return f"{node.type} {field(node, 'name') or field(node, 'argument') or field(node, 'macro')}"


def _items(tree: Tree) -> Iterator[_Item]:
    """Yield the items outside functions and tests. The key of a container's inside ends in ""."""
    waiting: list[tuple[_Key, Node]] = [((), tree.root)]
    while waiting:
        path, container = waiting.pop()
        nodes = container.named_children
        start, end = container.start_byte + 1, container.end_byte - 1
        if not path:
            start, end = nodes[0].start_byte if nodes else 0, len(tree.content)
            if any(n.type == "inner_attribute_item" and _is_test(n) for n in nodes):
                yield _Item(("file",), start, end, [], (container, container))
                nodes = []
        yield _Item((*path, ""), start, end, [n for n in nodes if _is_doc(n, "inner")])
        seen: Counter[str] = Counter()
        leading: list[Node] = []
        for node in nodes:
            if node.type == "attribute_item" or _is_doc(node, "outer"):
                leading.append(node)
            elif node.type not in (*_COMMENTS, "inner_attribute_item", "empty_statement"):
                attributes = [n for n in leading if n.type == "attribute_item"]
                is_test = container.type in ("source_file", "declaration_list") and any(
                    map(_is_test, attributes)
                )
                label = f"{is_test} {_label(node)}"
                seen[label] += 1
                key = (*path, f"{label} {seen[label]}")
                docs = [n for n in leading if n.type in _COMMENTS]
                test = (attributes[0], node) if is_test and node.child_count else None
                yield _Item(key, [*leading, node][0].start_byte, node.end_byte, docs, test)
                body = node.child_by_field_name("body")
                if body and not test and body.type.endswith("_list"):
                    waiting.append((key, body))
                leading = []


def _is_doc(node: Node, side: str) -> bool:
    return node.type in _COMMENTS and node.child_by_field_name(side) is not None


def _examples(item: _Item | None) -> bytes:
    lines = [field(node, "doc").strip() for node in item.docs] if item else []
    return b"".join(match[0] for match in _FENCE.finditer("\n".join(lines).encode()))


def _copy_docs(old: _Item, new: _Item | None) -> list[Edit]:
    # Some documentation must remain, for `deny(missing_docs)`.
    lines = [(node.text or b"").rstrip() for node in new.docs] if new else []
    source = b"\n".join(lines or [b"/// Item." if old.key[-1] else b"//! Module."]) + b"\n"
    removals = [Edit(node.start_byte, node.end_byte, b"") for node in old.docs]
    return [Edit(old.start, old.start, source, rank=1 if old.key[-1] else -1), *removals]


class Rust(Language):
    grammars = ("rust:language",)
    scopes = ("impl_item", "trait_item", "mod_item")
    blocks = ("block",)
    other_bodies = ("match_block",)
    statement_prefixes = ("attribute_item",)

    def scope_name(self, node: Node) -> str:
        return field(node, "name") or field(node, "type").partition("<")[0]

    def definitions(self, tree: Tree) -> Iterator[Definition]:
        for node in tree.find("function_item", "closure_expression"):
            body = node.child_by_field_name("body")
            if body and node.type == "closure_expression":
                yield Definition(ANONYMOUS, node, node, body, is_closure=True)
            elif body:
                attributes = preceding(node, "attribute_item")
                modifiers = [text(n) for n in node.children if n.type == "function_modifiers"]
                words = " ".join([*modifiers, *map(text, attributes)])
                can_call = not re.search(r"^const\b|[\[(](naked|const_fn)\b|\(const\)", words)
                first = [*attributes, node][0]
                yield Definition(field(node, "name"), first, node, body, can_be_marked=can_call)

    def inline_tests(self, tree: Tree) -> list[InlineTest]:
        tests = []
        for item in _items(tree):
            if item.test:
                span = tree.span(*item.test)
                tests.append(InlineTest(item.start, item.end, tree.tokens(span), span))
            elif examples := _examples(item):
                tests.append(InlineTest(item.docs[0].start_byte, item.docs[0].end_byte, examples))
        return tests

    def copy_inline_tests(self, target: Tree, origin: Tree) -> list[Edit]:
        old = {item.key: item for item in _items(target)}
        new = {item.key: item for item in _items(origin)}
        edits = []
        for key, item in old.items():
            other = new.get(key)
            if item.test:
                source = origin.content[other.start : other.end] if other else b""
                edits.append(Edit(item.start, item.end, source))
            elif target.content and _examples(item) != _examples(other):
                edits += _copy_docs(item, other)
        # A new test keeps its place before the next item, because macros are scoped by position.
        following: dict[_Key, int] = {}
        added = []
        for key, item in reversed(new.items()):
            if key in old:
                following[key[:-1]] = old[key].start
            elif item.test and (container := old.get((*key[:-1], ""))):
                position = following.get(key[:-1], container.end)
                source = origin.content[item.start : item.end]
                added.append(Edit(position, position, b"\n" + source + b"\n"))
        return [*edits, *reversed(added)]

    def marker(self, number: int, first: int, function: Definition) -> str:
        return _MARKER.format(
            variable=FOLDER_VARIABLE, folder=DEFAULT_FOLDER, prefix=ENTRY_PREFIX, number=number
        )

    def mark_entry(self, tree: Tree, function: Definition, marker: str) -> list[Edit]:
        if function.body.type != "block":
            return surround(function.body, "{" + marker, "}")
        inner = [
            node
            for node in function.body.children
            if node.type in ("{", "inner_attribute_item") or _is_doc(node, "inner")
        ]
        return [insert(inner[-1].end_byte, marker)]

    def statements(self, block: Node) -> list[Node]:
        for outer in ancestors(block):
            if outer.type in ("function_item", "closure_expression"):
                break
            if outer.type in _CONSTANT or (
                outer.type == "array_expression" and field(outer, "length")
            ):
                return []
        return super().statements(block)

    def is_statement(self, node: Node) -> bool:
        others = (
            "label",
            "empty_statement",
            "use_declaration",
            "extern_crate_declaration",
            "macro_definition",
        )
        return not node.type.endswith("_item") and node.type not in others

    def corrupt(self, content: bytes) -> bytes:
        return content + f'\ncompile_error!("{CORRUPTED}");\n'.encode()
