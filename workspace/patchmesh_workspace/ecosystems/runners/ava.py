"""Parser for ava's default reporter."""

import re

from patchmesh_workspace.ecosystems.runners.results import (
    Case,
    RunnerOutput,
    RunnerResults,
    TestStatus,
)

_TOTALS = re.compile(r"  \d++ (tests? (passed|failed|skipped)|uncaught exceptions?)")
_NO_TESTS = re.compile(r"  [✘✖] Couldn.t find any files to test")
_TIME = re.compile(r" \((?:[\d.]++m?s?+ ?){1,3}\)$")
_ABOUT_A_FILE = re.compile(r"\S++ exited (with|due to) |No tests found in |\w*Error( \[\w++\])?: ")
_SOURCE = re.compile(r" ++\d++:")
_NAME_SEPARATOR = " \u203a "
_MARKS: dict[str, TestStatus] = {
    "  ✔ [expected fail] ": "skipped",
    "  ✔ ": "passed",
    "  ✘ [fail]: ": "failed",
    "  ✘ ": "failed",
    "  - [skip] ": "skipped",
    "  - [todo] ": "skipped",
}


def read(output: RunnerOutput) -> RunnerResults | None:
    if not any(map(_TOTALS.fullmatch, output.lines)):
        no_tests = any(map(_NO_TESTS.match, output.lines))
        return RunnerResults(found_nothing=True) if no_tests else None
    cases = []
    for line in output.lines:
        if mark := next(filter(line.startswith, _MARKS), None):
            cases.append(Case(_TIME.sub("", line.removeprefix(mark)), _MARKS[mark]))
    _add_reasons(cases, output.lines)
    stopped = any("`--fail-fast` is on" in line for line in output.lines)
    return RunnerResults(drop_file_names(cases), stopped_early=stopped)


def _add_reasons(cases: list[Case], lines: list[str]) -> None:
    """Give each failed case its plain title and the lines that explain the failure.

    In the list of results, ava appends the error message to a failed test's title. The details
    further down are headed by the title alone, which shows where the title ends.
    """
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


def drop_file_names(cases: list[Case]) -> list[Case]:
    """Return the cases ordered by file, with the file removed from each name.

    ava shortens a file's name by the prefix that all files share, so adding a file could rename
    every test.
    """
    ordered = sorted(cases, key=lambda case: case.name.rpartition(_NAME_SEPARATOR)[0])
    for case in ordered:
        case.group |= case.status == "failed" and bool(_ABOUT_A_FILE.match(case.name))
        case.name = case.name.rpartition(_NAME_SEPARATOR)[2]
    return ordered
