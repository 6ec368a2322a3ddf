"""Parser for jest, vitest and mocha: the reports that report.cjs requests, and their totals."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct

from patchmesh_workspace.ecosystems.runners.results import (
    Case,
    RunnerOutput,
    RunnerResults,
    TestStatus,
    counts,
)

_TOTALS = re.compile(
    r"Tests: ++\d.* total| ++Tests  \d.*\(\d++\)| ++Errors  \d++ errors?"
    r"|  \d++ passing \(\d++\w++\)|  \d++ failing"
)
_NO_TESTS = re.compile(r"No tests found|No test files found|Error: No test files found")
_FILES = re.compile(r"Test Suites: | ++Test Files  ")
_STATUS: dict[str, TestStatus] = {"passed": "passed", "failed": "failed"}


class _Test(Struct, rename="camel"):
    title: str
    status: str
    ancestor_titles: list[str] = []
    failure_messages: list[str] | None = None
    group: bool = False


class _File(Struct, rename="camel"):
    name: str
    assertion_results: list[_Test]
    status: str = ""
    message: str = ""


class _Report(Struct, rename="camel"):
    test_results: list[_File]
    was_interrupted: bool = False


def read(output: RunnerOutput) -> RunnerResults | None:
    reports = []
    for content in output.reports:
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            reports.append(msgspec.json.decode(content, type=_Report))
    totals = [counts(line) for line in output.lines if _TOTALS.fullmatch(line)]
    no_tests = any(map(_NO_TESTS.match, output.lines))
    if not (reports or totals or no_tests):
        return None
    files = sorted((f for report in reports for f in report.test_results), key=lambda f: f.name)
    results = RunnerResults([case for file in files for case in _cases(file, output.root)])
    results.found_nothing = no_tests
    results.stopped_early = any(report.was_interrupted for report in reports)
    total = sum(totals, Counter[str]())
    results.with_totals(total["passed"] + total["passing"], total["failed"] + total["failing"])
    # Errors outside any test, and files that did not load, are not in the totals of tests.
    results.unnamed_failed += total["error"] + total["errors"]
    if not reports and not results.unnamed_failed:
        summaries = filter(_FILES.match, output.lines)
        results.unnamed_failed = sum(counts(line)["failed"] for line in summaries)
    return results


def _cases(file: _File, root: str) -> Iterator[Case]:
    """Yield a file's tests, or the file itself if it failed without a failing test."""
    path = file.name.removeprefix(f"{root}/")
    for test in file.assertion_results:
        name = "::".join(filter(None, (path, *test.ancestor_titles, test.title))) or "(root)"
        status = _STATUS.get(test.status, "skipped")
        yield Case(name, status, test.failure_messages or [], test.group)
    if file.status == "failed" and all(test.status != "failed" for test in file.assertion_results):
        yield Case(path, "failed", [file.message], group=True)
