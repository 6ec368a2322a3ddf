"""Inserting markers into a source file, which record at run time that their code was reached."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from patchmesh_workspace.source import fingerprints, outline
from patchmesh_workspace.source.fingerprints import Function
from patchmesh_workspace.source.language import ENTRY_PREFIX, FOLDER_VARIABLE
from patchmesh_workspace.source.languages.catalog import language_of
from patchmesh_workspace.source.syntax import edited


class Marker(NamedTuple):
    """One inserted marker. Its lines are those of the original file."""

    number: int
    kind: Literal["file", "function", "statement"]
    first_line: int
    last_line: int
    function: Function | None = None


def add_markers(
    path: str, content: bytes, functions: Sequence[Function], lines: Collection[int], first: int
) -> tuple[bytes, list[Marker]]:
    """Return the instrumented file and its markers, which are numbered from `first`.

    It marks the loading of the file if the language allows, the entry of each of `functions` that
    can take a marker, and each statement that has one of `lines`.
    """
    language = language_of(path)
    if language is None:
        return content, []
    tree = language.parse(content)
    definitions = outline.definitions(language, tree, language.inline_tests(tree))
    markers, edits = [], []
    if language.marks_loading():
        markers.append(Marker(first, "file", 1, tree.line(len(content) - 1)))
    wanted = set(functions)
    for definition, function in fingerprints.of_functions(language, tree, definitions):
        if function in wanted:
            number = first + len(markers)
            markers.append(
                Marker(number, "function", function.first_line, function.last_line, function)
            )
            edits += language.mark_entry(
                tree, definition, language.marker(number, first, definition)
            )
    changed = set(lines)
    for statement in outline.statements(language, tree, definitions):
        if not changed.isdisjoint(range(statement.first_line, statement.last_line + 1)):
            number = first + len(markers)
            markers.append(Marker(number, "statement", statement.first_line, statement.last_line))
            code = language.marker(number, first, statement.function)
            edits += language.mark_statement(tree, statement.node, code, statement.in_block)
    if not markers:
        return content, []
    support = language.support(tree, range(first, first + len(markers)))
    return edited(content, [*support, *edits]), markers


def marker_variables(tmp_inside: Path) -> Mapping[str, str]:
    """Return the variables to export in a checkout, given its temporary folder."""
    return {FOLDER_VARIABLE: str(tmp_inside)}


def reached(tmp: Path) -> set[int]:
    """Return the numbers of the markers that have fired, given that folder's path on the host."""
    try:
        names = os.listdir(tmp)
    except FileNotFoundError:
        return set()
    entry = re.compile(re.escape(ENTRY_PREFIX) + "([0-9]+)")
    return {int(match[1]) for name in names if (match := entry.fullmatch(name))}
