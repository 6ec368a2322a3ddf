"""Has a model write the queries for paper services, and filters out any that could leak code."""

import re
from collections.abc import Iterable

from msgspec import Struct

from patchmesh_agents.knowledge.model_questions import ModelQuestions
from patchmesh_domain.task.steps import Section

_MAX_QUERIES = 2
_PROMPT = f"""\
You decide whether research papers could help with a programming task, and how to search for them.

Most tasks need none: then give no queries. If the task depends on an algorithm, a method or a \
finding, give at most {_MAX_QUERIES}, each of two to five lower-case words.

The queries go to a public service. Use the field's general terms: never code, a name from the \
code, or the name of the project or of a person."""
_WORD = r"(?:[^\W\d_]{1,24}\d{0,4}|\d{1,4}[^\W\d_]?)"
_QUERY = re.compile(rf"{_WORD}(?:[ -]{_WORD}){{0,7}}")
_CAMEL_CASE = re.compile(r"[a-z\d][A-Z]")
_CODE = re.compile(r"(?s)```.*?(?:```|\Z)|`[^`\n]*`|(?<![^\n])(?: {4}|\t)[^\n]*")
_IDENTIFIER = re.compile(r"_|[a-z][A-Z]")


class Queries(Struct, frozen=True):
    """The model's answer."""

    queries: tuple[str, ...]


async def write_queries(questions: ModelQuestions, topic: str) -> tuple[list[str], int]:
    """Return the queries that may be sent, and the number that were withheld."""
    task = Section("Task", topic[: questions.max_document_chars])
    written = await questions.ask(_PROMPT, [task], Queries, lambda answer: answer.queries[:20])
    allowed = only_words(written, topic)
    return list(dict.fromkeys(allowed))[:_MAX_QUERIES], len(written) - len(allowed)


def only_words(queries: Iterable[str], topic: str) -> list[str]:
    """Return the queries that are plain words, and neither name nor quote code from the task."""
    code = "\n".join(_CODE.findall(topic))
    code_words = f" {_spaced(code)} "
    names = {w.replace("_", "").lower() for w in re.findall(r"\w+", code) if _IDENTIFIER.search(w)}

    def is_plain(query: str) -> bool:
        words = _spaced(query).split()
        quotes_code = len(words) > 2 and f" {' '.join(words)} " in code_words
        well_formed = _QUERY.fullmatch(query) and not _CAMEL_CASE.search(query)
        return bool(well_formed) and not quotes_code and names.isdisjoint(words)

    return [query.lower() for query in map(str.strip, queries) if is_plain(query)]


def _spaced(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.lower()))
