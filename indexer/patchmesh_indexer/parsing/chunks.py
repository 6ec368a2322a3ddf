"""The chunk, which is the unit of code search."""

import msgspec


class Chunk(msgspec.Struct, array_like=True, gc=False):
    """A range of a file: a definition, a section of a document, or a window of other lines.

    Line numbers start at 1 and include `end_line`. Chunks nest: a class contains its methods.
    """

    symbol: str
    start_line: int
    end_line: int
    signature: str = ""  # only a definition has one
    is_type: bool = False
    # Zero-based slices of the lines that belong to this chunk and not to a nested one.
    spans: tuple[tuple[int, int], ...] = ()

    def own_text(self, lines: list[bytes]) -> bytes:
        """Return the chunk's text without that of nested chunks. `lines` are the whole file's."""
        return b"\n".join([b"\n".join(lines[start:end]) for start, end in self.spans])
