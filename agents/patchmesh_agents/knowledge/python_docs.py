"""Prints an installed distribution's version, README and docstrings, without importing it.

The project's own Python runs this in the sandbox, so it uses only the standard library of 3.8.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata

_MAX_SOURCE_BYTES = 4_000_000
_SUFFIXES = (".py", ".md", ".rst")
_NOT_DOCS = {"tests", "test", "_vendor", "vendor", "locale", "licenses", "migrations", ".."}


def describe(scope: ast.Module | ast.ClassDef, path: str) -> Iterator[str]:
    """Yield a Markdown section for each public, documented class and function in the scope."""
    for node in scope.body:
        if isinstance(node, (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)):
            if node.name.startswith("_") and node.name != "__init__":
                continue
            if text := ast.get_docstring(node):
                has_signature = hasattr(ast, "unparse") and not isinstance(node, ast.ClassDef)
                signature = f"({ast.unparse(node.args)})" if has_signature else ""  # type: ignore[union-attr]
                yield f"### {node.name} in {path}\n{node.name}{signature}\n{_indented(text)}"
            if isinstance(node, ast.ClassDef):
                yield from describe(node, f"{path}.{node.name}")


def _indented(text: str) -> str:
    """Indent a docstring, so that its own headings do not start sections."""
    return "    " + text.replace("\n", "\n    ")


def documents(name: str) -> Iterator[str]:
    distribution = metadata.distribution(name)
    yield distribution.version
    about = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    yield about.partition("\n\n")[2]  # the README follows the headers
    remaining_bytes = _MAX_SOURCE_BYTES
    for file in sorted(distribution.files or (), key=lambda file: len(file.parts)):
        if remaining_bytes < 0 or file.suffix not in _SUFFIXES or _NOT_DOCS & set(file.parts):
            continue
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            content = file.read_binary()
            remaining_bytes -= len(content)
            if file.suffix != ".py":
                yield f"# {file}\n{content.decode(errors='replace')}"
            else:
                module = ast.parse(content)
                path = ".".join(part for part in file.with_suffix("").parts if part != "__init__")
                if text := ast.get_docstring(module):
                    yield f"## {path}\n{_indented(text)}"
                yield from describe(module, path)


if __name__ == "__main__":
    for part in documents(sys.argv[1]):
        sys.stdout.buffer.write(f"{part}\n\n".encode(errors="replace"))
