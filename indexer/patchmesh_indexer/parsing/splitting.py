"""Splits a file into chunks: its definitions or sections, and the lines between them."""

import re
from itertools import groupby

from patchmesh_indexer.parsing.chunks import Chunk
from patchmesh_indexer.parsing.languages import LANGUAGES

_WINDOW = 60  # lines
_HEADING = re.compile(
    rb"(?m)^(?:(```|~~~).*|(?:#{1,6}|={1,6}) +(\S.*)|(\S.*)\n(?:={3,}|-{3,}|~{3,}|\^{3,}) *)$"
)


def split_file(text: bytes, kind: str) -> list[Chunk]:
    """Return a file's chunks in order. Every non-blank line is in the spans of exactly one."""
    lines = text.split(b"\n")
    chunks: list[Chunk] = []
    if kind in LANGUAGES:
        from patchmesh_indexer.parsing.syntax import definitions

        chunks = definitions(text, kind)
    # The owner of each line: the index of its innermost definition, or a negative number, which
    # differs for each section of a document. Inner definitions come later, and overwrite outer.
    owners = [-1] * len(lines)
    for number, chunk in enumerate(chunks):
        start, end = chunk.start_line - 1, chunk.end_line
        owners[start:end] = [number] * (end - start)
    headings = _headings(text) if kind == "prose" else {}
    for number, line in enumerate(headings):
        owners[line:] = [-2 - number] * (len(lines) - line)
    start = 0
    spans: list[list[tuple[int, int]]] = [[] for _ in chunks]
    for owner, run in groupby(owners):
        end = start + len(list(run))
        if owner >= 0:
            spans[owner].append((start, end))
        else:
            chunks += _windows(lines, start, end, headings.get(start, ""))
        start = end
    for chunk, own in zip(chunks, spans, strict=False):
        chunk.spans = tuple(own)
    return sorted(chunks, key=lambda chunk: chunk.start_line)


def _headings(text: bytes) -> dict[int, str]:
    """Return Markdown, AsciiDoc and reStructuredText headings by line, skipping code fences."""
    headings: dict[int, str] = {}
    line, at, fenced = 0, 0, False
    for match in _HEADING.finditer(text):
        line, at = line + text.count(b"\n", at, match.start()), match.start()
        if match[1]:
            fenced ^= bool(match[0].strip(b"~")) or match[0] == b"~~~"
        elif not fenced:
            headings[line] = (match[2] or match[3]).decode().strip("#= \t")[:100]
    return headings


def _windows(lines: list[bytes], start: int, end: int, heading: str) -> list[Chunk]:
    """Split lines into chunks of limited length, ending each at a blank line if possible."""
    windows = []
    while start < end:
        if not lines[start].strip():
            start += 1
            continue
        stop = min(end, start + _WINDOW)
        if stop < end:
            later = range(stop, start + _WINDOW // 2, -1)
            stop = next((at for at in later if not lines[at].strip()), stop)
        while not lines[stop - 1].strip():
            stop -= 1
        windows.append(Chunk(heading, start + 1, stop, spans=((start, stop),)))
        start = stop
    return windows
