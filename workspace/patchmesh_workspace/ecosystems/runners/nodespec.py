"""node:test's spec reporter, which is its default from Node 23."""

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


def read(transcript: RunnerOutput) -> RunnerResults | None:
    if not any(map(_TOTALS.fullmatch, transcript.lines)):
        return None
    outline = Outline()
    # Failures are listed again after the totals, with their errors.
    failures: dict[str, deque[Case]] = defaultdict(deque)
    repeating = False
    said = latest = Case("", "failed")  # why a file did not load comes before the file's name
    for line in transcript.lines:
        if not (found := _MARKED.fullmatch(line)):
            latest.note(line)
            continue
        indent, mark, rest = len(found[1]), found[2], found[3]
        ending = _ENDING.search(rest)
        title = rest[: ending.start()] if ending else rest
        if line == "✖ failing tests:":
            repeating = True
        elif repeating and mark == "✖" and failures[title]:
            latest = failures[title].popleft()
        elif mark == "▶" and not ending:
            outline.open(indent, title)
        else:
            repeating &= mark in "✖⚠"
            aside = ending and (ending[1] or ending[2])
            case = outline.close(
                indent, title, "skipped" if aside else _STATUS.get(mark, "skipped")
            )
            if case and case.status == "failed":
                case.reason = said.reason if case.group else []
                failures[title].append(case)
            said = latest = Case("", "failed")
    return RunnerResults(outline.cases)
