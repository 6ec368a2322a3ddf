"""Comparing runs of a check, test by test."""

import re
from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from patchmesh_domain.task.evidence import CheckReport, enclosing
from patchmesh_domain.task.project import Check
from patchmesh_workspace.checks.results import CheckRun
from patchmesh_workspace.ecosystems.catalog import output_pattern

_VOLATILE = re.compile(r"0x[0-9a-f]++|\d{4,}+")


def compare(check: Check, base: CheckRun, now: CheckRun) -> CheckReport:
    failed_before, failed = base.having("failed"), now.having("failed")
    # A file that would not import stands for all the tests in it.
    unreached = failed_before.intersection(base.groups)
    revealed = {test for test in failed - failed_before if _within(test, unreached)}
    still_failing = (failed & failed_before) | revealed
    broken = failed - still_failing
    missing, fewer = _missing(base, now), _fewer(base, now)
    fixed = {t for t in now.having("passed") if t in failed_before or _within(t, unreached)}
    if now.unnamed_passed and not fewer:
        fixed |= failed_before - _with_enclosing(now.tests or ())
    elif not fewer:
        fixed |= unreached - _with_enclosing(now.tests or ()) - missing
    lost = bool(fewer or missing & base.having("passed"))
    # A run that broke may not have got to the rest.
    complete = not (broken or now.unexplained)
    missing_dependency = still_failing.intersection(
        base.missing_dependency + now.missing_dependency
    )
    missing_dependency |= {check.command}.intersection(
        base.missing_dependency, now.missing_dependency
    )
    return CheckReport(
        check,
        now.exit_code,
        base.exit_code,
        now.seconds,
        output=now.output if now.unexplained or failed else "",
        tests_run=None if now.tests is None else now.ran,
        broken=_listed(broken),
        missing=_listed(missing) if complete else (),
        fewer=fewer if complete else 0,
        still_failing=_listed(still_failing),
        missing_dependency=_listed(missing_dependency),
        fixed=() if now.unexplained else _listed(fixed),
        unexplained=now.unexplained,
        worse=now.unexplained and (lost or 0 < base.unnamed_failed < now.unnamed_failed),
        inconclusive=bool(revealed) or now.stopped_early,
        excused=now.excused,
    )


def steady(base: CheckRun, again: CheckRun) -> CheckRun:
    """A test that failed only once on the base is neither an old failure nor one to be fixed."""
    recovered = base.having("failed") & again.having("passed")
    if base.tests is None or not recovered:
        return base
    tests = base.tests | dict.fromkeys(recovered, "passed")
    return replace(base, tests=tests, exit_code=base.exit_code * ("failed" in tests.values()))


def with_second_run(report: CheckReport, base: CheckRun, again: CheckRun) -> CheckReport:
    """A failure that does not happen twice is flaky. It hides no other."""
    if not report.regressed:
        return report
    second = compare(report.check, base, again)
    if not report.broken:
        return report if second.regressed else replace(second, flaky=(report.check.command,))
    if second.unexplained:
        return report
    broken = set(report.broken)
    recovered = broken - again.having("failed", "skipped")
    if not again.unnamed_passed and second.regressed:
        recovered &= _with_enclosing(again.having("passed"))
    if recovered != broken:
        return replace(report, broken=_listed(broken - recovered), flaky=_listed(recovered))
    # What failed only the second time had passed the first, if the first got that far.
    if report.tests_run == second.tests_run and not report.inconclusive:
        second, recovered = replace(second, broken=()), recovered.union(second.broken)
    return replace(second, flaky=_listed(recovered))


def alterations(report: CheckReport, guarded: CheckRun) -> set[str]:
    """What is green only because tests changed. `guarded` ran the base's tests on the new code."""
    altered = guarded.having("failed") - {*report.still_failing, *report.missing, *report.flaky}
    # The base's tests cannot be expected to cover new code.
    low_coverage = output_pattern(lambda e: e.low_coverage).search(guarded.output)
    uncovered = guarded.ran and not guarded.unnamed_failed and low_coverage
    if guarded.unexplained and not (report.unexplained or uncovered):
        altered.add(report.check.command)
    return altered


def new_tests(base: CheckRun, now: CheckRun) -> set[str]:
    if base.unnamed_passed:
        return set()
    had, has = Counter(map(_function, base.tests or ())), Counter(map(_function, now.tests or ()))
    unreached = set(base.groups)
    return {
        test
        for test in now.having("passed").difference(base.tests or ())
        if has[_function(test)] > had[_function(test)] and not _within(test, unreached)
    }


def with_new_tests_on_base(report: CheckReport, new: set[str], on_base: CheckRun) -> CheckReport:
    failed = on_base.having("failed")
    unreached = failed.intersection(on_base.groups)
    lately = unreached.difference(report.still_failing)
    failing = {
        test
        for test in new - on_base.having("passed", "skipped")
        if on_base.unexplained
        or test in failed
        or _within(test, unreached)
        or (lately and not _has_file(test))
    }
    passing = new & on_base.having("passed")
    return replace(
        report, new_failing_on_base=_listed(failing), new_passing_on_base=_listed(passing)
    )


def _missing(base: CheckRun, now: CheckRun) -> set[str]:
    before, after = base.having("passed", "failed"), now.having("passed", "failed")
    gone = before - _with_enclosing(after)
    skipped = gone & now.having("skipped")
    if now.unnamed_passed or now.unnamed_failed:
        return skipped  # the rest are counted
    if not all(map(_has_file, after - before)):
        gone -= set(base.groups)  # these may be the tests that a file was standing for
    # Names can hold an address or a time, so tests that differ only so are counted, not matched.
    had, has = Counter(map(_function, before)), Counter(map(_function, after))
    return skipped | {test for test in gone if has[_function(test)] < had[_function(test)]}


def _fewer(base: CheckRun, now: CheckRun) -> int:
    """How many tests are gone, where a run gave only totals."""
    if not any(run.unnamed_passed or run.unnamed_failed for run in (base, now)):
        return 0
    had, has = (run.ran - len(run.having("failed") & set(run.groups)) for run in (base, now))
    return max(0, had - has)


def _within(test: str, groups: set[str]) -> bool:
    return bool(groups) and not groups.isdisjoint(enclosing(test))


def _with_enclosing(tests: Iterable[str]) -> set[str]:
    return {name for test in tests for name in (test, *enclosing(test))}


def _has_file(test: str) -> bool:
    first, separator, _ = test.partition("::")
    return bool(separator) and ("." in first or "/" in first) and " " not in first


def _function(test: str) -> str:
    plain = test.partition("[")[0] if test.endswith("]") else test
    return _VOLATILE.sub("0", plain)


def _listed(tests: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(tests))
