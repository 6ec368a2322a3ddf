"""Running the checks on the base, which also shows whether the project can run here at all."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_domain.task.project import Check, Project
from patchmesh_domain.text import clip
from patchmesh_workspace.checks.results import CheckRun
from patchmesh_workspace.ecosystems.catalog import output_pattern
from patchmesh_workspace.environments.installs import InstallFailed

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

    The second result is used only if it is better. Raises `EnvironmentProblem` if a test command
    cannot start or exceeds a sandbox limit.
    """
    chosen = BaseRuns(_within_limits(project.checks, await run(project)), installed=False)
    shortfall, note = _shortfall(project.checks, chosen.runs), ""
    if shortfall and project.environment.installable and not project.environment.installed:
        try:
            second = await run(project.with_installed_dependencies())
        except InstallFailed as error:
            note = f"\nInstalling its dependencies did not help: {error}"
        else:
            if _shortfall(project.checks, second) < shortfall:
                chosen = BaseRuns(_within_limits(project.checks, second), installed=True)
    # A team's checks may need files that it has yet to write.
    if must_start and project.team_documents is None:
        require_started(project.checks, chosen.runs, note)
    return chosen


def _within_limits(checks: Sequence[Check], runs: list[CheckRun]) -> list[CheckRun]:
    """Return the runs, or raise if a limit ended one: that check could not judge any change."""
    for check, run in zip(checks, runs, strict=True):
        if run.over_limit:
            raise EnvironmentProblem(f"`{check.command}` cannot run on the base: {run.over_limit}")
    return runs


def require_started(checks: Sequence[Check], runs: Sequence[CheckRun], note: str = "") -> None:
    """Raise `EnvironmentProblem` if a test command could not start."""
    for check, run in zip(checks, runs, strict=True):
        if run.could_not_start and check.kind == "test":
            why = clip(run.output.strip(), 1000) + note
            raise EnvironmentProblem(f"`{check.command}` cannot start in the sandbox: {why}")


def _shortfall(checks: Sequence[Check], runs: Sequence[CheckRun]) -> tuple[int, int] | tuple[()]:
    """Return how many checks cannot start and how many tests fail for lack of a dependency.

    A smaller tuple is better. It is empty if nothing is missing.
    """
    tests = [run for check, run in zip(checks, runs, strict=True) if check.kind == "test"]
    not_started = sum(run.could_not_start for run in tests)
    not_installed = output_pattern(lambda e: e.not_installed, _NOT_INSTALLED)
    suspects = [run for run in tests if run.exit_code and not_installed.search(run.output)]
    # A run that fails as a whole is worse than any number of failing tests.
    failing = sum(10**9 if run.unexplained else len(run.missing_dependency) for run in suspects)
    return (not_started, failing) if not_started or failing else ()
