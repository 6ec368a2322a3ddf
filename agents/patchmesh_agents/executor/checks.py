"""Running a project's checks to gather the evidence on a commit.

Every run has a fresh checkout and sandbox, so that no run can affect another. Usually only the
first two of these runs are needed:

1. The base, once per task. It shows which tests already fail, and whether the project runs here.
2. The change, compared with the base test by test.
3. The base again, if old failures remain. A test that was only flaky there must not excuse a real
   failure now.
4. The change again, if something regressed. A failure that does not repeat is flaky.
5. The base's tests and test settings on the new code, if the change touches any. This finds tests
   that pass only because they were weakened.
6. The change's tests on the base's code, if it adds tests. Those that fail there show that the
   change has an effect.

Runs 5 and 6 are skipped after a regression, because the change is rejected anyway.
`patchmesh_workspace.checks.comparison` interprets each run.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from patchmesh_agents.executor.base_checks import require_started, try_base
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.task.evidence import Baseline, CheckReport, Evidence
from patchmesh_domain.task.project import Check, Commit, Project
from patchmesh_domain.task.steps import CheckBase, CheckChange
from patchmesh_workspace.checks import comparison
from patchmesh_workspace.checks.definitions import TouchedFiles, touched_definitions
from patchmesh_workspace.checks.results import CheckRun
from patchmesh_workspace.checks.running import run_checks
from patchmesh_workspace.ecosystems.manifests import dependencies_differ
from patchmesh_workspace.ecosystems.record import Selection
from patchmesh_workspace.environments.installs import InstallFailed

T = TypeVar("T")


async def check_base(context: StepContext, job: CheckBase) -> Baseline:
    return await Checker(context, job.project).check_base()


async def check_change(context: StepContext, job: CheckChange) -> Evidence:
    return await Checker(context, job.project).check(job.commit, job.baseline)


class Checker:
    """Runs one project's checks."""

    def __init__(self, context: StepContext, project: Project) -> None:
        self._context = context
        self._project = project

    async def check_base(self) -> Baseline:
        """Run the checks on the base, and store the results for later comparisons."""
        runs, installed = await try_base(self._project, self._run_base)
        checks = zip(self._project.checks, runs, strict=True)
        failing = tuple(c.command for c, run in checks if run.exit_code and not run.could_not_start)
        blob = await self._context.bus.blobs.put(msgspec.json.encode(runs))
        return Baseline(failing, blob, installed, cut_short=any(run.cut_short for run in runs))

    async def _run_base(self, project: Project) -> list[CheckRun]:
        """Run the checks on the base. `try_base` may repeat this with installed dependencies."""
        self._project = project
        if project.environment.installed:
            await self._context.report_progress("setting up the dependencies")
        return await self._run(project.base, "on the base")

    async def check(self, commit: Commit, baseline: Baseline) -> Evidence:
        """Return the evidence on a commit, from runs 2 to 6 of the module's list."""
        mirror = await self._context.mirror(self._project, commit)
        stored = await self._context.bus.blobs.get(baseline.runs)
        base = msgspec.json.decode(stored, type=list[CheckRun])
        try:
            now = await self._run(commit.sha, "on the change")
        except InstallFailed as error:
            if not await dependencies_differ(mirror, self._project.base, commit.sha):
                raise  # the change did not cause this, so it is a problem of the environment
            why = f"{error}\nFix the manifests, then call Install."
            failure = CheckReport(Check("set-up"), 1, 0, 0, why, unexplained=True)
            return Evidence(commit.sha, (failure,))
        # A check that cannot start is a problem of the environment only if it could not start on
        # the base either. Otherwise the change broke it, and the comparison reports that.
        require_started(
            self._project.checks,
            [new if old.could_not_start else old for old, new in zip(base, now, strict=True)],
        )
        reports = await _each(comparison.compare, self._project.checks, base, now)
        if any(report.still_failing for report in reports):
            again = await self._run(
                self._project.base, "on the base again, in case a test is flaky"
            )
            base = await _each(comparison.steady, base, again)
            reports = await _each(comparison.compare, self._project.checks, base, now)
        if any(report.regressed for report in reports):
            again = await self._run(commit.sha, "again, in case a test is flaky")
            reports = await _each(comparison.with_second_run, reports, base, again)
        touched = await touched_definitions(mirror, self._project, commit.sha)
        if touched.everything and not any(report.regressed for report in reports):
            new = await _each(comparison.new_tests, base, now)
            altered, reports = await asyncio.gather(
                self._find_altered(commit.sha, touched, reports),
                self._run_new_tests_on_base(commit.sha, touched, reports, new),
            )
            reports = [
                replace(report, altered=tuple(sorted(tests)))
                for report, tests in zip(reports, altered, strict=True)
            ]
        # A linter that could not start on the base is not installed, so it is left out.
        pairs = zip(reports, base, strict=True)
        kept = (r for r, run in pairs if r.check.kind == "test" or not run.could_not_start)
        return Evidence(commit.sha, tuple(kept))

    async def _find_altered(
        self, commit: str, touched: TouchedFiles, reports: list[CheckReport]
    ) -> list[set[str]]:
        """Return, for each check, the tests that fail when the base's tests are restored."""
        base = self._project.base
        tree = await (await self._context.mirror(self._project)).tree(base)
        if touched.narrowed and not any(path in tree for path in touched.tests):
            return [set() for _ in reports]  # the change only adds independent test files
        only_added = not any(path in tree for path in touched.everything)
        if self._project.team_documents and only_added and all(r.base_exit_code for r in reports):
            return [set() for _ in reports]  # a new project's checks could not pass without these

        async def attempt() -> list[set[str]]:
            mixed = await self._mix(commit, base, touched.everything)
            runs = await self._run(mixed, "with the base's tests", touched.narrowed, commit)
            return await _each(comparison.alterations, reports, runs)

        altered = await attempt()
        # As with any failure, a test must fail twice to rule out flakiness.
        return list(map(set.intersection, altered, await attempt())) if any(altered) else altered

    async def _run_new_tests_on_base(
        self, commit: str, touched: TouchedFiles, reports: list[CheckReport], new: list[set[str]]
    ) -> list[CheckReport]:
        """Return the reports with the results of the new tests on the base's code."""
        if not any(new):
            return reports
        mixed = await self._mix(self._project.base, commit, touched.everything)
        runs = await self._run(mixed, "the new tests on the base", touched.narrowed, commit)
        return await _each(comparison.with_new_tests_on_base, reports, new, runs)

    async def _mix(self, commit: str, other: str, paths: Sequence[str]) -> str:
        """Return a temporary commit: `commit`, with the given paths taken from `other`."""
        mirror = await self._context.mirror(self._project)
        tree = await mirror.mix(commit, other, paths)
        return await mirror.commit(tree, commit, "For checks only", self._project.author, 0)

    async def _run(
        self, commit: str, label: str, only_files: Sequence[str] = (), manifests: str | None = None
    ) -> list[CheckRun]:
        """Run all checks in a fresh checkout, with the dependencies of the commit `manifests`."""
        project, context = self._project, self._context
        if not project.checks:
            return []
        opened = context.workspace.checkout(project, commit, context.secrets, manifests)
        async with opened as checkout:
            commands = ", ".join(check.command for check in project.checks)
            await context.report_progress(f"{commands} ({label})")
            timeout = project.settings.check_timeout
            with context.meter.checks(label, project.checks):
                selection = Selection(only_files) if only_files else None
                return await run_checks(checkout, project.checks, timeout, selection)


async def _each(compare: Callable[..., T], *for_each_check: Sequence[object]) -> list[T]:
    """Apply a comparison to each check, in a thread: a suite can have 100,000 tests."""
    return await asyncio.to_thread(lambda: list(map(compare, *for_each_check)))
