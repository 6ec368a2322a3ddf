"""Parser for unittest and Django's runner. Without `-v`, they name failures and count the rest."""

import re

from patchmesh_workspace.ecosystems.runners.results import (
    STRICT_XFAIL,
    Case,
    RunnerOutput,
    RunnerResults,
)

_TEST = r"([\w.]++) \(([\w.]*+)\)"
# Django's own messages, which are buffered, may leave a line unfinished before the first test.
_STARTED = re.compile(rf"(?:^|\.\.\.){_TEST}(?: \.\.\.|$)")
_FAILED = re.compile(rf"(?:FAIL|ERROR|UNEXPECTED SUCCESS): {_TEST}")
_SKIPPED_OR_XFAIL = re.compile(r"(?:^|\.\.\. )(?:skipped ['\"]|expected failure$)")
_RAN = re.compile(r"Ran (\d{1,9}) tests? in [\d.]++s")
_VERDICT = re.compile(r"(OK|FAILED|NO TESTS RAN)( \(.*)?")
_SKIPPED_TOTALS = re.compile(r"(?:skipped|expected failures)=(\d{1,9})")
_FIXTURES = ("setUpClass", "tearDownClass", "setUpModule", "tearDownModule")


def read(output: RunnerOutput) -> RunnerResults | None:
    """Parse the output of one or more runs, or return None if it is not unittest's.

    A test counts as passed from its line, such as `test_add (cart.Cart.test_add) ... ok`, until a
    later section, such as `FAIL: test_add (cart.Cart.test_add)`, says otherwise. A run ends with
    `Ran 3 tests in 0.1s` and a verdict, such as `FAILED (failures=1, skipped=1)`.
    """
    results, recognized = RunnerResults(), False
    cases: dict[str, Case] = {}
    running_case = failing_case = None
    ran: int | None = None
    is_strict = STRICT_XFAIL.encode() in output.reports
    for line in output.lines:
        if match := _FAILED.match(line):
            failing_case, running_case = _case(cases, match[1], match[2]), None
            failing_case.status = "failed"
        elif match := _RAN.fullmatch(line):
            ran, failing_case, running_case = int(match[1]), None, None
        elif ran is not None and (match := _VERDICT.fullmatch(line)):
            _add_run(results, list(cases.values()), ran, match[0])
            cases, ran, recognized = {}, None, True
        elif failing_case:
            failing_case.note(line)
        else:
            if (match := _STARTED.search(line)) and ("." in match[2] or match[1] in _FIXTURES):
                running_case = _case(cases, match[1], match[2])
            # An indented line is about one subtest.
            if running_case and line[:1] != " " and _SKIPPED_OR_XFAIL.search(line):
                is_failure = is_strict and line.endswith("expected failure")
                running_case.status = "failed" if is_failure else "skipped"
    return results if recognized else None


def _add_run(results: RunnerResults, cases: list[Case], ran: int, verdict: str) -> None:
    """Add one finished run, given the count and the verdict that it printed."""
    results.cases += cases
    results.found_nothing |= verdict == "NO TESTS RAN"
    failed = [case for case in cases if case.status == "failed"]
    results.unnamed_failed += verdict.startswith("FAILED") and not failed
    # Count the named tests that "Ran N" includes. A module that fails to load, whose name ends in
    # .py, is one of them, but a class's setup is not.
    named = sum(c.status != "skipped" and (c.name.endswith(".py") or not c.group) for c in cases)
    skipped = sum(map(int, _SKIPPED_TOTALS.findall(verdict)))
    results.unnamed_passed += max(0, ran - named - skipped)


def _case(cases: dict[str, Case], method: str, location: str) -> Case:
    """Return the case for unittest's `method (location)`, named `module.py::Class::method`."""
    parts: list[str]
    if location.startswith("unittest.loader."):
        module, parts = method, []
    elif method.endswith("Module") and method in _FIXTURES:
        module, parts = location, []
    else:
        # Python 3.11 began to repeat the method's name.
        module, _, suite = location.removesuffix(f".{method}").rpartition(".")
        parts = [suite] if method in _FIXTURES else [suite, method]
    file = [f"{module.replace('.', '/')}.py"] if module not in ("", "__main__") else []
    name = "::".join(filter(None, file + parts)) or method
    return cases.setdefault(name, Case(name, "passed", group=len(parts) < 2))
