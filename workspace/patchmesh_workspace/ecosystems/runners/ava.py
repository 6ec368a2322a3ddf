"""ava's own reporter."""

import re

from patchmesh_workspace.ecosystems.runners.results import (
    Case,
    RunnerOutput,
    RunnerResults,
    TestStatus,
)

_TOTALS = re.compile(r"  \d++ (tests? (passed|failed|skipped)|uncaught exceptions?)")
_NOTHING = re.compile(r"  [✘✖] Couldn.t find any files to test")
_TIME = re.compile(r" \((?:[\d.]++m?s?+ ?){1,3}\)$")
_ABOUT_A_FILE = re.compile(r"\S++ exited (with|due to) |No tests found in |\w*Error( \[\w++\])?: ")
_SOURCE = re.compile(r" ++\d++:")
_BETWEEN = " \u203a "
_MARKS: dict[str, TestStatus] = {
    "  ✔ [expected fail] ": "skipped",
    "  ✔ ": "passed",
    "  ✘ [fail]: ": "failed",
    "  ✘ ": "failed",
    "  - [skip] ": "skipped",
    "  - [todo] ": "skipped",
}


def read(transcript: RunnerOutput) -> RunnerResults | None:
    if not any(map(_TOTALS.fullmatch, transcript.lines)):
        return (
            RunnerResults(found_nothing=True)
            if any(map(_NOTHING.match, transcript.lines))
            else None
        )
    cases = []
    for line in transcript.lines:
        if mark := next(filter(line.startswith, _MARKS), None):
            cases.append(Case(_TIME.sub("", line.removeprefix(mark)), _MARKS[mark]))
    _explain(cases, transcript.lines)
    stopped = any("`--fail-fast` is on" in line for line in transcript.lines)
    return RunnerResults(without_files(cases), stopped_early=stopped)


def _explain(cases: list[Case], lines: list[str]) -> None:
    """The list adds the error to a failed test's title. The details have the title alone."""
    headings = {line[2:] for line in lines if line[:2] == "  "}
    failed = {}
    for case in cases:
        if case.status == "failed":
            words = case.name.split(" ")[:60]
            starts = (" ".join(words[:end]) for end in range(len(words), 0, -1))
            case.name = next(filter(headings.__contains__, starts), case.name)
            failed[f"  {case.name}"] = case
            if " exited " in case.name:
                failed[f"  Uncaught exception in {words[0]}"] = case
    current = None
    for line in lines:
        if (current := failed.get(line, current)) and not _SOURCE.match(line):
            current.note(line)


def without_files(cases: list[Case]) -> list[Case]:
    """ava shortens a file's name by what the other files share, so a new file can change it."""
    ordered = sorted(cases, key=lambda case: case.name.rpartition(_BETWEEN)[0])
    for case in ordered:
        case.group |= case.status == "failed" and bool(_ABOUT_A_FILE.match(case.name))
        case.name = case.name.rpartition(_BETWEEN)[2]
    return ordered
