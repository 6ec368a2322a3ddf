"""Splits a document into numbered passages, and ranks them against a question."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from patchmesh_domain.memory.relevance import keywords
from patchmesh_domain.text import headline

_MAX_PASSAGE_CHARS = 1500
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
# Thai, Japanese, Chinese and Korean, which are matched by pairs of characters, not by words.
_UNSPACED = "[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_MAX_TERMS = 120
# These bound the time and memory that one document takes. The rest is split by length alone.
_MAX_SECTIONS, _MAX_PARSED_LINES = 50_000, 250_000


class DocumentPassage(NamedTuple):
    """A part of one section of a document. Passages are numbered from 1."""

    number: int
    heading: str
    level: int  # of its heading, if the passage starts with it, or else 0
    text: str


class Match(NamedTuple):
    """A passage with its relevance to a question."""

    passage: DocumentPassage
    score: float
    terms: int  # how many of the question's terms it contains


def split(text: str) -> list[DocumentPassage]:
    """Split Markdown at its headings, and split long sections further."""
    pieces = (
        (heading, 0 if index else level, piece)
        for level, heading, body in _sections(text)
        for index, piece in enumerate(_pieces(body))
    )
    return [DocumentPassage(number, *piece) for number, piece in enumerate(pieces, 1)]


def terms_of(question: str) -> list[str]:
    """Return a question's search terms, which `rank` matches as substrings.

    A space in a term marks a word boundary: " slug" matches "slugs", and " 429 " only "429".
    """
    question = question[:20_000]
    stems = [f" {stem}" for line in question.splitlines() for stem in keywords(line)]
    numbers = [f" {word.lower()} " for word in re.findall(r"[^\W_]*\d[^\W_]*", question[:2000])]
    pairs = re.findall(f"(?=({_UNSPACED}{{2}}))", question)
    common = [f" {word} " for word in _WORD_BREAK.sub(" ", question).lower().split()]
    return list(dict.fromkeys([*stems, *numbers, *pairs] or common))[:_MAX_TERMS]


def rank(passages: Sequence[DocumentPassage], terms: Sequence[str]) -> list[Match]:
    """Return the passages that contain any of the terms, best first by BM25."""
    texts = [f" {_WORD_BREAK.sub(' ', f'{p.heading} {p.text}').lower()} " for p in passages]
    scores, hits = [0.0] * len(texts), [0] * len(texts)
    for term in terms:
        counts = {index: count for index, text in enumerate(texts) if (count := text.count(term))}
        rarity = math.log(1 + (len(texts) - len(counts) + 0.5) / (len(counts) + 0.5))
        for index, count in counts.items():
            length = len(texts[index]) / _MAX_PASSAGE_CHARS
            scores[index] += rarity * count / (count + 0.6 + 0.9 * length)
            hits[index] += 1
    matches = [Match(*each) for each in zip(passages, scores, hits, strict=True) if each[2]]
    return sorted(matches, key=lambda match: -match.score)


def within(passages: Sequence[DocumentPassage], max_chars: int) -> list[DocumentPassage]:
    """Return the leading distinct passages that fit in `max_chars`, and at least one."""
    kept: dict[int, DocumentPassage] = {}
    for passage in passages:
        max_chars -= 0 if passage.number in kept else len(passage.text) + len(passage.heading) + 10
        if max_chars < 0 and kept:
            break
        kept[passage.number] = passage
    return list(kept.values())


def outline(passages: Sequence[DocumentPassage], max_count: int) -> list[DocumentPassage]:
    """Return the passages that start sections, as many levels deep as `max_count` allows."""
    starts: list[DocumentPassage] = []
    for depth in range(1, 7):
        deeper = [passage for passage in passages if 0 < passage.level <= depth]
        if len(deeper) > max_count:
            return starts if len(starts) > 2 else deeper[:: math.ceil(len(deeper) / max_count)]
        starts = deeper
    return starts


def cite(passage: DocumentPassage) -> str:
    """Return a passage's label, such as `[§7 Installation]`."""
    return f"[§{passage.number} {passage.heading}".rstrip() + "]"


def show(passages: Sequence[DocumentPassage]) -> str:
    return "\n\n".join(f"{cite(passage)}\n{passage.text}" for passage in passages)


def _sections(text: str) -> Iterator[tuple[int, str, str]]:
    """Yield the level, heading and text of each section. Text before any heading has level 0."""
    from markdown_it import MarkdownIt

    # Only headings and code blocks are parsed. Without "normalize", only "\n" ends a line.
    parser = MarkdownIt("zero").enable(["heading", "lheading", "fence", "code"])
    lines = text.split("\n")
    tokens = parser.disable(["normalize", "inline"]).parse("\n".join(lines[:_MAX_PARSED_LINES]))
    starts = [(0, 0, "")]
    for opening, title in pairwise(tokens):
        if opening.type == "heading_open" and title.map and len(starts) <= _MAX_SECTIONS:
            # Of an underlined paragraph only the last line is the title, as in reStructuredText.
            heading = headline(title.content.rpartition("\n")[2], 100)
            starts.append((title.map[1] - 1, int(opening.tag[1]), heading))
    for (start, level, heading), (end, _, _) in pairwise([*starts, (len(lines), 0, "")]):
        yield level, heading, "\n".join(lines[start:end])


def _pieces(body: str) -> Iterator[str]:
    """Split a section by length: between paragraphs if possible, or else lines, or else words."""
    start = 0
    while start < len(body):
        end = start + _MAX_PASSAGE_CHARS
        if end < len(body):
            earliest = start + _MAX_PASSAGE_CHARS // 2
            cuts = (body.rfind(gap, earliest, end) for gap in ("\n\n", "\n", " "))
            end = next((cut for cut in cuts if cut > 0), end)
        if (piece := body[start:end].strip("\n")).strip():
            yield piece
        start = end
