"""Parses a query into weighted terms, phrases, and the identifiers and paths that it contains."""

import re
from typing import NamedTuple

import numpy as np

from patchmesh_indexer.lexical.paths import DOCUMENT, TEST
from patchmesh_indexer.lexical.terms import Floats, Terms, Vocabulary

_MAX_TITLE = 300
_MAX_TEXT = 60_000  # of a longer query, only the start and the end are used
_CHAIN = re.compile(r"(?<![\w$])[\w$]+(?:(?:[./\\#-]|::|->)[\w$]+)*[!?]?")
_LINK = re.compile(r"[./\\#]|::|->")
_CODE = re.compile(r"_|[a-z][A-Z]|[A-Z]{2}[a-z]")
_LINE = re.compile(r'(?::|", line |:line |\()(\d{1,7})\b')
_IMPORT = re.compile(r"\s*(from \S+ import |import |>>> )")
_ASKING_FOR = {
    TEST: re.compile(r"(?i)^(unit )?(tests?|specs?)\b|\btests? (for|of|that)\b|\btests$"),
    DOCUMENT: re.compile(r"(?i)\b(docs|documentation|readme|changelog)\b"),
}

# Factors for a term in the title, in prose, or that is a whole compound identifier.
_IN_TITLE, _IN_PROSE, _WHOLE = 2.5, 2, 0.5
_PLAIN_WORD = 0.25  # the weight of a name that may be an ordinary word


class ParsedQuery(NamedTuple):
    """The parts of a query that ranking uses. `weights` has an item for each of `terms`."""

    terms: Terms
    weights: Floats
    pairs: Terms  # of neighbouring words in the prose
    # Each `name` and `Owner.name`, weighted by how likely it is to be code. The title counts twice.
    names: dict[str, float]
    only_name: dict[str, float]  # set if the whole query is a single name
    chains: list[tuple[tuple[str, ...], int]]  # dotted names and paths, with a line number or 0
    roles: list[int]  # the file roles that it asks for, such as tests or documents


def read_query(text: str) -> ParsedQuery:
    """Parse a query, which may be a name, a question or a whole bug report."""
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 2]}\n{text[-_MAX_TEXT // 2 :]}"
    text = _without_comments(text).strip()
    first, *rest = text.splitlines() or [""]
    lines = [title := first[:_MAX_TITLE], first[_MAX_TITLE:], *rest]
    is_prose = np.array([True, *map(_is_prose, lines[1:])])
    reading = Vocabulary().read(line.encode(errors="replace") for line in lines)
    terms, firsts, counts = np.unique(reading.terms, return_index=True, return_counts=True)
    # In a bug report, early terms matter more, and prose matters more than code and logs.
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
        {name: weight + in_title.get(name, 0) for name, weight in _names(text).items()},
        {".".join(_LINK.split(only[0])[-2:]): 1} if only else {},
        _chains(text),
        [role for role, asking in _ASKING_FOR.items() if not rest and asking.search(title)],
    )


def _without_comments(text: str) -> str:
    """Remove HTML comments, which usually hold an issue template's instructions."""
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
        is_code = len(parts) > 1 or text[match.end() : match.end() + 1] in ("(", "`")
        for at, part in enumerate(parts):
            names[part] = 1 if is_code or _CODE.search(part) else names.get(part, _PLAIN_WORD)
            if at:
                names[f"{parts[at - 1]}.{part}"] = 1
        if match[0][-1] in "?!":  # in Ruby, part of the name
            names[parts[-1] + match[0][-1]] = 1
    return names
