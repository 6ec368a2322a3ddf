"""What a query says: its words and phrases, and the names and files that it spells out."""

import re
from typing import NamedTuple

import numpy as np

from patchmesh_indexer.lexical.paths import DOCUMENT, TEST
from patchmesh_indexer.lexical.terms import Floats, Terms, Vocabulary

_MAX_TITLE = 300
_MAX_TEXT = 60_000  # of a longer text, the start and the end are read
_CHAIN = re.compile(r"(?<![\w$])[\w$]+(?:(?:[./\\#-]|::|->)[\w$]+)*[!?]?")
_LINK = re.compile(r"[./\\#]|::|->")
_CODE = re.compile(r"_|[a-z][A-Z]|[A-Z]{2}[a-z]")
_LINE = re.compile(r'(?::|", line |:line |\()(\d{1,7})\b')
_IMPORT = re.compile(r"\s*(from \S+ import |import |>>> )")
_ASKING_FOR = {
    TEST: re.compile(r"(?i)^(unit )?(tests?|specs?)\b|\btests? (for|of|that)\b|\btests$"),
    DOCUMENT: re.compile(r"(?i)\b(docs|documentation|readme|changelog)\b"),
}

# How much more a term counts.
_IN_TITLE, _IN_PROSE, _WHOLE = 2.5, 2, 0.5
_PLAIN = 0.25  # a name that may be just a word


class ParsedQuery(NamedTuple):
    terms: Terms
    weights: Floats
    pairs: Terms  # of neighbouring words in the prose
    names: dict[
        str, float
    ]  # `name` and `Owner.name`, by how surely each is code; twice in the title
    only_name: dict[str, float]  # if the query is nothing else
    chains: list[tuple[tuple[str, ...], int]]  # dotted names and paths, with a line number or 0
    roles: list[int]  # of files that it asks for, beside source


def read_query(text: str) -> ParsedQuery:
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 2]}\n{text[-_MAX_TEXT // 2 :]}"
    text = _without_comments(text).strip()
    first, *rest = text.splitlines() or [""]
    lines = [title := first[:_MAX_TITLE], first[_MAX_TITLE:], *rest]
    is_prose = np.array([True, *map(_is_prose, lines[1:])])
    reading = Vocabulary().read(line.encode(errors="replace") for line in lines)
    terms, firsts, counts = np.unique(reading.terms, return_index=True, return_counts=True)
    # A report gets to the point early, and its sentences say more than its code and logs.
    weights = np.sqrt(counts) * (firsts + 10.0) ** -0.3
    weights[reading.texts[firsts] == 0] *= _IN_TITLE
    weights[np.isin(terms, reading.terms[is_prose[reading.texts]])] *= _IN_PROSE
    weights[reading.is_whole[firsts]] *= _WHOLE
    pairs, in_line = reading.pairs()
    only, in_title = _CHAIN.fullmatch(text.strip("`()")), _names(title)
    return ParsedQuery(
        terms,
        weights,
        np.unique(pairs[is_prose[in_line]]),
        {name: worth + in_title.get(name, 0) for name, worth in _names(text).items()},
        {".".join(_LINK.split(only[0])[-2:]): 1} if only else {},
        _chains(text),
        [role for role, asking in _ASKING_FOR.items() if not rest and asking.search(title)],
    )


def _without_comments(text: str) -> str:
    """An issue template's advice to the reporter."""
    first, *rest = text.split("<!--")
    kept = first + " ".join(part.partition("-->")[2] if "-->" in part else part for part in rest)
    return kept if kept.strip() else text


def _is_prose(line: str) -> bool:
    words = line.split()
    plain = sum(word.strip(".,:;?!\"'").isalpha() for word in words)
    return len(words) >= 3 and plain >= 0.6 * len(words) and not _IMPORT.match(line)


def _chains(text: str) -> list[tuple[tuple[str, ...], int]]:
    found: dict[tuple[tuple[str, ...], int], None] = {}
    for match in _CHAIN.finditer(text):
        if len(parts := tuple(_LINK.split(match[0].rstrip("?!")))) > 1:
            line = _LINE.match(text, match.end())
            found[parts, int(line[1]) if line else 0] = None
    return list(found)


def _names(text: str) -> dict[str, float]:
    names: dict[str, float] = {}
    for match in _CHAIN.finditer(text):
        parts = _LINK.split(match[0].rstrip("?!"))
        marked = len(parts) > 1 or text[match.end() : match.end() + 1] in ("(", "`")
        for at, part in enumerate(parts):
            names[part] = 1 if marked or _CODE.search(part) else names.get(part, _PLAIN)
            if at:
                names[f"{parts[at - 1]}.{part}"] = 1
        if match[0][-1] in "?!":  # in Ruby, part of the name
            names[parts[-1] + match[0][-1]] = 1
    return names
