"""The evidence of no regression: the whole suite against the base, and confirming its failures."""

import asyncio
from collections.abc import Sequence
from functools import partial, reduce

from msgspec.structs import replace

from patchmesh_agents.executor.evidence.runner import Runs, all_failures, select
from patchmesh_agents.executor.evidence.subject import Subject
from patchmesh_domain.task.evidence import CheckReport
from patchmesh_domain.task.project import Check
from patchmesh_workspace.checks import comparison

Reports = dict[Check, CheckReport]

_AGAIN = "again, in case a test is flaky"


async def compare_with_bases(subjects: Sequence[Subject], now: Runs) -> tuple[list[Reports], Runs]:
    """Return the reports against each subject's base, and the runs that they rest on.

    A new failure of a test counts only if it happens twice.
    """
    reports = [await _compare(subject, now) for subject in subjects]
    runner, commit = subjects[0].runner, subjects[0].change.commit
    regressed = [r for each in reports for c, r in each.items() if r.regressed and c.kind == "test"]
    if not regressed:
        return reports, now
    run = partial(runner.run, commit, _AGAIN, runner.tests, urgent=True)
    broken = {test for report in regressed for test in report.broken}
    again = await run(select(broken))
    if any(each.narrowed for each in again.values()):
        if twice := broken & all_failures(again):
            return [
                {c: _only(report, twice) for c, report in each.items()} for each in reports
            ], now
        # A test that passes alone may have been broken by what an earlier test left behind.
        again = await run()
    for subject, each in zip(subjects, reports, strict=True):
        for check, second in again.items():
            base = subject.base_runs[check]
            each[check] = await asyncio.to_thread(
                comparison.with_second_run, each[check], base, second
            )
    return reports, now | {check: again[check] for check in again if reports[0][check].flaky}


async def confirm_early(subject: Subject, suspected: set[str]) -> tuple[Runs, list[CheckReport]]:
    """Run tests that failed among the nearest ones again, and return the runs and any reports.

    There are reports only if a failure is confirmed. An old test must also pass on the base when it
    runs without the rest of the suite, since it may depend on them.
    """
    runner, change = subject.runner, subject.change
    on_base = {test for run in subject.base_runs.values() for test in run.tests or ()}
    run = partial(runner.run, urgent=True)
    old = select(suspected & on_base)
    now, control = await asyncio.gather(
        run(change.commit, _AGAIN, runner.tests, select(suspected)),
        run(change.base, "the same tests on the base", runner.tests if old else (), old),
    )
    passes_alone = {test for each in control.values() for test in each.having("passed")}
    reports = []
    for report in (await _compare(subject, now)).values():
        broken = [
            t for t in report.broken if t in suspected and (t in passes_alone or t not in on_base)
        ]
        if broken:
            reports.append(replace(report, broken=tuple(broken), fixed=(), partial=True))
    return now, reports


def combined(reports: Sequence[Reports]) -> Reports:
    """Merge the reports against the branch's base with any against the last round's commit."""
    return {c: reduce(comparison.across_rounds, (each[c] for each in reports)) for c in reports[0]}


def _only(report: CheckReport, confirmed: set[str]) -> CheckReport:
    """Return the report without the broken tests that passed alone, if others did not."""
    return replace(
        report, broken=tuple(t for t in report.broken if t in confirmed) or report.broken
    )


async def _compare(subject: Subject, now: Runs) -> Reports:
    """Compare in a thread, since a suite can have 100,000 tests."""
    base = subject.base_runs
    return await asyncio.to_thread(lambda: {c: comparison.compare(c, base[c], now[c]) for c in now})
