"""Git's `working-tree-encoding` attribute: finding its codec, and validating a file against it."""

import codecs
import re
from contextlib import suppress
from typing import NamedTuple

_UTF_16_OR_32 = re.compile(r"utf-?(16|32)(le|be)?(-bom)?", re.I)


class Encoding(NamedTuple):
    """A Python codec's name, and the byte order mark that a file must start with, if any."""

    codec: str
    mark: bytes = b""


def declared_encoding(name: str, content: bytes = b"") -> Encoding:
    """Return the encoding that git uses for an attribute's value. Raises LookupError if unknown.

    Where the name gives no byte order, as in "UTF-16", the byte order mark of `content` decides.
    """
    if not (wide := _UTF_16_OR_32.fullmatch(name)):
        "a".encode(name)  # unlike codecs.lookup, this rejects non-text codecs such as base64
        return Encoding(codecs.lookup(name).name)
    bits, order, marked = wide.groups()
    is_big_endian = content.startswith("\ufeff".encode(f"utf-{bits}-be"))
    codec = f"utf-{bits}-{order.lower() if order else 'be' if is_big_endian else 'le'}"
    return Encoding(codec, "\ufeff".encode(codec) if marked or not order else b"")


def why_not_encoded(content: bytes, name: str) -> str:
    """Return why `content` is not valid in the encoding `name`, or "" if it is valid."""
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
        # UTF-8 text often decodes without error in another encoding, but as garbage.
        could_be_ascii = content.isascii() and not _UTF_16_OR_32.fullmatch(name)
        if is_marked == bool(mark) and (could_be_ascii or not _is_utf8_text(content)):
            return ""
    return f".gitattributes says that it is {name}, and it is not; Write and Edit encode it"


def _is_utf8_text(content: bytes) -> bool:
    return b"\0" not in content and content.decode(errors="ignore").encode() == content
