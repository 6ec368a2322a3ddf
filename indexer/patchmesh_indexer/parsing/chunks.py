"""A file in pieces: its definitions or sections, and whatever lies between them."""

import re
from itertools import groupby

import msgspec

from patchmesh_indexer.parsing.languages import LANGUAGES

_WINDOW = 60  # lines
_HEADING = re.compile(
    rb"(?m)^(?:(```|~~~).*|(?:#{1,6}|={1,6}) +(\S.*)|(\S.*)\n(?:={3,}|-{3,}|~{3,}|\^{3,}) *)$"
)


class Chunk(msgspec.Struct, array_like=True, gc=False):
    symbol: str
    start_line: int
    end_line: int
    signature: str = ""  # only a definition has one
    is_type: bool = False
    spans: tuple[tuple[int, int], ...] = ()  # slices of the lines that no inner chunk has

    def own_text(self, lines: list[bytes]) -> bytes:
        return b"\n".join([b"\n".join(lines[start:end]) for start, end in self.spans])


def cut(text: bytes, kind: str) -> list[Chunk]:
    """Every line that is not blank is in the spans of exactly one chunk."""
    lines = text.split(b"\n")
    chunks: list[Chunk] = []
    if kind in LANGUAGES:
        from patchmesh_indexer.parsing.syntax import definitions

        chunks = definitions(text, kind)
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
    found: dict[int, str] = {}
    line, at, fenced = 0, 0, False
    for match in _HEADING.finditer(text):
        line, at = line + text.count(b"\n", at, match.start()), match.start()
        if match[1]:
            fenced ^= bool(match[0].strip(b"~")) or match[0] == b"~~~"
        elif not fenced:
            found[line] = (match[2] or match[3]).decode().strip("#= \t")[:100]
    return found


def _windows(lines: list[bytes], start: int, end: int, heading: str) -> list[Chunk]:
    """Pieces that end at a blank line where there is one."""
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
