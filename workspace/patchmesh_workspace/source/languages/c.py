"""C and C++, for GCC and Clang."""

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
    BOM,
    Edit,
    Tree,
    ancestors,
    children,
    field,
    insert,
    preceding,
    start_of_code,
    text,
)

# It includes no header, because that would precede the file's feature macros; the C library is
# reached through assembler names. The function is weak, so that a header can define it in many
# units, and not static, so that a C99 inline function may call it.
_SUPPORT = """\
#ifndef {name}_mark
#if defined(__GNUC__) && __STDC_HOSTED__ && (defined(__linux__) || defined(__APPLE__))
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wmisleading-indentation"
#ifdef __cplusplus
extern "C" {{
#else
#pragma GCC diagnostic ignored "-Wdeclaration-after-statement"
#endif
#ifdef __APPLE__
extern int *{name}_errno(void) __asm__("___error");
extern char *{name}_getenv(const char *) __asm__("_getenv");
extern int {name}_symlink(const char *, const char *) __asm__("_symlink");
#else
extern int *{name}_errno(void) __asm__("__errno_location");
extern char *{name}_getenv(const char *) __asm__("getenv");
extern int {name}_symlink(const char *, const char *) __asm__("symlink");
#endif
__attribute__((weak, visibility("hidden"), nothrow)) int {name}(int, const char *);
int {name}(int pm_index, const char *pm_entry) {{
  static int pm_seen[{count}];
  if (!__atomic_load_n(&pm_seen[pm_index], __ATOMIC_RELAXED)) {{
    char pm_path[512];
    unsigned pm_size = 0;
    int pm_errno = *{name}_errno();
    const char *pm_folder = {name}_getenv("{variable}");
    if (!pm_folder) pm_folder = "{folder}";
    while (*pm_folder && pm_size < 460) pm_path[pm_size++] = *pm_folder++;
    while (*pm_entry && pm_size < 511) pm_path[pm_size++] = *pm_entry++;
    pm_path[pm_size] = 0;
    {name}_symlink("ran", pm_path);
    __atomic_store_n(&pm_seen[pm_index], 1, __ATOMIC_RELAXED);
    *{name}_errno() = pm_errno;
  }}
  return 0;
}}
#ifdef __cplusplus
}}
#endif
#if defined(__cplusplus) && __cplusplus >= 201402L && (__GNUC__ >= 9 || defined(__clang__))
extern "C++" constexpr int {name}_at_run_time(int pm_index, const char *pm_entry) {{
  return __builtin_is_constant_evaluated() ? 0 : {name}(pm_index, pm_entry);
}}
#define {name}_mark(index, number) {name}_at_run_time(index, "/{prefix}" #number)
#define {name}_constexpr(index, number) {name}_mark(index, number)
#else
#define {name}_mark(index, number) {name}(index, "/{prefix}" #number)
#define {name}_constexpr(index, number)
#endif
#else
#define {name}_mark(index, number)
#define {name}_constexpr(index, number)
#endif
#if defined({name}_mark) && defined({name}_constexpr) /* a use, for -Wunused-macros */
#endif
#endif
#line 1
"""
_CONDITIONALS = ("preproc_if", "preproc_ifdef", "preproc_else", "preproc_elif")
_CONDITIONAL_LINE = re.compile(rb"(?m)^([ \t]*)(?=#[ \t]*(?:if|el|endif))...")
_HIDDEN = b"//#"  # replaces the start of such a line, to make it a comment
_NOT_MARKED = ("case_statement", "labeled_statement", "compound_statement", "attributed_statement")
_NO_CALLS = re.compile(r"(?i:consteval)|\b(naked|__device__|__global__)\b")
# Next to an unknown macro, the grammar can take a type or a statement for a function.
_NOT_A_FUNCTION = re.compile(r"\b(namespace|enum\s+class)\b|\b(class|struct|union|enum)\s+\w+\s*\(")
_KEYWORDS = frozenset({"if", "for", "while", "switch", "catch"})


def _header(function: Node, body: Node) -> str:
    source = (function.text or b"")[: body.start_byte - function.start_byte]
    return re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", source.decode(errors="replace"))


