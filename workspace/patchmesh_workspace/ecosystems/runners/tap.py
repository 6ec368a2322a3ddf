"""The Test Anything Protocol, as node:test, tap, tape and ava print it."""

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


def read(transcript: RunnerOutput) -> RunnerResults | None:
    if not (lines := _documents(transcript.lines)):
        return None
    outline, bailed = Outline(), False
    said = Case("", "failed")  # node prints why a file did not load before it names the file
    heading = ""
    case: Case | None = None
    details: int | None = None  # the indent of the YAML block that is being read
    for line in lines:
        text = line.lstrip()
        indent = len(line) - len(text)
        if details is not None and (indent >= details or not text):
            if (indent, text) == (details, "..."):
                details = None
            elif case and (indent, text) == (details, "type: 'suite'") and case.status == "passed":
                case.status = "skipped"  # it is empty
            elif case:
                case.note(text)
            continue
        details = indent if text == "---" and indent else None
        if text.startswith("# Subtest: "):
            outline.open(indent, text.removeprefix("# Subtest: "))
        elif text.startswith("# "):
            heading = text[2:]
            said.note(heading)
        elif found := _RESULT.match(text):
            title, status = _result(text[found.end() :], failed=bool(found[1]))
            # tape numbers bare assertions, under a comment that names their test.
            title = f"{heading}::{title}" if heading and not found[2] else title
            if (case := outline.close(indent, title or "unnamed", status)) and case.group:
                case.reason = said.reason
            said = Case("", "failed")
        bailed |= text.startswith("Bail out!")
    cases = outline.cases
    for case in cases:
        case.name = case.name.replace("\\#", "#")
    return RunnerResults(ava.without_files(cases), stopped_early=bailed)


def _documents(lines: list[str]) -> list[str]:
    """Leave out what other programs printed. A plan comes either first or last."""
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
    directive = _DIRECTIVE.search(rest)
    title = rest[: directive.start()] if directive else rest
    if directive and directive[1] != "time=":
        return title, "skipped"
    return title, "failed" if failed else "passed"
