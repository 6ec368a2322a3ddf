"""Running a project's checks on one commit after another, each in a fresh checkout and sandbox."""

import asyncio
import os
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext

from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.task.project import Check, Project
from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.checks.comparison import failures
from patchmesh_workspace.checks.results import CheckRun
from patchmesh_workspace.checks.running import run_checks
from patchmesh_workspace.ecosystems.record import Selection
from patchmesh_workspace.environments.installs import InstallFailed

Runs = dict[Check, CheckRun]

_CORES = os.cpu_count() or 1
_BUSY_SHARE = 0.6  # of all cores; the idle moments of a busier suite are too short to use
_MAX_AT_ONCE = 4
_MAX_SELECTED_TESTS = 200
# A scratch commit may hang, and must not hold up the verdict for the whole `check_timeout`.
_MIN_SCRATCH_SECONDS, _SCRATCH_SLOWDOWN = 120, 5


class Runner:
    """Makes the runs of one step, a few at a time and in the order in which they are asked for."""

    def __init__(
        self, context: StepContext, project: Project, on_base: Collection[CheckRun] = ()
    ) -> None:
        self.project = project
        self.tests = [check for check in project.checks if check.kind == "test"]
        self.linters = [check for check in project.checks if check.kind == "lint"]
        self.base_seconds = sum(run.seconds for run in on_base)
        self.base_cpu_seconds = sum(run.cpu_seconds for run in on_base)
        # Where the checks leave no core idle, any other run delays them by the CPU time it takes.
        self.has_idle_cores = self.base_cpu_seconds <= _BUSY_SHARE * _CORES * self.base_seconds
        self.scratch_cpu_seconds = 0.0  # of the runs on scratch commits that have ended
        self._context = context
        self._at_once = asyncio.Semaphore(min(_MAX_AT_ONCE, max(2, _CORES)))

    async def run(
        self,
        commit: str,
        label: str,
        checks: Sequence[Check],
        selection: Selection | None = None,
        *,
        urgent: bool = False,
        save_builds: bool = False,
    ) -> Runs:
        """Run checks on a real commit. An `urgent` run does not wait for its turn."""
        if not checks:
            return {}
        async with nullcontext() if urgent else self._at_once, self._open(commit) as checkout:
            timeout = self.project.settings.check_timeout
            runs = await Session(self._context, checkout, label, timeout).run(checks, selection)
            if save_builds and not any(run.cut_short for run in runs.values()):
                await checkout.save_build_caches()
            return runs

    @asynccontextmanager
    async def scratch(self, commit: str, label: str) -> AsyncIterator["Session"]:
        """Yield a checkout of a scratch commit, for one run or several."""
        longest = max(_MIN_SCRATCH_SECONDS, round(_SCRATCH_SLOWDOWN * self.base_seconds))
        timeout = min(longest, self.project.settings.check_timeout)
        async with self._at_once, AsyncExitStack() as stack:
            opened: Checkout | InstallFailed
            try:
                opened = await stack.enter_async_context(self._open(commit))
            except InstallFailed as error:
                opened = error
            session = Session(self._context, opened, label, timeout)
            yield session
            self.scratch_cpu_seconds += session.cpu_seconds

    def _open(self, commit: str) -> AbstractAsyncContextManager[Checkout]:
        return self._context.workspace.checkout(self.project, commit, self._context.secrets)


class Session:
    """One checkout. If its dependencies could not be installed, no check can start in it."""

    def __init__(
        self, context: StepContext, opened: Checkout | InstallFailed, label: str, timeout: int
    ) -> None:
        self.checkout = opened if isinstance(opened, Checkout) else None
        self.cpu_seconds = 0.0
        self._not_started = CheckRun(1, 0, str(opened), None, could_not_start=True)
        self._context = context
        self._label = label
        self._timeout = timeout

    async def run(self, checks: Sequence[Check], selection: Selection | None = None) -> Runs:
        if self.checkout is None:
            return dict.fromkeys(checks, self._not_started)
        commands = ", ".join(check.command for check in checks)
        await self._context.report_progress(f"{commands} ({self._label})")
        with self._context.meter.checks(self._label, checks):
            runs = await run_checks(self.checkout, checks, self._timeout, selection)
        self.cpu_seconds += sum(run.cpu_seconds for run in runs)
        return dict(zip(checks, runs, strict=True))

    async def failing_twice(
        self, first: Runs, selection: Selection | None
    ) -> dict[Check, set[str]]:
        """Repeat the failures of a run, and return those that happen again."""
        if not any(failures(*each) for each in first.items()):
            return {check: set() for check in first}
        again = await self.run(list(first), only_failed(first.values()) or selection)
        return {
            check: failures(check, first[check]) & failures(check, again[check]) for check in first
        }


def only_failed(runs: Iterable[CheckRun]) -> Selection | None:
    """Return a selection of the failed tests, or None if a failure names no test."""
    runs = list(runs)
    if any(run.unexplained for run in runs):
        return None
    return select(test for run in runs for test in run.having("failed"))


def select(tests: Iterable[str]) -> Selection | None:
    """Return a selection of these tests, or None if there are none or too many to name."""
    names = sorted(tests)
    return Selection(tests=names) if 0 < len(names) <= _MAX_SELECTED_TESTS else None


def all_failures(runs: Runs) -> set[str]:
    """Return the failed tests of all checks, and the commands that failed without naming one."""
    return {name for check, run in runs.items() for name in failures(check, run)}


def all_passes(runs: Runs) -> set[str]:
    """Return the tests that passed, and the commands that had no failure outside a named test."""
    tests = {test for run in runs.values() for test in run.having("passed")}
    return tests | {c.command for c, run in runs.items() if c.command not in failures(c, run)}
