"""go test, whose verbose output names a package after its tests."""

import re

from patchmesh_workspace.checks.results import TestStatus
from patchmesh_workspace.checks.runners.reading import Case, RunnerOutput, RunnerResults

_PACKAGE = re.compile(r"(ok  |FAIL|\?   )\t(\S++)(?:\t| \[)|()\t(\S++)\t\tcoverage: ")
# Not anchored, because a test's own output may end without a newline.
_RESULT = re.compile(r"--- (PASS|FAIL|SKIP): (\S++) \([\d.]++s\)$")
_TURN = re.compile(r"=== (?:RUN|CONT|NAME) ++(\S++)")
_NOTHING = ("no packages to test", 'go: warning: "./..." matched no packages')
_STATUS: dict[str, TestStatus] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}


def read(transcript: RunnerOutput) -> RunnerResults | None:
    reading = RunnerResults(found_nothing=any(line in _NOTHING for line in transcript.lines))
    seen = reading.found_nothing
    tests: dict[str, Case] = {}
    unfinished: set[str] = set()
    build = current = Case("", "failed")
    for line in transcript.lines:
        if found := _PACKAGE.match(line):
            failed, package = found[1] == "FAIL", found[2] or found[4]
            # A package that passed has no failed test, whatever its tests print.
            cases = [case for case in tests.values() if failed or case.status != "failed"]
            reading.stopped_early |= failed and bool(unfinished)
            for case in cases:
                case.name = "::".join([package, *case.name.split("/")])
            if failed and all(case.status != "failed" for case in cases):
                cases.append(Case(package, "failed", list(build.reason), group=True))
            elif found[1] == "ok  " and not cases and "[no tests to run]" not in line:
                cases.append(Case(package, "passed", group=True))
            reading.cases += cases
            tests, unfinished, current, seen = {}, set(), build, True
        elif found := _RESULT.search(line):
            fresh = found[2] in unfinished or found[2] not in tests
            current = tests.setdefault(found[2], Case(found[2], "failed"))
            if fresh or current.status != "failed":
                current.status = _STATUS[found[1]]
            unfinished.discard(found[2])
        elif found := _TURN.match(line):
            # With -count, a later pass must not replace a failure.
            if found[1] not in tests:
                unfinished.add(found[1])
            current = tests.setdefault(found[1], Case(found[1], "failed"))
        else:
            current.note(line)
            reading.stopped_early |= line.startswith("panic: ")
    _share_reasons(reading.cases)
    return reading if seen else None


def _share_reasons(cases: list[Case]) -> None:
    """A test fails when one of its subtests does, and says nothing itself."""
    by_name = {case.name: case for case in cases}
    for case in reversed(cases):
        parent = by_name.get(case.name.rpartition("::")[0])
        if parent and case.status == "failed" and not parent.reason:
            parent.reason = case.reason
