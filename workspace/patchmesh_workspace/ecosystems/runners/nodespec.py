"""Parser for node:test's spec reporter, which is the default from Node 23."""

import re
from collections import defaultdict, deque

from patchmesh_workspace.ecosystems.runners.results import (
    Case,
    Outline,
    RunnerOutput,
    RunnerResults,
    TestStatus,
)

_TOTALS = re.compile(r"\u2139 tests \d++")
_MARKED = re.compile(r"( *+)([▶✔✖﹣⚠]) (.*)")
_ENDING = re.compile(r" \([\d.]++ms\)( # .*)?$|( # (?:SKIP|TODO))$")
_STATUS: dict[str, TestStatus] = {"✔": "passed", "▶": "passed", "✖": "failed"}


def read(output: RunnerOutput) -> RunnerResults | None:
    if not any(map(_TOTALS.fullmatch, output.lines)):
        return None
    outline = Outline()
    # Failures are listed again after the totals, with their errors.
    failures: dict[str, deque[Case]] = defaultdict(deque)
    in_summary = False
    preceding = latest = Case("", "failed")  # a file's load error is printed before its name
    for line in output.lines:
        if not (match := _MARKED.fullmatch(line)):
            latest.note(line)
            continue
        indent, mark, rest = len(match[1]), match[2], match[3]
        ending = _ENDING.search(rest)
        title = rest[: ending.start()] if ending else rest
        if line == "✖ failing tests:":
            in_summary = True
        elif in_summary and mark == "✖" and failures[title]:
            latest = failures[title].popleft()
        elif mark == "▶" and not ending:
            outline.open(indent, title)
        else:
            in_summary &= mark in "✖⚠"
            skipped = ending and (ending[1] or ending[2])
            status = "skipped" if skipped else _STATUS.get(mark, "skipped")
            case = outline.close(indent, title, status)
            if case and case.status == "failed":
                case.reason = preceding.reason if case.group else []
                failures[title].append(case)
            preceding = latest = Case("", "failed")
    return RunnerResults(outline.cases)
