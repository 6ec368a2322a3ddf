"""Chooses the lessons that are relevant to a task, by the keywords and files that they share."""

import math
import re
from collections.abc import Iterable

from patchmesh_domain.memory import Lesson
from patchmesh_domain.task.results import Specification

MAX_RECALLED = 3
_THRESHOLD = 0.15
_MAX_WORDS = 40
_MAX_TEXT = 10_000  # characters of each part of a topic
_WORD = re.compile(r"[^\W\d_]{3,30}")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_COMMON = """
    about add after all also and any are before bug but can change code does each file fix for from
    function get has have into its keep make more must need new not now one only other pass please
    remove return set should still support test than that the their them then there they this
    update use was when where which will with without work would you
"""


def topic(text: str, replies: Iterable[str], specification: Specification | None) -> str:
    """Return the text that describes a task, for matching it with lessons."""
    parts = [text, *replies]
    if found := specification:
        # The search terms go first, where a long request cannot crowd them out.
        parts = [" ".join(found.search_terms), *parts, *found.requirements, *found.criteria]
    return "\n".join(part[:_MAX_TEXT] for part in parts)[: 5 * _MAX_TEXT]


def keywords(text: str) -> tuple[str, ...]:
    """Return the stems of the text's first distinct words, without the most common ones."""
    common = set(map(_stem, _COMMON.split()))
    stems = dict.fromkeys(map(_stem, _WORD.findall(_HUMP.sub(" ", text).lower())))
    return tuple(stem for stem in stems if stem not in common)[:_MAX_WORDS]


def relevant(lessons: Iterable[Lesson], text: str) -> list[Lesson]:
    """Return the most relevant lessons, best first. Ties keep their order."""
    words = set(keywords(text))
    names = {name.rstrip(".").removeprefix("./") for name in re.findall(r"[\w./-]+", text)}

    def score(lesson: Lesson) -> float:
        shared = len(words.intersection(lesson.words))
        likeness = shared and shared / math.sqrt(len(words) * len(lesson.words))
        return likeness + _THRESHOLD * sum(_is_named(path, names) for path in lesson.files)

    found = [lesson for lesson in lessons if score(lesson) >= _THRESHOLD]
    return sorted(found, key=score, reverse=True)[:MAX_RECALLED]


def _is_named(path: str, names: set[str]) -> bool:
    name = path.rpartition("/")[2]
    return path in names or ("." in name and name in names)


def _stem(word: str) -> str:
    return re.sub(r"(?<=...)(ing|ed|es|e|(?<!s)s)$", "", word)
