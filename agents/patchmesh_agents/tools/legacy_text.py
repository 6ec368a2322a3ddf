"""Checks that make it safe to edit text that is not UTF-8 and declares no encoding.

Text that looks like Windows-1252 (`is_western`) is edited as that. Any other is never assumed to
have one encoding: an edit must be correct in each of the common East Asian double-byte encodings
that the bytes are valid in, or in any single-byte encoding if there is none.
"""

import re
from collections.abc import Iterable
from contextlib import suppress

# In these, the second byte of a character can look like ASCII.
_DOUBLE_BYTE = ("gb18030", "shift_jis_2004", "cp950", "cp949")
_HIGH_BYTES = re.compile(rb"[\x80-\xff]+")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


def is_damaged_utf8(data: bytes) -> bool:
    """Whether it is UTF-8 with stray bytes that do not outnumber its non-ASCII characters."""
    valid = data.decode(errors="ignore")
    characters = sum(map(len, _NOT_ASCII.findall(valid)))
    return len(data) - len(valid.encode()) <= characters and not _double_byte_readings(data)


def is_western(data: bytes) -> bool:
    """Whether it is likely Windows-1252. Other scripts have entire words of non-ASCII bytes."""
    has_words = any(len(set(run)) > 2 for run in _HIGH_BYTES.findall(data))
    return not has_words and not _double_byte_readings(data)


def adds_only_ascii(old: bytes, new: bytes) -> bool:
    """Whether the edit adds no non-ASCII text, apart from copies of text in the old file."""
    readings = _double_byte_readings(old) or {"latin-1": old.decode("latin-1")}
    for codec, text in readings.items():
        try:
            runs = set(_NOT_ASCII.findall(new.decode(codec)))
        except UnicodeDecodeError:
            return False
        # Removing the unchanged runs first avoids searching the whole text for each of them.
        if not all(run in text for run in runs.difference(_NOT_ASCII.findall(text))):
            return False
    return True


def splits_character(data: bytes, offsets: Iterable[int]) -> bool:
    """Whether any of the offsets lies inside a character, in any possible encoding."""
    codecs = _double_byte_readings(data)
    try:
        for offset in offsets:
            for codec in codecs:
                # Decoding the line up to the offset fails if it ends in half a character.
                data[data.rfind(b"\n", 0, offset) + 1 : offset].decode(codec)
    except UnicodeDecodeError:
        return True
    return False


def _double_byte_readings(data: bytes) -> dict[str, str]:
    """Return the decoded text for each double-byte encoding that the data could be in."""
    readings = {}
    for codec in _DOUBLE_BYTE:
        with suppress(UnicodeDecodeError):
            if len(text := data.decode(codec)) < len(data):
                readings[codec] = text
    return readings
