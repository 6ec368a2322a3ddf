"""Running the checks on the base, which also shows whether the project can run here at all."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from patchmesh_agents.environment.usability import has_run_a_test, not_loaded, why_unusable
from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_domain.task.project import Check, Project
from patchmesh_domain.text import clip
from patchmesh_workspace.checks.results import CheckRun
from patchmesh_workspace.ecosystems.catalog import output_pattern
from patchmesh_workspace.ecosystems.projects.affected import required_checks
from patchmesh_workspace.environments.installs import InstallFailed

FAILED_INSTALL = "\nInstalling the dependencies did not help: "  # added to a failed run's output
# In addition to each ecosystem's `not_installed` pattern.
_NOT_INSTALLED = "not found|--offline|offline mode|Read-only file system"


class BaseRuns(NamedTuple):
    """The result of each check on the base."""

    runs: list[CheckRun]
    installed: bool  # the borrowed dependencies were insufficient, and installed ones did better


async def try_base(
    project: Project,
    run: Callable[[Project], Awaitable[list[CheckRun]]],
    *,
    must_start: bool = True,
) -> BaseRuns:
    """Run the checks on the base, and again with installed dependencies if some seem missing.

    The second result is used only if it is no worse. Raises `EnvironmentProblem` if a test command
    cannot start or exceeds a sandbox limit, and `InstallFailed` if the tests need a set-up that
    fails.
    """
    chosen = BaseRuns(_within_limits(project.checks, await run(project)), installed=False)
    shortfall = _shortfall(project, chosen.runs)
    if shortfall and project.environment.installable and not project.environment.installed:
        try:
            second = await run(project.with_installed_dependencies())
        except InstallFailed as error:
            chosen = BaseRuns(_after_failed_install(project, chosen.runs, error), installed=False)
        else:
            if _shortfall(project, second) < shortfall:
                chosen = BaseRuns(_within_limits(project.checks, second), installed=True)
    # A team's checks may need files that it has yet to write.
    if must_start and project.team_documents is None:
        checks, runs = required_runs(project, chosen.runs)
        require_started(checks, runs)
        known = project.settings.discovery and project.settings.discovery.known
        if known and not known.confirmed and (why := why_unusable(checks, runs)):
            raise EnvironmentProblem(why)
    return chosen


def _after_failed_install(
    project: Project, runs: list[CheckRun], error: InstallFailed
) -> list[CheckRun]:
    """Return the runs with the error in the output of those that failed, or raise it.

    It is raised if a command ran no test, because a coder could not repair that.
    """
    failed = {c: r for c, r in zip(project.checks, runs, strict=True) if _is_short(project, c, r)}
    idle = [check for check, run in failed.items() if not has_run_a_test(run)]
    idle = [check for check in required_runs(project, runs)[0] if check in idle]
    if idle and project.team_documents is None and project.base == project.trusted:
        without = why_unusable(idle, [failed[check] for check in idle])
        raise InstallFailed(f"{error}\n\nWithout that set-up, {without}")
    note = f"{FAILED_INSTALL}{error}"
    return [
        replace(run, output=run.output + note) if check in failed else run
        for check, run in zip(project.checks, runs, strict=True)
    ]


def _within_limits(checks: Sequence[Check], runs: list[CheckRun]) -> list[CheckRun]:
    """Return the runs, or raise if a limit ended one: that check could not judge any change."""
    for check, run in zip(checks, runs, strict=True):
        if run.over_limit:
            raise EnvironmentProblem(f"`{check.command}` cannot run on the base: {run.over_limit}")
    return runs


def required_runs(project: Project, runs: Sequence[CheckRun]) -> tuple[list[Check], list[CheckRun]]:
    """Return the checks and their runs, without detected subprojects that need not work."""
    by_check = dict(zip(project.checks, runs, strict=True))
    working = [check for check, run in by_check.items() if run.cut_short or has_run_a_test(run)]
    checks = required_checks(project.checks, working if project.settings.checks is None else ())
    return checks, [by_check[check] for check in checks]


def require_started(checks: Sequence[Check], runs: Sequence[CheckRun]) -> None:
    """Raise `EnvironmentProblem` if a test command could not start."""
    for check, run in zip(checks, runs, strict=True):
        if run.could_not_start and check.kind == "test":
            why = clip(run.output.strip(), 2000)
            raise EnvironmentProblem(f"`{check.command}` cannot start in the sandbox: {why}")


def _is_short(project: Project, check: Check, run: CheckRun) -> bool:
    """Whether a run failed in a way that installing the dependencies might repair."""
    if check.kind != "test" or not run.exit_code:
        return False
    if run.could_not_start or _says_not_installed(run):
        return bool(run.could_not_start or run.unexplained or run.missing_dependency)
    # A borrowed package of the wrong version keeps tests from loading, with any kind of error.
    if project.settings.checks is None:
        return bool(not_loaded(run)) or not (run.cut_short or has_run_a_test(run))
    return bool(project.environment.folders and not_loaded(run))


def _says_not_installed(run: CheckRun) -> bool:
    return bool(output_pattern(lambda e: e.not_installed, _NOT_INSTALLED).search(run.output))


def _shortfall(project: Project, runs: Sequence[CheckRun]) -> tuple[int, int] | tuple[()]:
    """Return how many checks cannot start, and how many tests cannot load or lack a dependency.

    A smaller tuple is better. It is empty if nothing is missing.
    """
    short = [r for c, r in zip(project.checks, runs, strict=True) if _is_short(project, c, r)]
    # A run that fails as a whole is worse than any number of failing tests.
    failing = (
        10**9 if r.unexplained else len({*r.missing_dependency, *not_loaded(r)}) for r in short
    )
    return (sum(run.could_not_start for run in short), sum(failing)) if short else ()
