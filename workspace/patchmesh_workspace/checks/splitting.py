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
_LONG_QUOTE = re.compile(r'`|"""')
_ANNOTATIONS, _CLOSERS = ("@", "#["), ("}", ")", "]", "{")


class Block(NamedTuple):
    """One test, with its decorators or annotations."""

    title: str
    text: str


class SplitFile(NamedTuple):
    """A test file's tests, and its other lines that are not blank."""

    tests: list[Block]
    rest: list[str]


def title_in(line: str) -> str | None:
    """Return the name of the function, test or suite that starts in a line, if any."""
    match = _START.search(line[:1000])
    return match and (match["function"] or match["title"] or match["macro"])


def split_tests(content: bytes) -> SplitFile:
    lines = [line.rstrip() for line in content.decode(errors="replace").split("\n") if line.strip()]
    split, at = SplitFile([], []), 0
    while at < len(lines):
        start = at
        while (
            at < len(lines)
            and lines[at].lstrip().startswith(_ANNOTATIONS)
            and not title_in(lines[at])
        ):
            at = _end_of_block(lines, at)
        if title := at < len(lines) and _test_title(lines[start : at + 1]):
            at = _end_of_block(lines, at)
            split.tests.append(Block(title, "\n".join(lines[start:at])))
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
    return None if old.rest != new.rest or any(f"{t}(" in bodies for t in titles) else titles


def _test_title(heading: list[str]) -> str | None:
    match = _START.search(heading[-1][:1000])
    if not match or match["call"] in ("describe", "suite"):
        return None
    if name := match["function"]:
        is_test = _TEST_FUNCTION.match(name) or any(map(_TEST_ANNOTATION.search, heading))
        return name if is_test and not any("fixture" in line for line in heading[:-1]) else None
    return title_in(heading[-1]) if not heading[-1][: match.start()].strip() else None


def _end_of_block(lines: list[str], start: int) -> int:
    """Return the index after the lines that are indented below a line, or that close it."""
    depth, end = _indentation(lines[start]), start + 1
    quotes = 0  # the lines of a long string may start at any column
    while end < len(lines) and (
        (own := _indentation(lines[end])) > depth
        or quotes % 2
        or (own == depth and lines[end].lstrip().startswith(_CLOSERS))
    ):
        quotes += len(_LONG_QUOTE.findall(lines[end]))
        end += 1
    return end


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())
