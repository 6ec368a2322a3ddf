"""Splitting a test file into its tests and the rest, by indentation, in any language.

Whatever is not clearly part of one test counts as the rest, which every test may depend on.
"""

import re
from collections import Counter
from typing import NamedTuple

# The line that starts a function, a call with a title, or a C++ framework's test.
_START = re.compile(
    r"""\b(?:def|fn|func|void|fun)\s++(?P<function>\w++)
    | \b(?P<call>it|test|specify|describe|suite|TEST_CASE)(?:\.\w++)?\s*+\(?\s*+
      (?P<quote>["'`])(?P<title>.*?)(?P=quote)
    | \bTEST\w*+\s*+\(\s*+\w++\s*+,\s*+(?P<macro>\w++)""",
    re.VERBOSE,
)
_TEST_FUNCTION = re.compile(r"(?!TestMain$)[Tt]est")
_TEST_ANNOTATION = re.compile(r"@\w*Test\b|#\[(\w+::)?test\b")
_GO_IMPORT = re.compile(r'\t(?:[a-z]\w* )?"[^"]+"')  # not `_`, which is imported for its effects
_LONG_QUOTE = re.compile(r'`|"""')
_ANNOTATIONS, _CLOSERS = ("@", "#["), ("}", ")", "]", "{")


class Block(NamedTuple):
    """One test, with its decorators or annotations."""

    title: str
    text: str


class SplitFile(NamedTuple):
    """A test file's tests, and its other lines apart from blank ones next to a test."""

    tests: list[Block]
    rest: list[str]


class _Unclear(Exception):
    """What looks like a long string runs into the next test, or to the end of the file."""


def title_in(line: str) -> str | None:
    """Return the name of the function, test or suite that starts in a line, if any."""
    match = _START.search(line[:1000])
    return match and (match["function"] or match["title"] or match["macro"])


def split_tests(content: bytes) -> SplitFile:
    """Split a file. If a quote leaves it unclear where a test ends, all of it is the rest."""
    lines = content.decode(errors="replace").split("\n")
    try:
        return _split(lines)
    except _Unclear:
        return SplitFile([], lines)


def _split(lines: list[str]) -> SplitFile:
    split, at = SplitFile([], []), 0
    while at < len(lines):
        start = at
        while at < len(lines) and _is_annotation(lines[at]):
            at = _end_of_block(lines, at)
        if title := at < len(lines) and _test_title(lines[start : at + 1]):
            at = _end_of_block(lines, at)
            split.tests.append(Block(title, "\n".join(lines[start:at]).rstrip()))
            while split.rest and not split.rest[-1].strip():
                split.rest.pop()
        else:
            at += 1
            split.rest.extend(lines[start:at])
    return split


def edited_or_shadowed(old: SplitFile, new: SplitFile) -> set[str] | None:
    """Return the titles of the old tests that may behave differently, or None if any may."""
    before, after = Counter(old.tests), Counter(new.tests)
    titles = {block.title for block in (before - after) + (after - before)}
    titles &= {block.title for block in old.tests}
    # One test may call another.
    bodies = "\n".join(b.text.replace(b.title, "", 1) for b in old.tests) + "\n".join(old.rest)
    is_called = any(f"{title}(" in bodies for title in titles)
    return titles if _same_apart_from_new_go_imports(old.rest, new.rest) and not is_called else None


def _same_apart_from_new_go_imports(old: list[str], new: list[str]) -> bool:
    """Go rejects an import that would change the meaning of a name, so a new one alters no test."""
    if "import (" not in new or ")" not in new[(start := new.index("import (")) :]:
        return old == new
    end = new.index(")", start)
    kept = [line for line in new[start:end] if line in old or not _GO_IMPORT.fullmatch(line)]
    old_end = len(old) - len(new[end:])
    return old[old_end:] == new[end:] and (
        list(filter(None, old[:old_end])) == list(filter(None, new[:start] + kept))
    )


def _test_title(heading: list[str]) -> str | None:
    match = _START.search(heading[-1][:1000])
    if not match or match["call"] in ("describe", "suite"):
        return None
    if name := match["function"]:
        is_test = _TEST_FUNCTION.match(name) or any(map(_TEST_ANNOTATION.search, heading))
        return name if is_test and not any("fixture" in line for line in heading[:-1]) else None
    return title_in(heading[-1]) if not heading[-1][: match.start()].strip() else None


def _is_annotation(line: str) -> bool:
    return line.lstrip().startswith(_ANNOTATIONS) and not title_in(line)


def _end_of_block(lines: list[str], start: int) -> int:
    """Return the index after the lines that are indented below a line, or that close it."""
    depth = _indentation(lines[start])
    quotes = len(_LONG_QUOTE.findall(lines[start]))  # a long string's lines start at any column
    for end in range(start + 1, len(lines)):
        line, own = lines[end], _indentation(lines[end])
        closes = own == depth and line.lstrip().startswith(_CLOSERS)
        if line.strip() and own <= depth and not closes:
            if quotes % 2 == 0:
                return end
            if title_in(line):
                raise _Unclear
        quotes += len(_LONG_QUOTE.findall(line))
    if quotes % 2:
        raise _Unclear
    return len(lines)


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())
