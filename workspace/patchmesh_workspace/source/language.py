"""What the analysis and the markers need to know about a language."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from itertools import pairwise
from types import MappingProxyType
from typing import NamedTuple

from tree_sitter import Node

from patchmesh_workspace.source.syntax import Edit, Span, Tree, children, field, insert, surround

# A marker fires by creating an entry in the variable's folder, named by this prefix and its number.
FOLDER_VARIABLE = "PATCHMESH_MARKERS"
DEFAULT_FOLDER = "/tmp"
ENTRY_PREFIX = ".patchmesh-ran-"
CORRUPTED = "patchmesh made this file fail on purpose"
ANONYMOUS = "<anonymous>"


class Definition(NamedTuple):
    """A function's place in a syntax tree."""

    name: str
    first: Node  # its first decorator or attribute, or else the function itself
    node: Node
    body: Node
    is_closure: bool = False  # if so, it is part of any function that encloses it
    is_wrapper: bool = False  # it only gives a module a scope, so closures in it are functions
    can_be_marked: bool = True


class InlineTest(NamedTuple):
    """A test in a source file."""

    start: int
    end: int
    content: bytes  # what the test does, without prose or layout
    span: Span = (0, 0)  # its tokens, if it is not a comment


class Language(ABC):
    """One language. In its methods, `numbers` are those of all markers in the file."""

    grammars: tuple[str, ...]  # as module:function, in order of preference
    is_compiled = True
    respelled: Mapping[bytes, bytes] = MappingProxyType({})  # punctuation that is only style
    directive = re.compile(rb"(?!)")
    scopes: tuple[str, ...] = ()  # node types whose name qualifies the functions in them
    blocks: tuple[str, ...]  # node types whose children are statements
    branches: tuple[str, ...] = ()  # node types whose body can be put in braces
    other_bodies: tuple[str, ...] = ()  # further node types that end a statement's header
    # Node types that apply to the statement after them, so that no marker may come in between.
    statement_prefixes: tuple[str, ...] = ()

    @abstractmethod
    def definitions(self, tree: Tree) -> Iterable[Definition]:
        """Return everything that is written as a function and has a body."""

    @abstractmethod
    def marker(self, number: int, first: int, function: Definition) -> str:
        """Return the statement that fires a marker. `first` is the file's first number."""

    @abstractmethod
    def is_statement(self, node: Node) -> bool:
        """Return whether a marker can precede this child of a block."""

    @abstractmethod
    def corrupt(self, content: bytes) -> bytes:
        """Return a version of a file that fails to load or to compile."""

    def parse(self, content: bytes) -> Tree:
        return Tree(content, self.grammars, self.respelled)

    def scope_name(self, node: Node) -> str:
        return field(node, "name")

    def directives(self, tree: Tree) -> list[Node]:
        """Return the comments that change behavior."""
        return [node for node in tree.comments if self.directive.match(node.text or b"")]

    def documentation(self, tree: Tree) -> list[Span]:
        """Return the tokens that are not code, although they are not comments."""
        return []

    def annotations(self, tree: Tree) -> list[Span]:
        """Return the tokens that do not affect what a function does."""
        return []

    def inline_tests(self, tree: Tree) -> list[InlineTest]:
        return []

    def copy_inline_tests(self, target: Tree, origin: Tree) -> list[Edit]:
        """Return the edits that give `target` the inline tests of `origin`."""
        return []

    def marks_loading(self) -> bool:
        """Return whether `support` fires the first marker when the file is loaded."""
        return False

    def support(self, tree: Tree, numbers: range) -> list[Edit]:
        """Return the edits that define what the markers call."""
        return []

    def mark_entry(self, tree: Tree, function: Definition, marker: str) -> list[Edit]:
        return [insert(function.body.start_byte + 1, marker)]

    def mark_statement(self, tree: Tree, node: Node, marker: str, in_block: bool) -> list[Edit]:
        if in_block:
            return [insert(node.start_byte, marker)]
        return surround(node, "{" + marker, "}")

    def statements(self, block: Node) -> list[Node]:
        nodes = [] if block.has_error else children(block)
        pairs = pairwise([block, *nodes])
        return [node for previous, node in pairs if previous.type not in self.statement_prefixes]
