"""unittest and Django's runner. Without `-v`, they name failures and count the rest."""

import re

from patchmesh_workspace.ecosystems.runners.results import (
    Case,
    RunnerOutput,
    RunnerResults,
)

_TEST = r"([\w.]++) \(([\w.]*+)\)"
# Django's own messages, which are buffered, may leave a line unfinished before the first test.
_STARTED = re.compile(rf"(?:^|\.\.\.){_TEST}(?: \.\.\.|$)")
_FAILED = re.compile(rf"(?:FAIL|ERROR|UNEXPECTED SUCCESS): {_TEST}")
_NOT_RUN = re.compile(r"(?:^|\.\.\. )(?:skipped ['\"]|expected failure$)")
_RAN = re.compile(r"Ran (\d{1,9}) tests? in [\d.]++s")
_VERDICT = re.compile(r"(OK|FAILED|NO TESTS RAN)( \(.*)?")
_UNCOUNTED = re.compile(r"(?:skipped|expected failures)=(\d{1,9})")
_FIXTURES = ("setUpClass", "tearDownClass", "setUpModule", "tearDownModule")


def read(transcript: RunnerOutput) -> RunnerResults | None:
    reading, seen = RunnerResults(), False
    cases: dict[str, Case] = {}
    running = failing = None
    ran: int | None = None
    for line in transcript.lines:
        if found := _FAILED.match(line):
            failing, running = _case(cases, found[1], found[2]), None
            failing.status = "failed"
        elif found := _RAN.fullmatch(line):
            ran, failing, running = int(found[1]), None, None
        elif ran is not None and (found := _VERDICT.fullmatch(line)):
            _add_run(reading, list(cases.values()), ran, found[0])
            cases, ran, seen = {}, None, True
        elif failing:
            failing.note(line)
        else:
            if (found := _STARTED.search(line)) and ("." in found[2] or found[1] in _FIXTURES):
                running = _case(cases, found[1], found[2])
            # An indented line is about one subtest.
            if running and line[:1] != " " and _NOT_RUN.search(line):
                running.status = "skipped"
    return reading if seen else None


def _add_run(reading: RunnerResults, cases: list[Case], ran: int, verdict: str) -> None:
    reading.cases += cases
    reading.found_nothing |= verdict == "NO TESTS RAN"
    failed = [case for case in cases if case.status == "failed"]
    reading.unnamed_failed += verdict.startswith("FAILED") and not failed
    # A module that fails to load counts as a test, and a class's set-up does not.
    named = sum(c.status != "skipped" and (c.name.endswith(".py") or not c.group) for c in cases)
    uncounted = sum(map(int, _UNCOUNTED.findall(verdict)))
    reading.unnamed_passed += max(0, ran - named - uncounted)


def _case(cases: dict[str, Case], method: str, where: str) -> Case:
    inside: list[str]
    if where.startswith("unittest.loader."):
        module, inside = method, []
    elif method.endswith("Module") and method in _FIXTURES:
        module, inside = where, []
    else:
        # Python 3.11 began to repeat the method's name.
        module, _, suite = where.removesuffix(f".{method}").rpartition(".")
        inside = [suite] if method in _FIXTURES else [suite, method]
    file = [f"{module.replace('.', '/')}.py"] if module not in ("", "__main__") else []
    name = "::".join(filter(None, file + inside)) or method
    return cases.setdefault(name, Case(name, "passed", group=len(inside) < 2))
