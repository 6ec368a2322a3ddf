"""Parser for the Test Anything Protocol (TAP), as node:test, tap, tape and ava print it."""

import re

from patchmesh_workspace.ecosystems.runners import ava
from patchmesh_workspace.ecosystems.runners.results import (
    Case,
    Outline,
    RunnerOutput,
    RunnerResults,
    TestStatus,
)

_VERSION = re.compile(r"TAP version \d++")
_PLAN = re.compile(r"1\.\.\d++( #.*)?")
_RESULT = re.compile(r"(not )?ok \d++( -)?(?: |$)")
_DIRECTIVE = re.compile(r"(?:^| )# (skip|todo|time=)", re.I)


def read(output: RunnerOutput) -> RunnerResults | None:
    if not (lines := _tap_lines(output.lines)):
        return None
    outline, bailed = Outline(), False
    comments = Case("", "failed")  # node prints a file's load error before the file's name
    heading = ""
    case: Case | None = None
    block: int | None = None  # the indent of the YAML block that is being read
    for line in lines:
        text = line.lstrip()
        indent = len(line) - len(text)
        if block is not None and (indent >= block or not text):
            if (indent, text) == (block, "..."):
                block = None
            elif case and (indent, text) == (block, "type: 'suite'") and case.status == "passed":
                case.status = "skipped"  # a suite without tests
            elif case:
                case.note(text)
            continue
        block = indent if text == "---" and indent else None
        if text.startswith("# Subtest: "):
            outline.open(indent, text.removeprefix("# Subtest: "))
        elif text.startswith("# "):
            heading = text[2:]
            comments.note(heading)
        elif match := _RESULT.match(text):
            title, status = _result(text[match.end() :], failed=bool(match[1]))
            # tape numbers bare assertions, under a comment that names their test.
            title = f"{heading}::{title}" if heading and not match[2] else title
            if (case := outline.close(indent, title or "unnamed", status)) and case.group:
                case.reason = comments.reason
            comments = Case("", "failed")
        bailed |= text.startswith("Bail out!")
    cases = outline.cases
    for case in cases:
        case.name = case.name.replace("\\#", "#")
    return RunnerResults(ava.drop_file_names(cases), stopped_early=bailed)


def _tap_lines(lines: list[str]) -> list[str]:
    """Return the lines that belong to TAP documents, without what other programs printed.

    A document starts at its version line. Its plan (`1..N`) comes either first or last, so a plan
    ends the document only if it follows a result.
    """
    if not any(map(_VERSION.fullmatch, lines)):
        return lines if any(map(_PLAN.fullmatch, lines)) and any(map(_RESULT.match, lines)) else []
    kept = []
    inside = has_results = False
    for line in lines:
        if _VERSION.fullmatch(line):
            inside, has_results = True, False
        elif has_results and _PLAN.fullmatch(line):
            inside = False
        if inside:
            kept.append(line)
            has_results |= bool(_RESULT.match(line))
    return kept


def _result(rest: str, failed: bool) -> tuple[str, TestStatus]:
    """Return the title and status from the text after `ok N`. SKIP and TODO count as skipped."""
    directive = _DIRECTIVE.search(rest)
    title = rest[: directive.start()] if directive else rest
    if directive and directive[1] != "time=":
        return title, "skipped"
    return title, "failed" if failed else "passed"
