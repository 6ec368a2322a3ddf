"""The languages that are split into definitions. A new one needs a row here and its grammar."""

from collections.abc import Mapping
from typing import NamedTuple


class Language(NamedTuple):
    """A language's tree-sitter grammar, and which of its node types are definitions."""

    family: str  # languages of one family can call each other
    grammar: str  # module:function
    extensions: str
    functions: frozenset[str]  # node types
    types: frozenset[str]  # node types that hold further definitions
    bindings: frozenset[str]  # node types that define a name if they bind a function to it
    opaque: frozenset[str]  # node types that are not searched for definitions


def _row(
    family: str,
    grammar: str,
    extensions: str,
    functions: str,
    types: str,
    bindings: str = "",
    opaque: str = "",
) -> Language:
    kinds = (frozenset(names.split()) for names in (functions, types, bindings, opaque))
    return Language(family, f"tree_sitter_{grammar}", extensions, *kinds)


_SCRIPT = (
    "function_declaration generator_function_declaration method_definition function_signature "
    "abstract_method_signature type_alias_declaration",
    "class_declaration abstract_class_declaration interface_declaration enum_declaration",
    "variable_declarator assignment_expression pair field_definition public_field_definition",
    "import_statement template_string jsx_element",
)
_C = (
    "function_definition preproc_function_def type_definition alias_declaration",
    "struct_specifier union_specifier enum_specifier class_specifier",
    "",
    "initializer_list",
)

LANGUAGES: Mapping[str, Language] = {
    "python": _row(
        "python",
        "python:language",
        "py pyi pyw",
        "function_definition",
        "class_definition",
        opaque="expression_statement import_from_statement",
    ),
    "javascript": _row("script", "javascript:language", "js jsx mjs cjs", *_SCRIPT),
    "typescript": _row("script", "typescript:language_typescript", "ts mts cts", *_SCRIPT),
    "tsx": _row("script", "typescript:language_tsx", "tsx", *_SCRIPT),
    "go": _row(
        "go",
        "go:language",
        "go",
        "function_declaration method_declaration",
        "type_spec type_alias",
        opaque="var_declaration const_declaration import_declaration",
    ),
    "rust": _row(
        "rust",
        "rust:language",
        "rs",
        "function_item function_signature_item macro_definition type_item",
        "struct_item enum_item union_item trait_item impl_item mod_item",
        opaque="token_tree array_expression",
    ),
    "java": _row(
        "java",
        "java:language",
        "java",
        "method_declaration constructor_declaration compact_constructor_declaration",
        "class_declaration interface_declaration enum_declaration record_declaration "
        "annotation_type_declaration",
    ),
    "c": _row("c", "c:language", "c", *_C),
    "c++": _row("c", "cpp:language", "h cc cpp cxx c++ hh hpp hxx ipp inl cu cuh", *_C),
    "c#": _row(
        "c#",
        "c_sharp:language",
        "cs",
        "method_declaration constructor_declaration property_declaration delegate_declaration "
        "local_function_statement",
        "class_declaration interface_declaration struct_declaration enum_declaration "
        "record_declaration",
    ),
    "ruby": _row(
        "ruby", "ruby:language", "rb rake gemspec", "method singleton_method", "class module"
    ),
    "php": _row(
        "php",
        "php:language_php",
        "php",
        "function_definition method_declaration",
        "class_declaration interface_declaration trait_declaration enum_declaration",
        opaque="array_creation_expression",
    ),
}
BY_EXTENSION: Mapping[str, str] = {
    extension: name for name, row in LANGUAGES.items() for extension in row.extensions.split()
}
