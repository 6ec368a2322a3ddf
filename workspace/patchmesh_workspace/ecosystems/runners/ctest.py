"""Parser for CTest, and for the cases that GoogleTest and Unity programs print under it.

It reads what CTest prints and the log that it always keeps, so it needs no option and works behind
any script. CTest's JUnit report would not do: it shows a missing program as a skipped test.
"""

import re
from collections.abc import Iterable

from patchmesh_workspace.ecosystems.runners.results import (
    Case,
    RunnerOutput,
    RunnerResults,
    TestStatus,
)

_RESULT = re.compile(r" *+\d++/\d++ Test ++#\d++: (.+?) \.++ *+(?:\*\*\*)?(\S.*?) ++[\d.]++ sec")
_STARTS = re.compile(r" ++Start ++\d++: ")
_TOTALS = re.compile(r"\d++% tests passed")
_LOGGED = re.compile(r"^\d++/\d++ Test: (.*)\nCommand: (.*)\n", re.M)
_GTEST = re.compile(r"\[ ++(RUN|OK|FAILED|SKIPPED) ++\] ([\w/]++\.[\w/]++)")
_UNITY = re.compile(r"[^:]++:\d++:(\w++):(PASS|FAIL|IGNORE)\b")
_STATUS: dict[str, TestStatus] = {
    **dict.fromkeys(("Passed", "OK", "PASS"), "passed"),
    **dict.fromkeys(("Skipped", "Not Run (Disabled)", "SKIPPED", "IGNORE"), "skipped"),
}


def read(output: RunnerOutput) -> RunnerResults | None:
    tests: list[Case] = []
    current: Case | None = None
    for line in output.lines:
        if match := _RESULT.fullmatch(line):
            tests.append(current := Case(match[1], _STATUS.get(match[2], "failed"), [match[2]]))
        elif _STARTS.match(line) or _TOTALS.match(line):
            current = None
        elif current:
            current.note(line)
    if not tests:
        return (
            RunnerResults(found_nothing=True) if "No tests were found!!!" in output.lines else None
        )
    logs = _logs(output.reports)
    results = RunnerResults(stopped_early=not any(map(_TOTALS.match, output.lines)))
    for test in tests:
        cases, unfinished = _cases(test.name, logs.get(test.name, ""))
        # A test that passed has no failed case, whatever it prints.
        cases = [case for case in cases if test.status == "failed" or case.status != "failed"]
        unexplained = test.status == "failed" and all(case.status != "failed" for case in cases)
        results.cases += [*cases, test] if unexplained or not cases else cases
        results.stopped_early |= test.status == "failed" and unfinished
    return results


def _logs(reports: Iterable[bytes]) -> dict[str, str]:
    """Return each test's output, unless CTest already runs its program once for each case."""
    logs = {}
    for report in reports:
        if report.startswith(b"Start testing:"):
            _, *parts = _LOGGED.split(report.decode(errors="replace"))
            for name, command, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
                if not re.search(r'--gtest_filter=[\w/.]++"', command):
                    logs[name] = text
    return logs


def _cases(test: str, log: str) -> tuple[list[Case], bool]:
    """Return the cases in one test's output, and whether the last of them never ended."""
    cases: dict[str, Case] = {}
    running: Case | None = None
    for line in (line[:1000] for line in log.splitlines()):
        if match := _GTEST.search(line):
            name = f"{test}::{match[2]}"
            if match[1] == "RUN":
                running = cases[name] = Case(name, "failed")
            elif running and running.name == name:
                running.status, running = _STATUS.get(match[1], "failed"), None
        elif running:
            running.note(line)
        elif match := _UNITY.match(line):
            name = f"{test}::{match[1]}"
            if name not in cases or match[2] == "FAIL":
                cases[name] = Case(name, _STATUS.get(match[2], "failed"), [line])
    return list(cases.values()), running is not None