def _name(function: Node) -> str:
    """Return a function's name, or nothing if the node has no list of parameters."""
    node, name = function.child_by_field_name("declarator"), ""
    while node:
        if node.type == "function_declarator":
            # After an unknown macro, the type is taken for the name and the name for an error.
            misread = [text(child) for child in node.children if child.is_error]
            name = next(filter(str.isidentifier, misread), field(node, "declarator"))
        elif node.type in ("operator_cast", "qualified_identifier") and "(" in text(node):
            return name or text(node).partition("(")[0]
        node = node.child_by_field_name("declarator") or (
            next(iter(children(node)), None) if node.type.endswith("_declarator") else None
        )
    return name


def _body(function: Node) -> Node | None:
    for child in function.children:
        if child.type == "compound_statement":
            return child
        if child.type == "try_statement":
            return child.child_by_field_name("body")
    return None


class C(Language):
    scopes = ("class_specifier", "struct_specifier", "union_specifier", "namespace_definition")
    blocks = ("compound_statement", "case_statement", *_CONDITIONALS)
    branches = ("if_statement", "else_clause", "for_statement", "for_range_loop", "while_statement")
    statement_prefixes = ("preproc_call",)  # a pragma, such as OpenMP's

    def __init__(self, *grammars: str) -> None:
        self.grammars = grammars

    def parse(self, content: bytes) -> Tree:
        tree = super().parse(content)
        if not tree.root.has_error:
            return tree
        # A conditional that splits a statement can hide all the functions that follow it.
        flat = Tree(
            content, self.grammars, self.respelled, _CONDITIONAL_LINE.sub(rb"\1" + _HIDDEN, content)
        )
        return max(tree, flat, key=lambda each: len(each.find("function_definition")))

    def definitions(self, tree: Tree) -> Iterator[Definition]:
        for node in tree.find("function_definition", "lambda_expression"):
            body = _body(node)
            if body is None or tree.content[body.start_byte : body.start_byte + 1] != b"{":
                continue
            header = _header(node, body)
            is_lambda = node.type == "lambda_expression"
            name = ANONYMOUS if is_lambda else " ".join(_name(node).replace("::", ".").split())
            if not name or name in _KEYWORDS or _NOT_A_FUNCTION.search(header):
                continue
            parent = node.parent
            first = parent if parent and parent.type == "template_declaration" else node
            # In a block, what looks like a definition is usually a macro that starts a loop.
            in_block = parent is not None and parent.type in (
                "compound_statement",
                "case_statement",
            )
            is_closure = is_lambda or in_block
            can_call = not _NO_CALLS.search(header)
            yield Definition(name, first, node, body, is_closure, can_be_marked=can_call)

    def support(self, tree: Tree, numbers: range) -> list[Edit]:
        code = _SUPPORT.format(
            name=f"patchmesh{numbers[0]}",
            count=len(numbers),
            variable=FOLDER_VARIABLE,
            folder=DEFAULT_FOLDER,
            prefix=ENTRY_PREFIX,
        )
        return [insert(start_of_code(tree.content), code)]

    def marker(self, number: int, first: int, function: Definition) -> str:
        is_constexpr = "constexpr" in _header(function.node, function.body).lower()
        macro = "constexpr" if is_constexpr else "mark"
        return f"patchmesh{first}_{macro}({number - first}, {number});"

    def statements(self, block: Node) -> list[Node]:
        if block.type in _CONDITIONALS:
            outer = next((n for n in ancestors(block) if n.type not in _CONDITIONALS), block)
            if outer.type not in self.blocks or outer.has_error:
                return []
        return super().statements(block)

    def is_statement(self, node: Node) -> bool:
        if any(_HIDDEN in (part.text or b"") for part in [node, *preceding(node, "comment")]):
            return False
        if node.type == "if_statement" and node.parent and node.parent.type == "else_clause":
            return False  # its own `else` may follow an `#endif`
        if node.type == "declaration":
            # One without a value may precede the first case of a switch, where nothing runs.
            return any(child.type == "init_declarator" for child in node.children)
        is_statement = node.type.endswith("_statement") or node.type == "for_range_loop"
        return is_statement and node.type not in _NOT_MARKED

    def corrupt(self, content: bytes) -> bytes:
        return f"#error {CORRUPTED}\n".encode() + content.removeprefix(BOM)
