"""Inserting markers into a source file, which record at run time that their code was reached."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from patchmesh_workspace.source.analysis import Function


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
    raise NotImplementedError


def marker_variables(tmp_inside: Path) -> Mapping[str, str]:
    """Return the variables to export in a checkout, given its temporary folder."""
    raise NotImplementedError


def reached(tmp: Path) -> set[int]:
    """Return the numbers of the markers that have fired, given that folder's path on the host."""
    raise NotImplementedError
