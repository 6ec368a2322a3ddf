"""The encodings that `working-tree-encoding` names, by git's rules for byte order marks."""

import codecs
import re
from contextlib import suppress
from typing import NamedTuple

_WIDE = re.compile(r"utf-?(16|32)(le|be)?(-bom)?", re.I)


class Encoding(NamedTuple):
    codec: str
    mark: bytes = b""


def declared_encoding(name: str, content: bytes = b"") -> Encoding:
    """Raises LookupError for an unknown name. `content` gives a byte order that it leaves open."""
    if not (wide := _WIDE.fullmatch(name)):
        "a".encode(name)  # unlike a lookup, this refuses codecs that are not for text
        return Encoding(codecs.lookup(name).name)
    bits, order, marked = wide.groups()
    is_big_endian = content.startswith("\ufeff".encode(f"utf-{bits}-be"))
    codec = f"utf-{bits}-{order.lower() if order else 'be' if is_big_endian else 'le'}"
    return Encoding(codec, "\ufeff".encode(codec) if marked or not order else b"")


def why_not_encoded(content: bytes, name: str) -> str:
    """Why git would not read back these bytes as they were meant. Empty if it would."""
    if not (name and content):
        return ""
    try:
        codec, mark = declared_encoding(name, content)
    except LookupError:
        return f"its working-tree-encoding, {name}, is not known"
    if codec == "utf-8":
        return ""
    with suppress(UnicodeError):
        is_marked = content.decode(codec).startswith("\ufeff")
        # UTF-8 is often valid in another encoding too, where it is nonsense.
        could_be_ascii = content.isascii() and not _WIDE.fullmatch(name)
        if is_marked == bool(mark) and (could_be_ascii or not _is_utf8_text(content)):
            return ""
    return f".gitattributes says that it is {name}, and it is not; Write and Edit encode it"


def _is_utf8_text(content: bytes) -> bool:
    return b"\0" not in content and content.decode(errors="ignore").encode() == content
