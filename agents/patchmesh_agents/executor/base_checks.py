"""The checks on the base, which also show whether the project can run here at all."""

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
    runs: list[CheckRun]
    installed: bool  # in place of borrowed dependencies that fell short


async def try_base(
    project: Project, run: Callable[[Project], Awaitable[list[CheckRun]]]
) -> BaseRuns:
    found = BaseRuns(_within_limits(project.checks, await run(project)), installed=False)
    lacking, why_not = _lacking(project.checks, found.runs), ""
    if lacking and project.environment.installable and not project.environment.installed:
        try:
            second = await run(project.with_installed_dependencies())
        except InstallFailed as error:
            why_not = f"\nInstalling its dependencies did not help: {error}"
        else:
            if _lacking(project.checks, second) < lacking:
                found = BaseRuns(_within_limits(project.checks, second), installed=True)
    if project.team_documents is None:  # a team's checks may need files that it has yet to write
        require_started(project.checks, found.runs, why_not)
    return found


def _within_limits(checks: Sequence[Check], runs: list[CheckRun]) -> list[CheckRun]:
    """Raises if a limit ended a check on the base: no change could be judged by that check."""
    for check, done in zip(checks, runs, strict=True):
        if done.over_limit:
            raise EnvironmentProblem(f"`{check.command}` cannot run on the base: {done.over_limit}")
    return runs


def require_started(checks: Sequence[Check], runs: Sequence[CheckRun], why_not: str = "") -> None:
    for check, done in zip(checks, runs, strict=True):
        if done.could_not_start and check.kind == "test":
            said = clip(done.output.strip(), 1000)
            raise EnvironmentProblem(
                f"`{check.command}` cannot start in the sandbox: {said}{why_not}"
            )


def _lacking(checks: Sequence[Check], runs: Sequence[CheckRun]) -> tuple[int, int] | tuple[()]:
    """How many checks cannot start, and how many tests fail, for want of a dependency."""
    tests = [run for check, run in zip(checks, runs, strict=True) if check.kind == "test"]
    dead = sum(run.could_not_start for run in tests)
    not_installed = output_pattern(lambda e: e.not_installed, _NOT_INSTALLED)
    hungry = [run for run in tests if run.exit_code and not_installed.search(run.output)]
    missing_dependency = sum(
        10**9 if run.unexplained else len(run.missing_dependency) for run in hungry
    )
    return (dead, missing_dependency) if dead or missing_dependency else ()
