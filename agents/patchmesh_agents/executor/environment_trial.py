"""Finding out, before any agent is paid, whether a project's detected commands run its tests."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from patchmesh_agents.environment.plain_commands import is_better, may_be_our_fault, plain_check
from patchmesh_agents.environment.sharing import search_once, stored_environment
from patchmesh_agents.environment.usability import (
    NO_COMMAND,
    checks_of_tests,
    find_test_files,
    why_unusable,
)
from patchmesh_agents.executor.base_checks import required_runs, try_base
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_bus.bus import Bus
from patchmesh_domain.agent.environment import EnvironmentTried, with_environment, without_grants
from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_domain.redaction import redact
from patchmesh_domain.settings.discovery import FORMAT, Discovery, KnownEnvironment
from patchmesh_domain.settings.schema import Settings
from patchmesh_domain.task.project import Check, Project
from patchmesh_domain.task.steps import TryEnvironment
from patchmesh_workspace.checks.results import CheckRun
from patchmesh_workspace.checks.running import run_checks
from patchmesh_workspace.ecosystems.manifests import manifests_among
from patchmesh_workspace.environments.installs import InstallFailed
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.workspace import Workspace

# Tests that cannot load usually fail within this time. If they fail later, the baseline shows it.
SECONDS = 10
_KEEP_FAILURE_SECONDS = 5  # only for the tasks that waited: trying again costs no money


async def discovery_for(
    mirror: Mirror, commit: str, settings: Settings, sandbox: bool
) -> Discovery | None:
    """Return the key of the project's environment, or None if the user has named the checks."""
    if settings.checks is not None:
        return None
    paths = [p for p in manifests_among((await mirror.tree(commit)).paths) if "\n" not in p]
    request = b"".join(os.fsencode(f"{commit}:{path}\n") for path in paths)
    rows = (await mirror.look_up(commit, "--batch-check", request)).splitlines() if paths else []
    # A link that leads nowhere is answered with the request, which differs for each commit.
    contents = (ascii(paths), b" ".join(rows).replace(commit.encode(), b""))
    given = (settings.setup, settings.lint, settings.env, settings.services, settings.grants)
    facts = msgspec.json.encode((FORMAT, contents, given, sandbox), order="deterministic")
    return Discovery(hashlib.sha256(facts).hexdigest())


async def look_up_environment(
    bus: Bus, workspace: Workspace, project: Project, secrets: Mapping[str, str]
) -> Project:
    """Return the project with the mesh's stored environment in its `discovery`, not yet applied.

    A project that has no tests loses its `discovery`, since there is nothing to discover.
    """
    if (discovery := project.settings.discovery) is None:
        return project
    mirror = await workspace.mirror(project.repo, project.base, secrets)
    if known := await stored_environment(bus, mirror, project):
        discovery = replace(discovery, known=known)
    else:
        discovery = discovery if await find_test_files(mirror, project.base) else None
    return replace(project, settings=replace(project.settings, discovery=discovery))


async def try_environment(context: StepContext, job: TryEnvironment) -> EnvironmentTried:
    """Return the stored or the detected environment if it runs the tests, or else the failure."""
    project = job.project
    await context.mirror(project)
    seconds = project.settings.check_timeout if job.to_the_end else SECONDS
    trial = Trial(context.workspace, context.secrets, seconds)

    async def search() -> EnvironmentTried:
        await context.report_progress("setting up the project, and starting its tests")
        tried = (await trial.run(project)).tried
        if tried.problem and project != (bare := without_grants(project)):
            # The `environment` role reads the output, and must see nothing that is granted.
            tried = EnvironmentTried(
                problem=(await trial.run(bare)).tried.problem or "No test runs."
            )
        return replace(tried, problem=redact(tried.problem, context.secrets))

    return await search_once(
        context, project, search, keep_failure=_KEEP_FAILURE_SECONDS, afresh=job.afresh
    )


class Attempt(NamedTuple):
    """What a `Trial` found, and the runs that showed it. There are none if the set-up failed."""

    tried: EnvironmentTried
    runs: Mapping[Check, CheckRun] = {}


@dataclass
class Trial:
    """Starts a project's test commands, each for at most `seconds`. It needs no mesh."""

    workspace: Workspace
    secrets: Mapping[str, str]
    seconds: int
    with_linters: bool = False
    announce: Callable[[Project], None] = lambda project: None  # called before each run

    async def run(self, project: Project) -> Attempt:
        """Try the project's stored commands if it has any, and then its detected ones."""
        known = project.settings.discovery and project.settings.discovery.known
        if known and (known.recipe or known.plain):
            attempt = await self._try(project, known)
            if attempt.tried.known:
                return attempt
        return await self._try(project, KnownEnvironment())

    async def _try(self, original: Project, candidate: KnownEnvironment) -> Attempt:
        project = with_environment(original, candidate)
        if not (tests := checks_of_tests(project)):
            return Attempt(EnvironmentTried(problem=NO_COMMAND))
        project = project if self.with_linters else replace(project, checks=tuple(tests))
        try:
            first, installed = await try_base(project, self._start, must_start=False)
        except EnvironmentProblem as error:
            # The role cannot replace the user's set-up, or repair the machine.
            is_ours = isinstance(error, InstallFailed) and original.settings.setup is None
            if not (is_ours or candidate.recipe):
                raise
            return Attempt(EnvironmentTried(problem=str(error)))
        runs = dict(zip(project.checks, first, strict=True))
        project = project.with_installed_dependencies() if installed else project
        plain = dict(candidate.plain)
        for check in tests:
            if better := await self._better_when_plain(project, check, runs[check]):
                plain[check.command], runs[check] = better
        if problem := why_unusable(*required_runs(project, [runs[c] for c in project.checks])):
            return Attempt(EnvironmentTried(problem=problem), runs)
        confirmed = not any(runs[check].cut_short for check in tests)
        installed |= candidate.installed
        known = KnownEnvironment(candidate.recipe, installed, confirmed, plain)
        return Attempt(EnvironmentTried(known), runs)

    async def _better_when_plain(
        self, project: Project, check: Check, run: CheckRun
    ) -> tuple[str, CheckRun] | None:
        """Return the plain command and its run, if asking for results is what makes it fail."""
        if not may_be_our_fault(check, run):
            return None
        async with self.workspace.checkout(project, project.base, self.secrets) as checkout:
            other = await plain_check(checkout, check, project.settings.grants.variables)
            (plain,) = await run_checks(checkout, [other], self.seconds)
        if not is_better(plain, run):
            return None
        (again,) = await self._start(replace(project, checks=(check,)))  # it may only be flaky
        return (other.command, plain) if again.exit_code else None

    async def _start(self, project: Project) -> list[CheckRun]:
        self.announce(project)
        async with self.workspace.checkout(project, project.base, self.secrets) as checkout:
            return await run_checks(checkout, project.checks, self.seconds)
