"""The evidence that the change shows: tests that fail without it, or without one of its hunks."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from patchmesh_agents.executor.evidence.runner import Runs, all_failures, all_passes, select
from patchmesh_agents.executor.evidence.subject import Subject
from patchmesh_domain.task.evidence import CheckReport, LineRange, enclosing
from patchmesh_domain.task.project import Check
from patchmesh_domain.text import printable
from patchmesh_workspace.checks.change import Hunk, SourceChange
from patchmesh_workspace.checks.variants import without_hunk
from patchmesh_workspace.ecosystems.record import Selection
from patchmesh_workspace.source.analysis import analyze

_MAX_CONFIRMED = 20
_MAX_HUNKS = 30
_HUNK_TIMEOUT = 15
_HUNK_GAP = 3  # edits with at most this many lines between them form one hunk
# Nobody waits long for a quick suite, so it may be repeated for a few hunks whatever that takes.
_QUICK_SUITE_SECONDS, _HUNKS_OF_A_QUICK_SUITE = 5, 2
# For other suites, as shares of one run: the time for all hunks, and the time by which they end.
# Beside a suite that needs every core, the first is the CPU time for all scratch commits together.
_HUNKS_SHARE, _HUNKS_DEADLINE = 0.2, 1.1


class WithoutChange(NamedTuple):
    """What the change's tests did on the base's code."""

    failing: dict[Check, set[str]]  # twice
    passing: set[str]


async def run_without_change(subject: Subject, nearest: Selection | None) -> WithoutChange:
    """Run the change's tests on the base's code, more widely each time, until one of them fails."""
    change, runner, passing = subject.change, subject.runner, set[str]()
    if not (change.definitions.tests or change.with_inline_tests or change.definitions.settings):
        names = (test for run in subject.base_runs.values() for test in run.tests or ())
        if not await subject.related.possible_expectations(names):
            return WithoutChange({}, passing)
    old = all_failures(subject.base_runs)
    selections = [nearest, nearest._replace(titles=())] if nearest and nearest.titles else [nearest]
    selections += [None] if nearest and subject.related.edits_unselectable_tests else []
    tried = {change.base, change.commit}
    # A changed build file may be what registers a new test, so the second try keeps it.
    for keep_other in (False, True):
        if (commit := await subject.variants.without_code(keep_other=keep_other)) in tried:
            continue
        tried.add(commit)
        async with runner.scratch(commit, "the change's tests on the base's code") as session:
            for selection in selections:
                runs = await session.run(runner.tests, selection)
                passing |= all_passes(runs)
                if session.checkout and all_failures(runs) - old:
                    failing = await session.failing_twice(runs, selection)
                    return WithoutChange(failing, passing)
                if not any(run.narrowed for run in runs.values()):
                    break
    return WithoutChange({}, passing)


def fixed_by_change(subject: Subject, report: CheckReport) -> set[str]:
    """Return the base's own tests, or else the command, that went from failing to passing."""
    base = subject.base_runs[report.check]
    if report.check.kind != "test" or base.could_not_start:
        return set()
    as_a_whole = base.unexplained and not report.unexplained
    fixed = {report.check.command} if as_a_whole else set(report.fixed)
    altered = set(report.altered)
    return {test for test in fixed - altered if altered.isdisjoint(enclosing(test))}


async def passing_twice(
    subject: Subject, candidates: list[str], nearest: Selection | None, passed: set[str]
) -> list[str]:
    """Return those of the tests, which passed in the whole suite, that also pass in a second run.

    `passed` are those that have already done so.
    """

    def among(passes: set[str]) -> list[str]:
        passes = passes.union(*map(enclosing, passes))
        return [test for test in candidates if test in passes]

    if not candidates or among(passed):
        return among(passed)
    runner, commands = subject.runner, {check.command for check in subject.runner.tests}
    selection = nearest if commands & set(candidates) else select(candidates[:_MAX_CONFIRMED])
    label = "again, to confirm the tests that show the change"
    return among(
        subject.passes(await runner.run(subject.change.commit, label, runner.tests, selection))
    )


class HunkTrials:
    """Reverts one hunk at a time, for as long as that hardly delays the verdict."""

    def __init__(self, subject: Subject, started: float) -> None:
        self._subject = subject
        self._started = started
        self.count = 0
        self.tried = 0
        self.unnoticed: list[LineRange] = []

    async def run(self, nearest: Selection | None, reference: Runs) -> None:
        """Try the hunks against the nearest tests. `reference` is their run on the commit."""
        sources = [source for source in self._subject.change.sources if source.needs_run]
        hunks = await asyncio.to_thread(lambda: [h for s in sources for h in _hunks_of_code(s)])
        if len(hunks) == len(self._subject.change.sources) == 1:
            return  # the run without the change has covered it
        self.count = len(hunks)
        runner, began = self._subject.runner, time.monotonic()
        suite, each = runner.base_seconds, sum(run.seconds for run in reference.values())
        # No hunk starts once the scratch commits have used this much.
        cpu_limit = math.inf
        if suite < _QUICK_SUITE_SECONDS:
            end, at_least = began + suite, _HUNKS_OF_A_QUICK_SUITE
        else:
            end = min(began + _HUNKS_SHARE * suite, self._started + _HUNKS_DEADLINE * suite)
            at_least = 0
            if not runner.has_idle_cores:
                one = sum(run.cpu_seconds for run in reference.values())
                cpu_limit = _HUNKS_SHARE * runner.base_cpu_seconds - one
        with suppress(TimeoutError):  # the code may hang with only half of a change
            for source, hunk in hunks[:_MAX_HUNKS]:
                is_late = time.monotonic() + each > end or runner.scratch_cpu_seconds > cpu_limit
                if is_late and self.tried >= at_least:
                    break
                async with asyncio.timeout(max(_HUNK_TIMEOUT, 3 * each)):
                    await self._try(source, hunk, nearest, reference)

    async def _try(
        self, source: SourceChange, hunk: Hunk, nearest: Selection | None, reference: Runs
    ) -> None:
        runner = self._subject.runner
        commit = await self._subject.variants.edited({source.path: without_hunk(source, hunk)})
        async with runner.scratch(commit, "with one hunk reverted") as session:
            runs = await session.run(runner.tests, nearest)
        self.tried += 1
        if not all_failures(runs) - all_failures(reference):
            first = hunk.new.start + 1
            self.unnoticed.append(
                LineRange(printable(source.path), first, max(first, hunk.new.stop))
            )


def _hunks_of_code(source: SourceChange) -> Iterator[tuple[SourceChange, Hunk]]:
    """Yield the hunks of an edited file, apart from those of comments and inline tests."""
    if not (source.before and source.after):
        return
    merged: list[Hunk] = []
    for hunk in source.hunks:
        if merged and hunk.new.start - merged[-1].new.stop <= _HUNK_GAP:
            last = merged.pop()
            old, new = range(last.old.start, hunk.old.stop), range(last.new.start, hunk.new.stop)
            merged.append(Hunk(old, new))
        else:
            merged.append(hunk)
    for number, hunk in enumerate(merged):
        reverted = analyze(source.path, without_hunk(source, hunk)) if number < _MAX_HUNKS else None
        if reverted is None or reverted.code != source.after.code:
            yield source, hunk
