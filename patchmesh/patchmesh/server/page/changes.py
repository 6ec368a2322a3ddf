"""A patch, file by file."""

import re

from msgspec import Struct

_FILE = re.compile(rb"^diff --git ", re.M)
_FACT = re.compile(rb"^(new file|deleted file|rename from|rename to|new mode) (.*)", re.M)


class FileDiff(Struct):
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
    facts = {name.decode(): _unquoted(value) for name, value in _FACT.findall(head)}
    # Unless the file has moved, the first line has its name twice, with a space between.
    names = head.partition(b"\n")[0]
    notes = {
        "new": "new file" in facts,
        "deleted": "deleted file" in facts,
        f"moved from {facts.get('rename from')}": "rename from" in facts,
        f"mode {facts.get('new mode')}": "new mode" in facts,
        "binary": binary,
    }
    return FileDiff(
        facts.get("rename to") or _unquoted(names[: len(names) // 2]).removeprefix("a/"),
        ", ".join(note for note, holds in notes.items() if holds),
        rest.count(b"\n+"),
        rest.count(b"\n-"),
        (start + rest).strip(b"\n").decode(errors="replace"),
    )


def _unquoted(name: bytes) -> str:
    if name.startswith(b'"'):
        name = name[1:-1].decode("unicode_escape").encode("latin-1")
    return name.decode(errors="replace")
