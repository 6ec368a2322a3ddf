"""Splits a git patch into one diff per file, for the page's Changes tab."""

import re

from msgspec import Struct

_FILE = re.compile(rb"^diff --git ", re.M)
_HEADER = re.compile(rb"^(new file|deleted file|rename from|rename to|new mode) (.*)", re.M)


class FileDiff(Struct):
    """One file's part of a patch. `note` says whether it is new, deleted, moved or binary."""

    path: str
    note: str
    added: int
    removed: int
    hunks: str


def changed_files(patch: bytes) -> list[FileDiff]:
    return [_file(part) for part in _FILE.split(patch)[1:]]


def _file(part: bytes) -> FileDiff:
    part, binary, _ = part.partition(b"\nGIT binary patch\n")
    head, start, rest = part.partition(b"\n@@ ")
    headers = {name.decode(): _unquoted(value) for name, value in _HEADER.findall(head)}
    # Unless the file was renamed, the first line is "a/NAME b/NAME". Its first half is the name,
    # even if that contains spaces.
    names = head.partition(b"\n")[0]
    notes = {
        "new": "new file" in headers,
        "deleted": "deleted file" in headers,
        f"moved from {headers.get('rename from')}": "rename from" in headers,
        f"mode {headers.get('new mode')}": "new mode" in headers,
        "binary": binary,
    }
    return FileDiff(
        headers.get("rename to") or _unquoted(names[: len(names) // 2]).removeprefix("a/"),
        ", ".join(note for note, applies in notes.items() if applies),
        rest.count(b"\n+"),
        rest.count(b"\n-"),
        (start + rest).strip(b"\n").decode(errors="replace"),
    )


def _unquoted(name: bytes) -> str:
    """Decode a file name that git may have quoted with C-style escapes."""
    if name.startswith(b'"'):
        name = name[1:-1].decode("unicode_escape").encode("latin-1")
    return name.decode(errors="replace")
